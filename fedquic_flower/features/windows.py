"""The one window builder, for training and live traffic alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedquic_flower.compiling import compiled
from fedquic_flower.features import histograms, percentiles
from fedquic_flower.features.clock import WindowClock
from fedquic_flower.features.streams import StreamTable
from fedquic_flower.traffic.packets import SECOND, Packets

FEATURE_SETS = {"percentiles": percentiles.NAMES, "histograms": histograms.NAMES}
# Features exist for so many rows at a time: that bounds their memory, and keeps them in cache.
_ROWS_AT_ONCE = 1024

Reducer = Callable[[np.ndarray], np.ndarray]


def feature_set_of(features: Sequence[str]) -> str:
    return next(name for name, names in FEATURE_SETS.items() if features[0] in names)


def positions(features: Sequence[str], feature_set: str) -> np.ndarray:
    """Where the features stand in their set."""
    position = {name: number for number, name in enumerate(FEATURE_SETS[feature_set])}
    return np.array([position[name] for name in features], np.uint16)


@dataclass(frozen=True)
class Windows:
    """Whole windows, in time order, with a row for each stream that had a packet in each."""

    rows: np.ndarray  # of streams.ROW: start, flow, packets, bytes, label (the latest)
    values: np.ndarray  # what the builder's reducer made of each row's features
    packets: Packets
    row: np.ndarray  # of each packet


@compiled
def _group(
    groups: int, row: np.ndarray, length: np.ndarray, direction: np.ndarray, gap: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Sort packets, stably, into groups of _ROWS_AT_ONCE rows, and number rows within each."""
    bounds = np.zeros(groups + 1, np.int64)
    for r in row:
        bounds[r // _ROWS_AT_ONCE + 1] += 1
    for group in range(groups):
        bounds[group + 1] += bounds[group]
    free = bounds.copy()
    rows, lengths = np.empty_like(row), np.empty_like(length)
    directions, gaps = np.empty_like(direction), np.empty_like(gap)
    for i in range(len(row)):
        group = row[i] // _ROWS_AT_ONCE
        at, free[group] = free[group], free[group] + 1
        rows[at], lengths[at] = row[i] % _ROWS_AT_ONCE, length[i]
        directions[at], gaps[at] = direction[i], gap[i]
    return bounds, (rows, lengths, directions, gaps)


class WindowBuilder:
    """Turns packets in arrival order into windows.

    A stream is a flow, or the whole link if `blind`. `reduce` maps rows of features to what is
    kept of them, such as a model's estimates.
    """

    def __init__(
        self, window: float, blind: bool, max_flows: int, features: Sequence[str], reduce: Reducer
    ) -> None:
        self.clock = WindowClock(round(window * SECOND))
        self._streams = StreamTable(self.clock.window, blind, max_flows)
        self.slots = self._streams.size  # every row's `slot` is below this
        self._histograms = histograms.Histograms(self.slots, blind)
        self.use(features, reduce)

    def use(self, features: Sequence[str], reduce: Reducer) -> None:
        """Describe windows by these features, all of one set, from now on."""
        self._features, self._reduce = features, reduce
        self._nine = [percentiles.NAMES.index(n) for n in features if n in percentiles.NAMES]
        if not self._nine:
            self._recipes = histograms.recipes_for(features)

    def push(self, packets: Packets) -> list[Windows]:
        """Take a batch; return the windows that it closes."""
        return [self._build(run) for run in self.clock.push(packets)]

    def advance(self, now: int) -> list[Windows]:
        """Return the windows that are over at `now`, on the packets' clock, on an idle link."""
        return [self._build(run) for run in self.clock.advance(now)]

    def finish(self) -> list[Windows]:
        """Return the windows that are still open."""
        return [self._build(run) for run in self.clock.finish()]

    def read(self, batches: Iterable[Packets]) -> Iterator[Windows]:
        """Yield every window of a finite source."""
        for packets in batches:
            yield from self.push(packets)
        yield from self.finish()

    def _build(self, packets: Packets) -> Windows:
        rows, row, gap = self._streams.assign(packets)
        if not self._features:
            return Windows(rows, np.empty((len(rows), 0)), packets, row)
        columns = row, packets.length, packets.direction, gap
        if len(rows) <= _ROWS_AT_ONCE:
            return Windows(rows, self._reduce(self._describe(rows, *columns)), packets, row)
        bounds, grouped = _group(-(-len(rows) // _ROWS_AT_ONCE), *columns)
        for group, (low, high) in enumerate(pairwise(bounds)):
            theirs = slice(group * _ROWS_AT_ONCE, (group + 1) * _ROWS_AT_ONCE)
            part = self._reduce(self._describe(rows[theirs], *(c[low:high] for c in grouped)))
            if group == 0:
                values = np.empty((len(rows), *part.shape[1:]), part.dtype)
            values[theirs] = part
        return Windows(rows, values, packets, row)

    def _describe(
        self,
        rows: np.ndarray,
        row: np.ndarray,
        length: np.ndarray,
        direction: np.ndarray,
        gap: np.ndarray,
    ) -> np.ndarray:
        if self._nine:
            return percentiles.describe(row, length, gap)[:, self._nine]
        return self._histograms.describe(self._recipes, rows, row, length, direction, gap)
