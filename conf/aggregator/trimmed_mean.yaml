_target_: flwr.serverapp.strategy.FedTrimmedAvg
beta: 0.2
