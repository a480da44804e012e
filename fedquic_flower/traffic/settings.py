"""How packets are read and labelled."""

from dataclasses import dataclass
from typing import Any

from fedquic_flower.defaults import read_defaults
from fedquic_flower.errors import FedQuicError


@dataclass(frozen=True)
class ReadSettings:
    """The settings of conf/reading.yaml, which explains them."""

    mtu: int
    max_flows: int
    idle_seconds: float
    label_column: str | None
    names: str | None

    def __post_init__(self) -> None:
        for name, low, high in (
            ("mtu", 576, 65_535),
            ("max_flows", 1, 16_000_000),
            ("idle_seconds", 1, 86_400),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                raise FedQuicError(f"{name} must be from {low} to {high}, not {value}")

    @staticmethod
    def default(**changes: Any) -> "ReadSettings":
        return ReadSettings(**read_defaults("reading") | changes)
