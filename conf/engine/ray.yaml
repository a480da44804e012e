name: ray
address: ${oc.env:RAY_ADDRESS,null}  # of an existing cluster; null starts one on loopback
