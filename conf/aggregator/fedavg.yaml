_target_: flwr.serverapp.strategy.FedAvg
