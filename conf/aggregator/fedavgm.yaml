_target_: flwr.serverapp.strategy.FedAvgM
server_momentum: 0.3
