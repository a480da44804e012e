"""Averaging with one of Flower's strategies, or a user's class that works like them."""

import pkgutil
import sys
from pathlib import Path
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedquic_flower.errors import FedQuicError

# Flower's strategies take any value for these, and fail or diverge rounds later.
_UPPER_LIMITS = {"beta": 0.5, "server_momentum": 1.0, "eta": float("inf")}


class _EnoughNodes:
    """Strategies note the global model in configure_train, which would also wait for nodes."""

    def __init__(self, aggregator: Strategy) -> None:
        wanted = (getattr(aggregator, f"min_{kind}_nodes", 0) for kind in ("available", "train"))
        self._count = max(2, *wanted)

    def get_node_ids(self) -> list[int]:
        return list(range(2, 2 + self._count))


def _make(name: str, options: dict[str, Any]) -> Strategy:
    if name.startswith("flwr."):
        for option in options.keys() & _UPPER_LIMITS:
            value, limit = options[option], _UPPER_LIMITS[option]
            if not (isinstance(value, int | float) and 0 <= value < limit):
                raise FedQuicError(
                    f"aggregator.{option} cannot be {value!r}: "
                    f"it should be at least 0 and less than {limit:g}"
                )
    elif str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        strategy = pkgutil.resolve_name(name)(**options)
    except Exception as error:  # a user's module can raise anything
        raise FedQuicError(f"cannot make the aggregator {name}: {error}") from error
    if not isinstance(strategy, Strategy):
        raise FedQuicError(f"the aggregator {name} is no flwr.serverapp.strategy.Strategy")
    return strategy


class Aggregator:
    def __init__(
        self, settings: dict[str, Any], memory: dict[str, np.ndarray] | None = None
    ) -> None:
        self._options = dict(settings)
        self._name = str(self._options.pop("_target_", ""))
        self._strategy, self._rounds, self._size = _make(self._name, self._options), 0, 0
        for key, array in (memory or {}).items():
            name, _, form = key.partition("/")
            if form:
                forms = {"array": array, "list": [array], "dict": {"0": array}}
                setattr(self._strategy, name, forms[form])
            else:
                self._rounds, self._size = array.tolist()

    def memory(self) -> dict[str, np.ndarray]:
        """The arrays that the strategy carries from round to round, such as its momentum."""
        memory = {"rounds and size": np.array([self._rounds, self._size])}
        for name, value in vars(self._strategy).items():
            match value:
                case np.ndarray():
                    memory[f"{name}/array"] = value
                case [np.ndarray() as array]:
                    memory[f"{name}/list"] = array
                case {"0": np.ndarray() as array}:
                    memory[f"{name}/dict"] = array
        return memory

    def average(self, weights: np.ndarray, locals_: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Aggregate the gateways' weights, in the order given."""
        if self._size not in (0, weights.size):
            # A new selection has resized the model, so what the strategy remembers is void.
            self._strategy, self._rounds = _make(self._name, self._options), 0
        self._rounds, self._size = self._rounds + 1, weights.size
        try:
            arrays = self._aggregate(weights, locals_, counts)
            [average] = [weights] if arrays is None else arrays.to_numpy_ndarrays()
        except Exception as error:
            raise FedQuicError(f"the aggregator {self._name} failed: {error!r}") from error
        if average.shape != weights.shape or not np.isfinite(average).all():
            raise FedQuicError(f"the aggregator {self._name} returned unusable weights")
        return average.astype(np.float32)

    def _aggregate(
        self, weights: np.ndarray, locals_: np.ndarray, counts: np.ndarray
    ) -> ArrayRecord | None:
        strategy = self._strategy
        grid = cast(Grid, _EnoughNodes(strategy))
        strategy.configure_train(self._rounds, ArrayRecord([weights]), ConfigRecord(), grid)
        if hasattr(strategy, "momentum_vector"):
            # FedAvgM would step from its own last result, not from the merged model.
            vars(strategy)["current_arrays"] = ArrayRecord([weights])
        replies = [
            Message(
                RecordDict(
                    {
                        "arrays": ArrayRecord([local]),
                        "metrics": MetricRecord({"num-examples": int(count)}),
                    }
                ),
                reply_to=Message(RecordDict(), 2 + number, "train"),
            )
            for number, (local, count) in enumerate(zip(locals_, counts, strict=True))
        ]
        return strategy.aggregate_train(self._rounds, replies)[0]
