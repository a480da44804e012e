_target_: flwr.serverapp.strategy.FedAdam
eta: 0.01
