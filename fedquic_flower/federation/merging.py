"""Step 5's arithmetic, on flat vectors of weights."""

from collections.abc import Callable

import numpy as np

_CAP = 2.0  # times the median count
_LONGEST = 1.5  # times the median length of a change
_CONTRARY = 0.03  # how far a change's agreement with the others' must fall below zero
_HARMFUL = 0.5  # added squared error on the server's labels, of at most 2


def capped(counts: np.ndarray) -> np.ndarray:
    """Let no count stand far above the median, whatever a gateway claims."""
    return np.minimum(counts, _CAP * np.median(counts))


def evened(counts: np.ndarray) -> np.ndarray:
    """A small gateway may hold all the labels of a service, so size counts by its cube root."""
    return np.cbrt(capped(counts))


def screened(
    changes: np.ndarray, counts: np.ndarray, harm: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the changes, cut to a usual length, and their weights, which are 0 for suspects.

    A suspect points against the other changes, as a flipped one does, or undoes what the server's
    labels say, as a mislabelled one does. If half are suspects, it is the model that is wrong.
    """
    lengths = np.linalg.norm(changes, axis=1).clip(1e-12)
    directions = changes / lengths[:, None]
    agreement = (directions @ directions.sum(axis=0) - 1) / max(len(changes) - 1, 1)
    # Near the optimum, all changes pull against each other a little.
    contrary = agreement < min(np.median(agreement) - _CONTRARY, 0) - _CONTRARY
    changes = directions * np.minimum(lengths, _LONGEST * np.median(lengths))[:, None]
    suspect = contrary | (np.array([harm(change) for change in changes]) > _HARMFUL)
    return changes, evened(counts) * (~suspect | (suspect.mean() >= 0.5))


def merged(
    weights: np.ndarray, average: np.ndarray, velocity: np.ndarray, merge: float, momentum: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (1 - merge) weights + merge average, plus any momentum; and the new velocity."""
    velocity = momentum * velocity + (average - weights)
    return weights + merge * velocity, velocity


def relative_change(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.abs(after - before).mean() / np.abs(before).mean())
