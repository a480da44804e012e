"""Training and feature search on one party's lessons, for the server and gateways alike."""

from dataclasses import replace

import numpy as np

from fedquic_flower.features.examples import Examples
from fedquic_flower.features.histograms import PRESENT_SIZES
from fedquic_flower.features.windows import positions
from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.model import Model
from fedquic_flower.settings import Method

SELECTION_ROWS = 6000  # the most that information is estimated from
_MASKS = 4  # drawing a dropout mask costs as much as a step, so steps share a few


def filled(
    lessons: Lessons, examples: Examples, features: tuple[str, ...], method: Method
) -> Lessons:
    """Replace the lessons' row numbers by those rows' features."""
    inputs = examples.values(lessons.inputs, positions(features, method.features))
    return replace(lessons, inputs=inputs)


def trained(
    model: Model,
    lessons: Lessons,
    examples: Examples,
    method: Method,
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> Model:
    from fedquic_flower.model.training import fit  # torch takes seconds, on every message

    drawn, batches = lessons.batches(steps, method.batch_size, rng)
    inputs = model.scaling(filled(drawn, examples, model.features, method).inputs)
    # A window's own sizes all but spell out its shares; the rest is context, easily overfitted.
    kept = np.where(np.isin(model.features, PRESENT_SIZES), 1, 1 - method.input_dropout).astype(
        np.float32
    )
    shape = (_MASKS, method.batch_size, len(model.features))
    masks = (rng.random(shape, np.float32) < kept) / kept
    network = fit(model.network, replace(drawn, inputs=inputs), batches, rate, masks)
    return replace(model, network=network)


def searched(
    probabilities: np.ndarray,
    lessons: Lessons,
    method: Method,
    price: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Step 2: one round of the cross-entropy search."""
    from fedquic_flower.selection import cross_entropy, information

    selection = method.selection
    gaussian = selection.information == "gaussian"
    estimate = information.gaussian_information if gaussian else information.binned_information
    return cross_entropy.refine(
        probabilities,
        estimate(lessons.inputs, lessons.targets),
        price=price,
        steps=selection.steps,
        masks=selection.masks,
        rng=rng,
    )
