"""The ServerApp, for `flwr run`."""

from fedquic_flower.experiments.run import train_on_grid
from fedquic_flower.federation.apps import make_server_app

app = make_server_app(train_on_grid)
