"""Training and feature search on one party's lessons, for the server and gateways alike."""

from dataclasses import replace

import numpy as np

from fedquic_flower.features.examples import Examples
from fedquic_flower.features.windows import positions
from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.model import Model
from fedquic_flower.settings import Method

SELECTION_ROWS = 6000  # the most that information is estimated from


def filled(
    lessons: Lessons, examples: Examples, features: tuple[str, ...], method: Method
) -> Lessons:
    """Replace the lessons' row numbers by those rows' features."""
    inputs = examples.values(lessons.inputs, positions(features, method.features))
    return replace(lessons, inputs=inputs)


def trained(
    model: Model,
    lessons: Lessons,
    method: Method,
    steps: int,
    rate: float,
    rng: np.random.Generator,
    offsets: np.ndarray | None = None,
) -> Model:
    from fedquic_flower.model.training import fit  # torch takes seconds, on every message

    scaled = replace(lessons, inputs=model.scaling(lessons.inputs))
    network = fit(
        model.network,
        scaled,
        steps=steps,
        rate=rate,
        batch_size=method.batch_size,
        rng=rng,
        offsets=offsets,
    )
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
        estimate(lessons.inputs.astype(np.float32), lessons.targets),
        price=price,
        steps=selection.steps,
        masks=selection.masks,
        rng=rng,
    )
