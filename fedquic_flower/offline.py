"""The environment switches that keep Flower and Ray from calling out."""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def stay_offline() -> None:
    """Set the switches. Flower reads them on import, so this must come first."""
    os.environ.update(SWITCHES)
