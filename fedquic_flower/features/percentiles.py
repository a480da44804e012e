"""The paper's nine features: the packet count, and percentiles of gaps and sizes."""

import numpy as np

_PERCENTS = (25, 50, 75, 90)
NAMES = (
    "packets",
    *(f"gap_p{percent}" for percent in _PERCENTS),
    *(f"size_p{percent}" for percent in _PERCENTS),
)


def _percentiles(values: np.ndarray, row: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each row's linearly interpolated percentiles, from one sort of all rows."""
    ordered = np.sort(row.astype(np.int64) << 32 | values) & 0xFFFFFFFF
    within = np.outer(counts - 1, _PERCENTS) / 100
    below = (np.cumsum(counts) - counts)[:, None] + within.astype(np.int64)
    fraction = within % 1
    return ordered[below] * (1 - fraction) + ordered[below + (fraction > 0)] * fraction


def describe(row: np.ndarray, length: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Return NAMES for rows numbered from 0. Each is log(1 + x), as they span many decades."""
    counts = np.bincount(row)
    columns = [counts, _percentiles(gap, row, counts), _percentiles(length, row, counts)]
    return np.log1p(np.column_stack(columns)).astype(np.float32)
