"""Steps 0 to 5 as a Flower strategy: selection rounds, model rounds, then delivery."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedquic_flower.federation import messages, narration
from fedquic_flower.federation.aggregators import Aggregator
from fedquic_flower.federation.brief import Brief
from fedquic_flower.federation.coordinator import Coordinator
from fedquic_flower.federation.parcels import (
    Parcel,
    encode,
    encode_probabilities,
    model_parcel,
    uploaded,
)
from fedquic_flower.federation.progress import Checkpoint
from fedquic_flower.federation.roster import Cost, Roster
from fedquic_flower.model.model import Model
from fedquic_flower.seeds import generator
from fedquic_flower.settings import Settings

_ERRORS: Parcel = {"errors": np.zeros((2, 2, 2), np.float32)}
_PATIENCE = 30  # seconds to wait for the last gateways, once there is a quorum

Configure = Callable[[int, ArrayRecord, ConfigRecord, Grid], Iterable[Message]]
Aggregate = Callable[[int, Iterable[Message]], object]


class FedQuicStrategy(Strategy):
    """Federated feature selection and semi-supervised regression (Bano et al., Section III).

    A gateway reports its held-out errors for a model along with its answer to it, so the guard
    costs one more round in all, not one for each merge.
    """

    def __init__(
        self,
        settings: Settings,
        brief: Brief,
        coordinator: Coordinator,
        checkpoint: Checkpoint | None,
        gateways: int,
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._brief, self._coordinator = settings, brief, coordinator
        self._progress, self._checkpoint = coordinator.progress, checkpoint
        self._gateways, self._say = gateways, say
        self._aggregator = Aggregator(settings.aggregator, self._progress.aggregator)

    def summary(self) -> None:
        method = self._settings.method
        gateways = narration.counted(self._gateways, "gateway")
        rounds = narration.counted(method.rounds, "round")
        self._say(f"Method {method.name}, {gateways}, at most {rounds}")

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run from where the coordinator stands to the end. Settings give what the base takes."""
        progress, method = self._progress, self._settings.method
        costs = {kind: Cost(**cost) for kind, cost in progress.costs.items()}
        self._roster = Roster(
            grid, self._settings.federation, self._gateways, costs, progress.absences
        )
        self.summary()
        self._join()
        if self._settings.procedure == "cr" and progress.stop is None:
            self._centralise()
        while progress.stop is None:
            if self._settings.procedure == "rfr" and self._coordinator.selection_due:
                self._select(grid)
            elif progress.round < method.rounds:
                self._round(grid, progress.round + 1, self.configure_train, self.aggregate_train)
                self._say(narration.model_round(progress))
            else:
                progress.stop = "round limit"
            self._save()
        if progress.version != progress.best_version:
            self._round(grid, progress.round, self.configure_evaluate, self.aggregate_evaluate)
            self._say(narration.verdict(progress))
        self._deliver()
        self._save()
        return Result(self._weights(progress.best))

    def configure_select(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        request = self._standing(arrays) | self._coordinator.instructions(server_round)
        if self._progress.selection_rounds:
            request |= encode_probabilities(self._progress.probabilities, self._brief.method.bits)
        return self._address(messages.SELECT, request, self._sample(messages.SELECT, server_round))

    def aggregate_select(self, server_round: int, replies: Iterable[Message]) -> None:
        vector = encode_probabilities(self._progress.probabilities, self._brief.method.reply_bits)
        if (sound := self._heard(replies, vector)) is not None:
            self._coordinator.merge_probabilities(sound)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        request = self._standing(arrays) | self._coordinator.instructions(server_round)
        return self._address(messages.TRAIN, request, self._sample(messages.TRAIN, server_round))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        changes = encode(
            "changes", self._progress.working.network.vector(), self._brief.method.reply_bits
        )
        if (sound := self._heard(replies, changes)) is None or self._progress.stop:
            return None, None
        self._coordinator.merge_models(sound, self._aggregator.average)
        return self._weights(self._progress.working), MetricRecord({"gateways": len(sound)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._address(messages.EVALUATE, self._standing(arrays), self._roster.nodes())

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        self._heard(replies, {})

    def _round(self, grid: Grid, number: int, configure: Configure, aggregate: Aggregate) -> None:
        """One round, tried again if too few gateways answer; the roster ends the run after that."""
        while True:
            self._roster.wait_for(self._roster.quorum, 0)
            weights = self._weights(self._progress.working)
            aggregate(
                number, self._roster.exchange(configure(number, weights, ConfigRecord(), grid))
            )
            if not self._roster.missed_quorums:
                return

    def _join(self) -> None:
        """Let the gateways read their traffic, and learn their names."""
        federation, roster = self._settings.federation, self._roster
        # Simulated gateways all come, and the run must not depend on how soon.
        patience = federation.join_seconds if self._brief.simulation else _PATIENCE
        roster.wait_for(self._gateways, min(patience, federation.join_seconds))
        brief: Parcel = {"brief": self._brief.to_json()}
        while True:
            asked = roster.address(messages.JOIN, brief, roster.nodes(), federation.join_seconds)
            joined = roster.accept(roster.exchange(asked), {})
            if roster.has_quorum(joined):
                self._coordinator.hear_of_names(joined)
                return self._say(f"{narration.counted(len(joined), 'gateway')} joined")

    def _select(self, grid: Grid) -> None:
        progress = self._progress
        if self._brief.method.selector == "cross_entropy":
            number = len(progress.selection_rounds) + 1
            self._round(grid, number, self.configure_select, self.aggregate_select)
            self._say(narration.selection_round(progress))
        else:
            self._coordinator.select_at_server()
            self._say(narration.central_selection(progress, self._brief.method.selector))

    def _centralise(self) -> None:
        roster = self._roster
        replies = roster.exchange(self._address(messages.UPLOAD, {}, roster.nodes()))
        uploads = [uploaded(parcel) for parcel in roster.accept(replies, None).values()]
        self._coordinator.centralise(self._coordinator.server.joined_by(uploads))
        self._say(f"Trained at the server, on the rows and true labels of {len(uploads)} gateways")

    def _deliver(self) -> None:
        """Give every gateway the global model. Those that miss it are named, but fail nothing."""
        roster, best = self._roster, self._weights(self._progress.best)
        request = self._standing(best, self._progress.best)
        replies = roster.exchange(self._address(messages.DELIVER, request, roster.nodes()))
        delivered = roster.accept(replies, _ERRORS)
        self._coordinator.hear_of_best(delivered)
        self._say(narration.delivery(len(delivered)))

    def _heard(self, replies: Iterable[Message], expected: Parcel) -> dict[str, Parcel] | None:
        """The sound replies, once the guard has read their errors; None without a quorum."""
        sound = self._roster.accept(replies, _ERRORS | expected)
        if not self._roster.has_quorum(sound):
            return None
        self._coordinator.hear(sound)
        return sound

    def _sample(self, kind: str, number: int) -> list[int]:
        federation, nodes = self._settings.federation, self._roster.nodes()
        rng = generator(self._brief.seed, "sample", kind, number)
        chosen = rng.permutation(len(nodes))[: math.ceil(federation.fraction * len(nodes))]
        return [nodes[i] for i in np.sort(chosen[rng.random(len(chosen)) >= federation.dropout])]

    def _address(self, kind: str, request: Parcel, nodes: list[int]) -> list[Message]:
        request = {"brief": self._brief.to_json(), **request}
        return self._roster.address(kind, request, nodes, self._settings.federation.deadline)

    def _standing(self, arrays: ArrayRecord, model: Model | None = None) -> Parcel:
        [weights] = arrays.to_numpy_ndarrays()
        return model_parcel((model or self._progress.working).with_weights(weights), self._brief)

    @staticmethod
    def _weights(model: Model) -> ArrayRecord:
        return ArrayRecord([model.network.vector()])

    def _save(self) -> None:
        self._progress.costs = {kind: asdict(cost) for kind, cost in self._roster.costs.items()}
        self._progress.aggregator = self._aggregator.memory()
        if self._checkpoint:
            self._checkpoint.save(self._progress)
