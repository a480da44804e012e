"""Mutual information between a subset of the features and the class shares (the paper's Eq. 1).

An estimator takes `features` (n x m) and `targets` (n x c, rows summing to 1), and gives a
function from masks (k x m, bool) to k values in bits, finite and never negative. This one
counts; the other is in gaussian.py.
"""

from collections.abc import Callable

import numpy as np

from fedquic_flower.compiling import compiled
from fedquic_flower.selection.binning import bin_columns

Information = Callable[[np.ndarray], np.ndarray]

JOINT_BINS = 4  # k features make bins ** k cells, which a gateway's rows must fill
_PRIOR_ROWS = 1.0  # each cell starts with this many rows' worth of the overall shares


def binned_information(
    features: np.ndarray, targets: np.ndarray, bins: int = JOINT_BINS
) -> Information:
    """Estimate H(y) - H(y | U) by counting, for any kind of dependence among a few features.

    Plain counting grows with every feature, since a row alone in its cell predicts itself. Here
    each row is predicted by the other rows of its cell, so cells too fine lose information.
    """
    codes = bin_columns(features, bins)
    shares = np.ascontiguousarray(targets, np.float64)
    known: dict[bytes, float] = {}
    unconditional = _left_out_entropy(codes[:0], bins, shares)

    def of_mask(mask: np.ndarray) -> float:
        if (key := mask.tobytes()) not in known:
            known[key] = max(0.0, unconditional - _left_out_entropy(codes[mask], bins, shares))
        return known[key]

    return lambda masks: np.array([of_mask(mask) for mask in np.asarray(masks, bool)])


@compiled
def _left_out_entropy(codes: np.ndarray, bins: int, shares: np.ndarray) -> float:
    rows, classes = shares.shape
    cell = np.zeros(rows, np.int64)
    cells = 1
    for column in codes:
        renumbered = np.full(cells * bins, -1, np.int32)
        cells = 0
        for row in range(rows):
            key = cell[row] * bins + column[row]
            if renumbered[key] < 0:
                renumbered[key] = cells
                cells += 1
            cell[row] = renumbered[key]
        if cells == rows:
            break

    sums = np.zeros((cells, classes))
    sizes = np.zeros(cells)
    prior = np.zeros(classes)
    for row in range(rows):
        sizes[cell[row]] += 1
        for label in range(classes):
            sums[cell[row], label] += shares[row, label]
            prior[label] += shares[row, label] * _PRIOR_ROWS / rows

    entropy = 0.0
    for row in range(rows):
        for label in range(classes):
            share = shares[row, label]
            if share > 1e-12:
                others = sums[cell[row], label] - share + prior[label]
                entropy -= share * np.log2(others / (sizes[cell[row]] - 1 + _PRIOR_ROWS))
    return entropy / max(rows, 1)
