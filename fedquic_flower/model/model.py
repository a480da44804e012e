"""A trained model: the network, and all else that is needed to apply it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedquic_flower.model.network import Network, Scaling
from fedquic_flower.traffic.packets import UNKNOWN

TARGETS = ("service", "quic")
UNITS = ("packets", "bytes")


@dataclass(frozen=True)
class Model:
    network: Network
    scaling: Scaling
    features: tuple[str, ...]
    classes: tuple[str, ...]
    target: str
    window: float  # seconds
    unit: str  # what the shares are shares of
    per_flow: bool  # False: trained on whole links only, so always applied blind
    names: dict[str, Any] | None  # the names table that it was trained with, if any

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.classes, UNKNOWN)

    def estimate(self, features: np.ndarray, blind: bool) -> np.ndarray:
        """Return each row's shares over `columns`. A flow's greatest share is its confidence."""
        shares = self.network.probabilities(self.scaling(features), blind)
        # A row is judged or declined as a whole, so slight doubts do not blur every estimate.
        declined = shares[:, -1] > 0.5
        shares[:, -1] = declined
        shares[declined, :-1] = 0
        return shares / shares.sum(axis=1, keepdims=True)
