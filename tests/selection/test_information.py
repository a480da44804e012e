import itertools
import subprocess
import sys

import numpy as np
import pytest

from fedquic_flower.selection.binning import bin_columns
from fedquic_flower.selection.gaussian import GaussianInformation
from fedquic_flower.selection.information import binned_information

both = pytest.mark.parametrize("estimator", [binned_information, GaussianInformation])


def subsets(width):
    return np.array(list(itertools.product([False, True], repeat=width)))


def two_shares(first):
    return np.column_stack([first, 1 - first])


def test_bins_hold_equal_parts_and_keep_ties_together():
    columns = np.array([[8, 1, 7, 2, 6, 3, 5, 4], [0, 0, 0, 0, 0, 0, 5, 9], [3] * 8]).T
    assert bin_columns(columns, 4).tolist() == [
        [3, 0, 3, 0, 2, 1, 2, 1],
        [0, 0, 0, 0, 0, 0, 1, 2],
        [0] * 8,
    ]


def test_binned_by_hand():
    # Alone, a row sees (1 + 1/2) / 4 for its class; in its cell of two, (1 + 1/2) / 2.
    information = binned_information(np.array([[0], [0], [1], [1]]), np.eye(2)[[0, 0, 1, 1]])
    assert information(subsets(1)) == pytest.approx([0, 1])


def test_binned_sees_exclusive_or():
    bits = np.random.default_rng(0).integers(0, 2, (4000, 2))
    information = binned_information(bits, np.eye(2)[bits[:, 0] ^ bits[:, 1]])
    assert information(subsets(2)) == pytest.approx([0, 0, 0, 1], abs=0.01)


def test_binned_soft_labels_give_a_noisy_channels_capacity():
    bit = np.random.default_rng(0).integers(0, 2, 20_000)
    information = binned_information(bit[:, None], two_shares(np.where(bit, 0.9, 0.1)))
    assert information([[True]])[0] == pytest.approx(
        1 + 0.9 * np.log2(0.9) + 0.1 * np.log2(0.1), abs=0.005
    )


def test_gaussian_matches_the_closed_form():
    features = np.random.default_rng(0).normal(size=(50_000, 3))
    share = 0.5 + 0.05 * features.sum(axis=1)
    information = GaussianInformation(features[:, :2], two_shares(share))
    explained = np.array([0, 1, 1, 2]) / 3
    assert information(subsets(2)) == pytest.approx(-np.log2(1 - explained) / 2, abs=0.015)


def test_noise_makes_a_copy_worth_having():
    signal, rest = np.random.default_rng(0).normal(size=(2, 50_000))
    copies, share = np.column_stack([signal, signal]), 0.5 + 0.05 * (signal + rest)
    information = GaussianInformation(copies, two_shares(share), noise=1.0)
    explained = np.array([0, 1 / 2, 1 / 2, 2 / 3]) / 2  # k copies with noise 1 show k / (k + 1)
    assert information(subsets(2)) == pytest.approx(-np.log2(1 - explained) / 2, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_forward_selection_picks_what_least_squares_picks(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(3000, 12)) @ rng.normal(size=(12, 12))
    share = 0.5 + 0.01 * (features[:, :5] @ rng.normal(size=5) + 3 * rng.normal(size=3000))
    prices, picked = rng.uniform(0.01, 0.05, 12), []

    def bits(columns):
        inputs = np.column_stack([np.ones(3000), features[:, columns]])
        return -np.log2(np.linalg.lstsq(inputs, share)[1][0]) / 2

    while True:
        left = [x for x in range(12) if x not in picked]
        gain, best = max((bits([*picked, x]) - bits(picked) - prices[x], x) for x in left)
        if gain <= 0:
            break
        picked.append(best)
    found = GaussianInformation(features, two_shares(share)).forward_selection(prices)
    assert len(picked) > 1 and np.flatnonzero(found).tolist() == sorted(picked)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_wide_search_survives_a_few_rows(rows):
    rng = np.random.default_rng(0)
    information = GaussianInformation(rng.normal(size=(rows, 60)), np.eye(2)[np.arange(rows) % 2])
    assert information.forward_selection(np.zeros(60)).sum() <= max(rows - 3, 0)


@both
def test_shuffled_labels_carry_nothing(estimator):
    rng = np.random.default_rng(0)
    information = estimator(rng.normal(size=(1000, 9)), np.eye(5)[rng.integers(0, 5, 1000)])
    assert information(subsets(9)).max() < 0.03


@both
def test_copies_constants_and_absent_classes_add_nothing(estimator):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=500)
    targets = two_shares(1.0 * (signal + rng.normal(size=500) > 0))
    plain = estimator(signal[:, None], targets)([[True]])
    padded = estimator(
        np.column_stack([signal, 1000 * signal + 7, np.full(500, 0.1)]),
        np.column_stack([targets, np.zeros(500)]),
    )
    assert plain > 0.1
    assert padded([[True] * 3]) == pytest.approx(plain)


@both
@pytest.mark.parametrize("rows", [0, 1, 2, 3, 10])
@pytest.mark.parametrize("classes", [1, 3])
def test_tiny_tables_give_finite_values(estimator, rows, classes):
    rng = np.random.default_rng(rows)
    bits = estimator(rng.normal(size=(rows, 5)), rng.dirichlet(np.ones(classes), rows))(subsets(5))
    assert np.isfinite(bits).all()
    assert (bits >= 0).all()


def test_gateways_need_no_scikit_learn():
    code = (
        "import sys, fedquic_flower.selection.cross_entropy, fedquic_flower.selection.rankers;"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
