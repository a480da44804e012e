"""The merges, the guard and the coding of weights, against values worked out by hand."""

import numpy as np
import pytest
from pytest import approx

from fedquic_flower.federation import guard, merging, parcels
from fedquic_flower.federation.aggregators import Aggregator
from fedquic_flower.federation.apps import client_app
from fedquic_flower.federation.inline import InlineGrid


def aggregator(name, **options):
    InlineGrid(client_app, [])  # Flower makes no message outside a run
    return Aggregator({"_target_": f"flwr.serverapp.strategy.{name}", **options})


def floats(*values):
    return np.array(values, np.float32)


def test_the_average_is_weighted_by_counts():
    average = aggregator("FedAvg").average(floats(0, 0), floats([1, 2], [5, 10]), [3, 1])
    assert average == approx([2, 4])


def test_the_trimmed_mean_drops_both_ends():
    locals_ = floats([100], [1], [2], [6], [-50])
    assert aggregator("FedTrimmedAvg", beta=0.2).average(floats(0), locals_, [1] * 5) == approx([3])


def test_fedavgm_steps_from_the_merged_model():
    average = aggregator("FedAvgM", server_momentum=0.5).average
    assert average(floats(0), floats([4]), [1]) == approx([4])
    assert average(floats(2), floats([3]), [1]) == approx([2 + 0.5 * 4 + 1])


@pytest.mark.parametrize(
    ("name", "options"), [("FedAdam", {}), ("FedAvgM", {"server_momentum": 0.5})]
)
def test_a_resized_model_starts_the_aggregator_afresh(name, options):
    used, fresh = aggregator(name, **options), aggregator(name, **options)
    used.average(floats(0, 0, 0), floats([1, 2, 3]), [1])
    resized = floats(1, 1), floats([0, 4]), [1]
    assert used.average(*resized) == approx(fresh.average(*resized))


def test_the_merge_with_the_global_model():
    weights, average = floats(1, 2), floats(3, -2)
    assert merging.merged(weights, average, floats(9, 9), 0.25, 0)[0] == approx([1.5, 1])
    new, velocity = merging.merged(weights, average, floats(2, 2), 1, 0.5)
    assert velocity == approx([3, -3]) and new == approx([4, -1])
    assert merging.relative_change(floats(1, -3), floats(2, -3)) == approx(0.25)


def test_the_screen_cuts_long_changes_and_counts_and_drops_a_flipped_one():
    changes = floats([1, 0], [1, 0], [1, 0], [100, 0], [-1, 0])
    cut, weights = merging.screened(changes, floats(32, 27, 1000, 8, 32), lambda _: 0)
    assert cut[:, 0] == approx([1, 1, 1, 1.5, -1]) and weights**3 == approx([32, 27, 64, 8, 0])


def test_the_screen_drops_harmful_changes_unless_most_are():
    changes, counts = floats([1, 0], [1, 0], [1, 0.1]), np.ones(3)
    assert merging.screened(changes, counts, lambda c: 2 * (c[1] > 0))[1] == approx([1, 1, 0])
    assert merging.screened(changes, counts, lambda _: 2)[1] == approx([1, 1, 1])


def reports(*squares, windows=100):
    return {f"g{i}": np.array([[value, windows], [0, 0]]) for i, value in enumerate(squares)}


def test_the_held_out_error_pools_the_parties():
    assert guard.held_out_error(reports(10, 22), 4) == approx(0.2)
    assert guard.held_out_error(reports(0, windows=0), 4) is None


def test_the_guard_needs_evidence_that_a_model_is_no_worse():
    assert guard.no_worse(reports(9, 9), reports(10, 10))
    assert not guard.no_worse(reports(11, 11), reports(10, 10))
    assert not guard.no_worse(reports(0, windows=0), reports(10))
    assert not guard.no_worse({}, reports(10))


@pytest.mark.parametrize(
    ("windows", "allowed", "refused"), [(10, 1.49, 1.51), (11_250, 1.09, 1.11)]
)
def test_the_guard_allows_less_for_chance_the_more_it_has_seen(windows, allowed, refused):
    mark = reports(1, 1, windows=windows)
    assert guard.no_worse(reports(allowed, allowed, windows=windows), mark, True)
    assert not guard.no_worse(reports(refused, refused, windows=windows), mark, True)


def test_two_false_reports_in_ten_do_not_sway_the_guard():
    assert guard.no_worse(reports(*[9] * 8, 200, 200), reports(*[10] * 8, 0, 0))
    assert not guard.no_worse(reports(*[11] * 8, 0, 0), reports(*[10] * 8, 200, 200))


def test_three_bit_levels():
    parcel = parcels.encode("w", floats(3, -3, 1.2, 0), 3)
    assert parcel["w"].tolist() == [[0b1011_0000], [0b1000_0000], [0b1110_0000]]  # 7, 1, 5, 4
    assert parcels.decode("w", parcel).tolist() == [3, -3, 1, 0]
    assert parcels.payload_bytes(parcel) == 3 + 2


@pytest.mark.parametrize("bits", [2, 3, 6, 8])
@pytest.mark.parametrize("size", [1, 32, 33, 1000])
def test_few_bits_are_within_half_a_level_and_code_alike_again(size, bits):
    vector = np.random.default_rng(size).standard_normal(size, np.float32)
    decoded = parcels.decode("w", parcels.encode("w", vector, bits))
    assert decoded.shape == vector.shape
    assert np.abs(decoded - vector).max() <= np.abs(vector).max() / (2**bits - 2) * 1.1
    assert np.array_equal(parcels.decode("w", parcels.encode("w", decoded, bits)), decoded)
    assert not parcels.decode("w", parcels.encode("w", vector * 0, bits)).any()
    assert np.array_equal(parcels.decode("w", parcels.encode("w", vector, 32)), vector)


def test_a_gateway_cannot_shorten_its_update_with_padding():
    parcel = parcels.encode("w", np.ones(20, "f4"), 3)
    assert len(parcels.decode("w", parcel | {"w": parcel["w"] * 0}, 20)) == 20
