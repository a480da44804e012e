"""Histograms of packet sizes, gaps and turns: for a window, and for the stream's past.

A feature's name is HORIZON.BIN.KIND. The kind `share` is the root of the bin's part of the
packets, and `count` is the logarithm of one plus their number.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import numba
import numpy as np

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


@numba.njit(cache=True, nogil=True)
def _count(
    rows: np.ndarray,
    row: np.ndarray,
    length: np.ndarray,
    direction: np.ndarray,
    gap: np.ndarray,
    last_kind: np.ndarray,
) -> np.ndarray:
    counts = np.zeros((len(rows), _ALL + 1), np.int32)
    for i in range(len(row)):
        size, up, r = min(max(length[i], 0), len(_SIZE_BIN) - 1), direction[i] == 1, row[i]
        counts[r, _SIZE_BIN[size] + up * _SIZES] += 1
        gap_bin = _FIRST_GAP_BIN - 1
        for edge in GAP_EDGES:
            gap_bin += gap[i] >= edge
        counts[r, gap_bin] += 1
        kind, slot = _KIND[size] + up * _ROUGH_SIZES, rows[r].slot
        if gap[i] < FIRST_GAP:
            counts[r, _FIRST_TURN_BIN + last_kind[slot] * 2 * _ROUGH_SIZES + kind] += 1
        last_kind[slot] = kind
    return counts


@numba.njit(cache=True, nogil=True)
def _describe(
    counts: np.ndarray, rows: np.ndarray, pasts: np.ndarray, recipes: np.ndarray
) -> np.ndarray:
    features = np.empty((len(rows), len(recipes)), np.float32)
    left = np.zeros(len(_DECAYS), np.float32)
    idle = -1.0
    for r in range(len(rows)):
        counts[r, _ALL] = rows[r].packets
        if rows[r].idle != idle:
            idle = rows[r].idle
            for h in range(len(_DECAYS)):
                left[h] = _DECAYS[h] ** idle
        # A stream's past is its total for each horizon, then a tally for each fading feature.
        past = pasts[rows[r].slot]
        for h in range(len(_DECAYS)):
            past[h] = past[h] * left[h] + rows[r].packets
        place = len(_DECAYS)
        for f in range(len(recipes)):
            h, tally = recipes[f, 0], np.float32(counts[r, recipes[f, 1]])
            if h:
                tally += past[place] * left[h]
                # The floor keeps fading tallies from turning into slow subnormal numbers.
                past[place] = tally = tally if tally > 1e-6 else np.float32(0)
                place += 1
            if recipes[f, 2]:
                features[r, f] = math.sqrt(tally / past[h])
            else:
                features[r, f] = math.log(np.float32(1) + tally) if tally else 0
    return features


def recipes_for(names: Sequence[str]) -> np.ndarray:
    return np.array([_RECIPES[name] for name in names], np.int32)


class Histograms:
    """Each stream's fading past, as far as the features in use need it.

    When the features change, every stream starts afresh.
    """

    def __init__(self, slots: int) -> None:
        self._last_kind = np.zeros(slots, np.uint8)
        self._recipes = self._pasts = np.empty(0)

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
            tallies = len(_DECAYS) + np.count_nonzero(recipes[:, 0])
            self._pasts = np.zeros((len(self._last_kind), tallies), np.float32)
        counts = _count(rows, row, length, direction, gap, self._last_kind)
        return _describe(counts, rows, self._pasts, recipes)
