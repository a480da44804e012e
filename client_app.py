"""The ClientApp, for `flwr run`."""

from fedquic_flower.federation.apps import client_app

app = client_app
