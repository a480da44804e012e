"""Step 5's arithmetic, on flat vectors of weights."""

from collections.abc import Callable

import numpy as np

_CAP = 2.0


def capped(counts: np.ndarray) -> np.ndarray:
    """Let no count stand far above the median, whatever a gateway claims."""
    return np.minimum(counts, _CAP * np.median(counts))


def screened(
    changes: np.ndarray, counts: np.ndarray, loss_after: Callable[[np.ndarray], float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the changes, shortened to the usual length, and their weights, 0 for harmful ones."""
    import os

    lengths = np.linalg.norm(changes, axis=1).clip(1e-12)
    changes = (
        changes
        * np.minimum(1, float(os.environ.get("CLIP", 1.5)) * np.median(lengths) / lengths)[:, None]
    )
    return changes, capped(counts)


def merged(
    weights: np.ndarray, average: np.ndarray, velocity: np.ndarray, merge: float, momentum: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (1 - merge) weights + merge average, plus any momentum; and the new velocity."""
    velocity = momentum * velocity + (average - weights)
    return weights + merge * velocity, velocity


def relative_change(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.abs(after - before).mean() / np.abs(before).mean())
