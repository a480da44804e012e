"""What the server does with its own labels: Step 0, and keeping them in play afterwards."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.features import links
from fedquic_flower.features.examples import Examples
from fedquic_flower.federation.brief import Brief
from fedquic_flower.federation.labelling import hard_lessons, held_out_errors
from fedquic_flower.federation.learning import SELECTION_ROWS, filled, searched, trained
from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.model import Model
from fedquic_flower.model.network import Network, Scaling
from fedquic_flower.seeds import generator
from fedquic_flower.selection import cross_entropy, rankers
from fedquic_flower.traffic.mixing import Flows
from fedquic_flower.traffic.packets import NO_LABEL
from fedquic_flower.traffic.variations import strange_flows

_STRANGE_FLOWS = 1500
_PROBE_ROWS = 2000
_SEARCH_ROUNDS = 12


class Server:
    def __init__(self, taught: Examples, held: Examples, brief: Brief) -> None:
        self._taught, self._held, self._brief, self._method = taught, held, brief, brief.method
        self._lessons = hard_lessons(taught, brief.output_shape[1], brief.method)
        self._filled: dict[tuple[str, ...], Lessons] = {}

    @property
    def has_labels(self) -> bool:
        return len(self._lessons) > 0

    def first_model(self, features: tuple[str, ...], passes: int = 1) -> Model:
        """Step 0."""
        if not self.has_labels:
            raise FedQuicError("the server has no labelled traffic, and there is no init_model")
        method, rng = self._method, self._rng("first model")
        network = Network.random(len(features), method.hidden, *self._brief.output_shape, rng)
        model = self._brief.model(network, self.scaling(features), features)
        return self.taught(model, method.server_steps * passes, method.server_rate, "first")

    def taught(self, model: Model, steps: int, rate: float, occasion: object) -> Model:
        if not (steps and self.has_labels):
            return model
        if model.features not in self._filled:
            self._filled = {model.features: self._all_lessons(model.features)}
        lessons = self._filled[model.features]
        return trained(model, lessons, self._method, steps, rate, self._rng("taught", occasion))

    def joined_by(self, uploads: list[Examples]) -> "Server":
        """A server that also holds these examples, for centralised regression."""
        parties = [self._taught, *uploads]
        firsts = np.cumsum([0, *(len(party.labels) for party in parties)])
        moved = [replace(party, flow=party.flow + firsts[i]) for i, party in enumerate(parties)]
        labels = np.concatenate([party.labels for party in parties])
        return Server(Examples.join(moved, labels), self._held, self._brief)

    def scaling(self, features: tuple[str, ...]) -> Scaling:
        return Scaling.of(self._sample(features, SELECTION_ROWS).inputs)

    def errors(self, model: Model) -> np.ndarray:
        return held_out_errors(model, self._held, self._held.labels != NO_LABEL, self._method)

    def loss_of_changes(self, model: Model) -> Callable[[np.ndarray], np.ndarray] | None:
        """A function from a change of the weights to each class's error on the server's labels."""
        if not self.has_labels:
            return None
        probe = self._sample(model.features, _PROBE_ROWS)
        probe = probe[probe.blind != model.per_flow]
        inputs, weights = model.scaling(probe.inputs), model.network.vector()

        def loss(change: np.ndarray) -> np.ndarray:
            network = model.with_weights(weights + change).network
            errors = np.square(network.probabilities(inputs, not model.per_flow) - probe.targets)
            return errors.sum(axis=1) @ probe.targets / probe.targets.sum(axis=0).clip(1)

        return loss

    def search(self, price: float) -> np.ndarray:
        """The cross-entropy search on the server's own rows: a probability for each candidate."""
        candidates = self._brief.feature_set
        sample, rng = self._sample(candidates, SELECTION_ROWS), self._rng("search")
        probabilities = np.full(len(candidates), cross_entropy.UNDECIDED)
        for _ in range(_SEARCH_ROUNDS):
            before, probabilities = (
                probabilities,
                searched(probabilities, sample, self._method, price, rng),
            )
            if cross_entropy.settled(before, probabilities):
                break
        return probabilities

    def choose(self) -> np.ndarray:
        """Centralised selection with the method's selector: 1 for a chosen candidate, else 0."""
        selector, selection = self._method.selector, self._method.selection
        if selector == "cross_entropy" or selection.size is None:
            found = cross_entropy.selected(self.search(selection.price))
            if selector == "cross_entropy":
                return found.astype(float)
        candidates = self._brief.feature_set
        size = min(selection.size or int(found.sum()), len(candidates))
        sample = self._sample(candidates, SELECTION_ROWS)
        best = rankers.RANKERS[selector](sample.inputs.astype(np.float32), sample.targets, size)
        return np.isin(np.arange(len(candidates)), best).astype(float)

    def _sample(self, features: tuple[str, ...], rows: int) -> Lessons:
        sample = self._lessons.sample(rows, self._rng("sample"))
        return filled(sample, self._taught, features, self._method)

    def _all_lessons(self, features: tuple[str, ...]) -> Lessons:
        own = filled(self._lessons, self._taught, features, self._method)
        if not self._brief.declines:
            return own
        strange = hard_lessons(self._strange, self._brief.output_shape[1], self._method)
        strange = filled(strange[~strange.blind], self._strange, features, self._method)
        weight = self._method.unknown * own.weights[~own.blind].sum() / len(strange)
        return Lessons.join([own, replace(strange, weights=np.full(len(strange), weight))])

    @cached_property
    def _strange(self) -> Examples:
        rng, unknown = self._rng("strange"), len(self._brief.classes)
        flows = Flows.of(strange_flows(_STRANGE_FLOWS, unknown, rng))
        party, labels = np.arange(len(flows)), np.full(len(flows), unknown, np.int16)
        plan = links.overlaid(flows, party, 30, 1, rng)
        columns = (*self._brief.classes, "")
        return links.examples_of(flows, party, labels, [plan], self._brief.layout, columns)

    def _rng(self, *purpose: object) -> np.random.Generator:
        return generator(self._brief.seed, "the server", *purpose)
