"""Histograms of packet sizes, gaps and turns: for a window, and for the stream's past.

A feature's name is HORIZON.BIN.KIND. The kind `share` is the root of the bin's part of the
packets, and `count` is the logarithm of one plus their number.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from fedquic_flower.compiling import compiled
from fedquic_flower.features.streams import FIRST_GAP

# Model files name features by these edges and horizons, so a name must keep its meaning.
# Sizes are finest where acknowledgements and full packets of TCP and QUIC differ.
SIZE_EDGES = (
    *(0, 55, 61, 65, 66, 67, 72, 76, 78, 79, 81, 86, 90, 94, 98, 102, 106, 111, 116, 122),
    *(128, 136, 146, 160, 180, 210, 250, 310, 400, 520, 700, 900, 1000),
    *(1200, 1280, 1330, 1400, 1425, 1450, 1490),
)
GAP_EDGES = (0, 4, 16, 64, 128, 256, 1_000, 4_000, 16_000, 64_000, 256_000, 1_000_000)  # in us
# A turn is a packet's direction and rough size, together with those of the packet before it.
TURN_EDGES = {"small": 0, "medium": 180, "full": 1200}
HORIZONS = {"now": 0.0, "recent": 0.7, "past": 0.97}  # what is left of a count after a second


def _spans(edges: Sequence[int]) -> list[str]:
    return [f"{low}-{high - 1}" for low, high in pairwise(edges)] + [f"{edges[-1]}+"]


def _bin_of_length(edges: Sequence[int]) -> np.ndarray:
    return (np.searchsorted(edges, np.arange(SIZE_EDGES[-1] + 1), "right") - 1).astype(np.uint8)


_WAYS = ("down", "up")
_KINDS = [f"{way}-{size}" for way in _WAYS for size in TURN_EDGES]
_BINS = (
    *(f"{way}_{span}B" for way in _WAYS for span in _spans(SIZE_EDGES)),
    *(f"gap_{span}us" for span in _spans(GAP_EDGES)),
    *(f"{before}_then_{after}" for before, after in product(_KINDS, _KINDS)),
    "all",
)
_SIZE_BIN, _KIND = _bin_of_length(SIZE_EDGES), _bin_of_length([*TURN_EDGES.values()])
_SIZES, _ROUGH_SIZES = len(SIZE_EDGES), len(TURN_EDGES)
_FIRST_GAP_BIN, _FIRST_TURN_BIN, _ALL = 2 * _SIZES, 2 * _SIZES + len(GAP_EDGES), len(_BINS) - 1
_DECAYS = np.array([*HORIZONS.values()])
_FLOOR = np.float32(1e-6)
_COMMON_COUNTS = 4096  # whose logarithms are looked up
# (horizon, bin, is a share). Counts of the past add little to its shares and its total.
_RECIPES = {
    f"{horizon}.{name}.{kind}": (h, b, kind == "share")
    for h, horizon in enumerate(HORIZONS)
    for kind in ("count", "share")
    for b, name in enumerate(_BINS)
    if (name != "all" if kind == "share" else name == "all" or horizon == "now")
}
NAMES = tuple(_RECIPES)
PRESENT_SIZES = tuple(name for name, (h, b, _) in _RECIPES.items() if not h and b < _FIRST_GAP_BIN)


@compiled
def _count(
    rows: np.ndarray,
    row: np.ndarray,
    length: np.ndarray,
    direction: np.ndarray,
    gap: np.ndarray,
    last_kind: np.ndarray,
) -> np.ndarray:
    counts = np.zeros((len(rows), _ALL + 1), np.int32)
    gap_bins = np.full(len(row), _FIRST_GAP_BIN - 1, np.uint8)
    for edge in GAP_EDGES:  # in this order, the comparisons vectorise
        for i in range(len(row)):
            gap_bins[i] += gap[i] >= np.int32(edge)
    for i in range(len(row)):
        size, up, r = min(max(length[i], 0), len(_SIZE_BIN) - 1), direction[i] == 1, row[i]
        counts[r, _SIZE_BIN[size] + up * _SIZES] += 1
        counts[r, gap_bins[i]] += 1
        kind, slot = _KIND[size] + up * _ROUGH_SIZES, rows[r].slot
        if gap[i] < FIRST_GAP:
            counts[r, _FIRST_TURN_BIN + last_kind[slot] * 2 * _ROUGH_SIZES + kind] += 1
        last_kind[slot] = kind
    return counts


@compiled
def _logarithms(size: int) -> np.ndarray:
    return np.array([math.log(np.float32(1 + count)) for count in range(size)], np.float32)


@compiled
def _describe(
    counts: np.ndarray,
    rows: np.ndarray,
    pasts: np.ndarray,
    bins: np.ndarray,
    runs: np.ndarray,
    logarithms: np.ndarray,
) -> np.ndarray:
    """A run is (first feature, end, horizon, is a share). Its loops are simple, and vectorise."""
    features = np.empty((len(rows), len(bins)), np.float32)
    left = np.zeros(len(_DECAYS), np.float32)
    idle = -1.0
    for r in range(len(rows)):
        counts[r, _ALL] = rows[r].packets
        if rows[r].idle != idle:
            idle = rows[r].idle
            for h in range(len(_DECAYS)):
                left[h] = _DECAYS[h] ** idle
        # A stream's past is its total for each horizon, then a tally for each fading feature.
        slot = rows[r].slot
        for h in range(len(_DECAYS)):
            pasts[slot, h] = pasts[slot, h] * left[h] + rows[r].packets
        # Unsigned indices spare the test for a negative one, which stops vectorising.
        place = np.uint64(len(_DECAYS))
        for run in range(len(runs)):
            first, end, h = np.uint64(runs[run, 0]), np.uint64(runs[run, 1]), runs[run, 2]
            fade, total, is_share = left[h], pasts[slot, h], runs[run, 3]
            if not (h or is_share) and rows[r].packets < len(logarithms):
                for f in range(first, end):
                    features[r, f] = logarithms[np.uint64(counts[r, bins[f]])]
                continue
            for f in range(first, end):
                features[r, f] = counts[r, bins[f]]
            if h:
                for k in range(end - first):
                    tally = features[r, first + k] + pasts[slot, place + k] * fade
                    # The floor keeps fading tallies from turning into slow subnormal numbers.
                    tally = tally if tally > _FLOOR else np.float32(0)
                    features[r, first + k] = pasts[slot, place + k] = tally
                place += end - first
            if is_share:
                for f in range(first, end):
                    features[r, f] = math.sqrt(features[r, f] / total)
            else:
                for f in range(first, end):
                    if features[r, f]:
                        features[r, f] = math.log(np.float32(1) + features[r, f])
    return features


def _runs(recipes: np.ndarray) -> np.ndarray:
    """Cut the features into runs of one horizon and kind."""
    kinds = recipes[:, [0, 2]]
    firsts = np.flatnonzero(np.r_[True, (kinds[1:] != kinds[:-1]).any(axis=1)])
    return np.column_stack([firsts, np.r_[firsts[1:], len(recipes)], kinds[firsts]])


def recipes_for(names: Sequence[str]) -> np.ndarray:
    return np.array([_RECIPES[name] for name in names], np.int32)


class Histograms:
    """Each stream's fading past, as far as the features in use need it.

    When the features change, every stream starts afresh.
    """

    def __init__(self, slots: int) -> None:
        self._last_kind = np.zeros(slots, np.uint8)
        self._recipes = self._pasts = self._bins = self._runs = np.empty(0)
        self._logarithms = _logarithms(_COMMON_COUNTS)

    def describe(
        self,
        recipes: np.ndarray,
        rows: np.ndarray,
        row: np.ndarray,
        length: np.ndarray,
        direction: np.ndarray,
        gap: np.ndarray,
    ) -> np.ndarray:
        """Add the rows, numbered from 0, to their streams' pasts, and return their features."""
        if not np.array_equal(recipes, self._recipes):
            self._recipes = recipes
            self._bins, self._runs = recipes[:, 1].astype(np.uint16), _runs(recipes)
            tallies = len(_DECAYS) + np.count_nonzero(recipes[:, 0])
            self._pasts = np.zeros((len(self._last_kind), tallies), np.float32)
        counts = _count(rows, row, length, direction, gap, self._last_kind)
        return _describe(counts, rows, self._pasts, self._bins, self._runs, self._logarithms)
