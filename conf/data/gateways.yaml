# Gateways read their own captures; data.path is the server's labelled folder. There is no test
# set: the run is scored on named flows that the gateways hold out.
name: gateways
