"""Mutual information between a subset of the features and the class shares (the paper's Eq. 1).

Both estimators take `features` (n x m) and `targets` (n x c, rows summing to 1), and return a
function from masks (k x m, bool) to k values in bits, finite and never negative.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedquic_flower.compiling import compiled
from fedquic_flower.selection.binning import bin_columns

Information = Callable[[np.ndarray], np.ndarray]

JOINT_BINS = 4  # k features make bins ** k cells, which a gateway's rows must fill
_PRIOR_ROWS = 1.0  # each cell starts with this many rows' worth of the overall shares
_TARGET_NOISE = 1e-3  # of the shares' total variance
_COLLINEAR = 1e-8  # a feature with less of its variance unexplained adds nothing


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


def gaussian_information(features: np.ndarray, targets: np.ndarray) -> Information:
    """Estimate the information as if features and shares were jointly normal.

    It sees linear dependence only, but needs one covariance matrix however many features there are.
    """
    rows, width = features.shape
    joint = np.hstack([features, targets], dtype=np.float64)
    if rows:
        joint -= joint[0].copy()  # makes a constant column exactly zero, which its mean may not
        joint -= joint.mean(axis=0)
    covariance = joint.T @ joint
    # The shares have one scale between them, so that a class that is all but absent counts little.
    variance = covariance.diagonal().copy()
    variance[width:] = variance[width:].sum()
    scale = np.sqrt(np.where(variance > 0, variance, 1))
    covariance /= np.outer(scale, scale)
    return lambda masks: _gaussian_bits(covariance, np.ascontiguousarray(masks, bool), rows)


@compiled
def _gaussian_bits(covariance: np.ndarray, masks: np.ndarray, rows: int) -> np.ndarray:
    width = masks.shape[1]
    factor = np.zeros_like(covariance)
    kept = np.zeros(len(covariance), np.int64)
    unconditional = _residual_log_volume(covariance, width, factor, kept, 0, 1.0)
    bits = np.zeros(len(masks))
    for index, mask in enumerate(masks):
        rank = 0
        for feature in range(width):
            if not mask[feature]:
                continue
            unexplained = _eliminate(covariance, feature, factor, kept, rank)
            if unexplained > _COLLINEAR:
                factor[rank, rank] = np.sqrt(unexplained)
                kept[rank] = feature
                rank += 1
        if rank < rows - 1:
            # Any `rank` features explain rank / (rows - 1) of the variance by chance.
            chance = (rows - 1) / (rows - 1 - rank)
            residual = _residual_log_volume(covariance, width, factor, kept, rank, chance)
            bits[index] = max(0.0, unconditional - residual)
    return bits


@compiled
def _residual_log_volume(
    covariance: np.ndarray,
    width: int,
    factor: np.ndarray,
    kept: np.ndarray,
    rank: int,
    inflation: float,
) -> float:
    """Return half the log determinant of the shares' covariance given the first `rank` kept."""
    volume = 0.0
    for column in range(width, len(covariance)):
        # Shares sum to 1 and may be predicted exactly: a little noise keeps the result finite.
        variance = max(0.0, _eliminate(covariance, column, factor, kept, rank))
        variance += _TARGET_NOISE / inflation
        factor[rank, rank] = np.sqrt(variance)
        kept[rank] = column
        rank += 1
        volume += np.log2(variance * inflation) / 2
    return volume


@partial(compiled, fastmath={"reassoc", "contract"})
def _eliminate(
    covariance: np.ndarray, column: int, factor: np.ndarray, kept: np.ndarray, rank: int
) -> float:
    """Fill row `rank` of the Cholesky factor, and return the column's unexplained variance."""
    row = factor[rank]
    unexplained = covariance[column, column]
    for earlier in range(rank):
        other = factor[earlier]
        overlap = 0.0
        for index in range(earlier):
            overlap += row[index] * other[index]
        row[earlier] = (covariance[column, kept[earlier]] - overlap) / other[earlier]
        unexplained -= row[earlier] ** 2
    return unexplained
