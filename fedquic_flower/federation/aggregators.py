"""Averaging with one of Flower's strategies, or a user's class that works like them."""

import pkgutil
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedquic_flower.errors import FedQuicError


class _EnoughNodes:
    """Strategies note the global model in configure_train, which would also wait for nodes."""

    def __init__(self, aggregator: Strategy) -> None:
        wanted = (getattr(aggregator, f"min_{kind}_nodes", 0) for kind in ("available", "train"))
        self._count = max(2, *wanted)

    def get_node_ids(self) -> list[int]:
        return list(range(2, 2 + self._count))


class Aggregator:
    def __init__(self, settings: dict[str, Any]) -> None:
        options = dict(settings)
        self._name = str(options.pop("_target_", ""))
        try:
            self._strategy = pkgutil.resolve_name(self._name)(**options)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise FedQuicError(f"cannot make the aggregator {self._name}: {error}") from error
        if not isinstance(self._strategy, Strategy):
            raise FedQuicError(
                f"the aggregator {self._name} is no flwr.serverapp.strategy.Strategy"
            )
        self._rounds = 0

    def average(self, weights: np.ndarray, locals_: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Aggregate the gateways' weights, in the order given."""
        strategy = self._strategy
        self._rounds += 1
        grid = cast(Grid, _EnoughNodes(strategy))
        strategy.configure_train(self._rounds, ArrayRecord([weights]), ConfigRecord(), grid)
        if getattr(strategy, "current_arrays", None) and hasattr(strategy, "momentum_vector"):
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
        arrays, _ = strategy.aggregate_train(self._rounds, replies)
        if arrays is None:
            return weights
        [average] = arrays.to_numpy_ndarrays()
        if average.shape != weights.shape or not np.isfinite(average).all():
            raise FedQuicError(f"the aggregator {self._name} returned unusable weights")
        return average.astype(np.float32)
