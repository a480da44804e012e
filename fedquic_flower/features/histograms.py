"""Histograms of packet sizes, by direction, and of gaps: for a window and for the stream's past."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numba
import numpy as np

# Model files name features by these edges and horizons, so they can be added to but not changed.
# Sizes are finest where acknowledgements and full packets of TCP and QUIC differ.
SIZE_EDGES = (
    *(0, 61, 67, 73, 79, 87, 95, 103, 111, 120, 132, 150, 180, 220, 280, 380),
    *(520, 720, 1000, 1200, 1280, 1330, 1400, 1425, 1470),
)
GAP_EDGES = (0, 16, 64, 256, 1_000, 4_000, 16_000, 64_000, 256_000, 1_000_000)  # microseconds
HORIZONS = {"now": 0.0, "recent": 0.7, "past": 0.97}  # what is left of a count after a second


def _bin_names(prefix: str, edges: Sequence[int], unit: str) -> list[str]:
    spans = [f"{low}-{high - 1}" for low, high in pairwise(edges)] + [f"{edges[-1]}+"]
    return [f"{prefix}_{span}{unit}" for span in spans]


_BINS = (
    *_bin_names("down", SIZE_EDGES, "B"),
    *_bin_names("up", SIZE_EDGES, "B"),
    *_bin_names("gap", GAP_EDGES, "us"),
    "all",
)
_SIZE_BIN = (np.searchsorted(SIZE_EDGES, np.arange(SIZE_EDGES[-1] + 1), "right") - 1).astype("u1")
_SIZES, _ALL = len(SIZE_EDGES), len(_BINS) - 1
_DECAYS = np.array(list(HORIZONS.values()))
# Each feature is the root of a bin's share, or the log of its count: (horizon, bin, is a share).
_RECIPES = {
    f"{horizon}.{name}.{kind}": (h, b, kind == "share")
    for h, horizon in enumerate(HORIZONS)
    for kind in ("count", "share")
    for b, name in enumerate(_BINS)
    if (name, kind) != ("all", "share")
}
NAMES = tuple(_RECIPES)


@numba.njit(cache=True, nogil=True)
def _count(
    row: np.ndarray, length: np.ndarray, direction: np.ndarray, gap: np.ndarray, rows: int
) -> np.ndarray:
    counts = np.zeros((rows, _ALL + 1), np.int32)
    for i in range(len(row)):
        size_bin = _SIZE_BIN[min(max(length[i], 0), len(_SIZE_BIN) - 1)]
        counts[row[i], size_bin + (_SIZES if direction[i] == 1 else 0)] += 1
        gap_bin = -1
        for edge in GAP_EDGES:
            gap_bin += gap[i] >= edge
        counts[row[i], 2 * _SIZES + gap_bin] += 1
    return counts


@numba.njit(cache=True, nogil=True)
def _describe(
    counts: np.ndarray, rows: np.ndarray, pasts: np.ndarray, recipes: np.ndarray
) -> np.ndarray:
    features = np.empty((len(rows), len(recipes)), np.float32)
    tallies = np.empty((len(_DECAYS), _ALL + 1), np.float32)
    for r in range(len(rows)):
        counts[r, _ALL] = rows[r].packets
        for b in range(_ALL + 1):
            tallies[0, b] = counts[r, b]
        for h in range(1, len(_DECAYS)):
            past = pasts[rows[r].slot, h - 1]
            left = np.float32(_DECAYS[h] ** rows[r].idle)
            for b in range(_ALL + 1):
                # The floor keeps fading counts from turning into slow subnormal numbers.
                faded = past[b] * left
                past[b] = tallies[h, b] = tallies[0, b] + (faded if faded > 1e-6 else np.float32(0))
        for f in range(len(recipes)):
            tally = tallies[recipes[f, 0], recipes[f, 1]]
            if tally == 0:
                features[r, f] = 0
            elif recipes[f, 2]:
                features[r, f] = math.sqrt(tally / tallies[recipes[f, 0], _ALL])
            else:
                features[r, f] = math.log(np.float32(1) + tally)
    return features


def recipes_for(names: Sequence[str]) -> np.ndarray:
    return np.array([_RECIPES[name] for name in names], np.int32)


class Histograms:
    """The fading past of each stream, and the features that are drawn from it."""

    def __init__(self, slots: int) -> None:
        self._pasts = np.zeros((slots, len(HORIZONS) - 1, len(_BINS)), np.float32)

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
        counts = _count(row, length, direction, gap, len(rows))
        return _describe(counts, rows, self._pasts, recipes)
