"""The ClientApp, for `flwr run`."""

from pathlib import Path

from fedquic_flower.federation.apps import client_app
from fedquic_flower.federation.ray_setup import prepare_flwr_run

prepare_flwr_run(Path(__file__).parent)
app = client_app
