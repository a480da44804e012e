"""What a gateway does: Steps 1, 2 and 4. It holds no label but those its handshakes gave it."""

import math

import numpy as np

from fedquic_flower.features.examples import Examples
from fedquic_flower.federation.brief import Brief
from fedquic_flower.federation.labelling import held_out_errors, soft_lessons
from fedquic_flower.federation.learning import SELECTION_ROWS, filled, searched, trained
from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.model import Model
from fedquic_flower.seeds import generator
from fedquic_flower.traffic.packets import NO_LABEL

_SCORED_PART = 0.15


class Gateway:
    def __init__(self, name: str, examples: Examples, brief: Brief) -> None:
        self.name, self.examples, self._brief, self._method = name, examples, brief, brief.method
        # The guard chooses between models, so a score needs flows that it has not read.
        place = self._rng("held out").random(len(examples.labels))
        named = (examples.labels != NO_LABEL) & (self._method.named or brief.scored_at_gateways)
        self._guarding = named & (place < self._method.held_out)
        self._scoring = named & (place > 1 - _SCORED_PART) & brief.scored_at_gateways

    def errors(self, model: Model) -> np.ndarray:
        """The held-out errors for the guard, then those for the score."""
        roles = (self._guarding, self._scoring)
        return np.array([held_out_errors(model, self.examples, r, self._method) for r in roles])

    def select(
        self, model: Model, probabilities: np.ndarray, number: int
    ) -> tuple[np.ndarray | None, int]:
        """Step 2: the refined probabilities, and the number of rows behind them."""
        lessons, rng = self._lessons(model), self._rng("select", number)
        if not len(lessons):
            return None, 0
        sample = filled(
            lessons.sample(SELECTION_ROWS, rng),
            self.examples,
            self._brief.feature_set,
            self._method,
        )
        price = self._method.selection.price
        return searched(probabilities, sample, self._method, price, rng), len(lessons)

    def train(self, model: Model, number: int) -> tuple[np.ndarray | None, int]:
        """Step 4: the change of the weights, and the number of rows behind it."""
        lessons, method = self._lessons(model), self._method
        if not len(lessons):
            return None, 0
        local = trained(
            model,
            filled(lessons, self.examples, model.features, method),
            method,
            math.ceil(len(lessons) * method.local_epochs / method.batch_size),
            method.local_rate,
            self._rng("train", number),
            _offsets(lessons, model) if method.pooled else None,
        )
        return local.network.vector() - model.network.vector(), len(lessons)

    def _lessons(self, model: Model) -> Lessons:
        return soft_lessons(model, self.examples, self._guarding | self._scoring, self._method)

    def _rng(self, *purpose: object) -> np.random.Generator:
        return generator(self._brief.seed, self.name, *purpose)


def _offsets(lessons: Lessons, model: Model) -> np.ndarray:
    """Let the logits take the local mix for granted, so that absent classes are not unlearned."""
    import os

    mix = np.average(lessons.targets, axis=0, weights=lessons.weights)
    offsets = np.zeros(model.network.output_bias.shape)
    tau = [float(x) for x in os.environ.get("TAU", "1,1").split(",")]
    offsets[0] = tau[0] * np.log(mix + 1e-3)
    offsets[-1] = tau[1] * np.log(mix + 1e-3)
    offsets[0, len(model.classes) :] = -10
    return offsets
