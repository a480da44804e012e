mtu: 1500           # a longer packet counts as the segments that it stands for
max_flows: 131072   # past this many live flows, the idlest are evicted
idle_seconds: 120   # a flow that is silent for longer has ended
label_column: null  # a table's label column; null takes `label` or `service`, if there is one
names: null         # a YAML table from server names to services; null takes conf/names.yaml
