# Made-up traffic, with few labels at the server, so that there is something for federation to add.
name: synthetic
server_flows: 5
named_share: 0.3
