"""The one window builder, for training and live traffic alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedquic_flower.features import histograms, percentiles
from fedquic_flower.features.clock import WindowClock
from fedquic_flower.features.streams import Assignment, StreamTable
from fedquic_flower.traffic.packets import SECOND, Packets

FEATURE_SETS = {"percentiles": percentiles.NAMES, "histograms": histograms.NAMES}
# Features exist for so many rows at a time, which bounds the memory that a flood of flows takes.
_ROWS_AT_ONCE = 16_384

Reducer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Windows:
    """Whole windows, in time order, with a row for each stream that had a packet in each."""

    rows: np.ndarray  # of streams.ROW: start, flow, last (time), packets, bytes, label (the latest)
    values: np.ndarray  # what the builder's reducer made of each row's features
    packets: Packets
    row: np.ndarray  # of each packet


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
        self._histograms = histograms.Histograms(self.slots)
        self.use(features, reduce)

    def use(self, features: Sequence[str], reduce: Reducer) -> None:
        """Describe windows by these features, all of one set, from now on. Pasts are kept."""
        self._reduce = reduce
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
        assigned = self._streams.assign(packets)
        values = [
            self._reduce(self._describe(packets, assigned, first))
            for first in range(0, len(assigned.rows), _ROWS_AT_ONCE)
        ]
        return Windows(assigned.rows, np.concatenate(values), packets, assigned.row)

    def _describe(self, packets: Packets, assigned: Assignment, first: int) -> np.ndarray:
        rows = assigned.rows[first : first + _ROWS_AT_ONCE]
        columns = [assigned.row, packets.length, packets.direction, assigned.gap]
        if len(rows) < len(assigned.rows):
            end = np.searchsorted(packets.time, rows["last"].max(), "right")
            span = slice(rows["first_packet"][0], end)
            theirs = (assigned.row[span] >= first) & (assigned.row[span] < first + len(rows))
            columns = [column[span][theirs] for column in columns]
            columns[0] -= first
        row, length, direction, gap = columns
        if self._nine:
            return percentiles.describe(row, length, gap)[:, self._nine]
        return self._histograms.describe(self._recipes, rows, row, length, direction, gap)
