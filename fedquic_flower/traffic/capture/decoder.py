"""Frames to labelled packets, with one flow table for all the pieces of a link."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedquic_flower.traffic.capture import links
from fedquic_flower.traffic.capture.flows import HELLO, FlowTable, carry_labels, find_flows
from fedquic_flower.traffic.capture.frames import MAX_FRAMES
from fedquic_flower.traffic.capture.headers import (
    FRAGMENT,
    FRAGMENT_ROWS,
    HEADER,
    SKIPS,
    UNSUPPORTED,
    read_headers,
)
from fedquic_flower.traffic.capture.kernels import kernel
from fedquic_flower.traffic.capture.signs import NO_PIECE
from fedquic_flower.traffic.packets import COLUMNS, ENDPOINTS, NO_LABEL, Packets, ReadCounts
from fedquic_flower.traffic.segments import ETHERNET_HEADER, segment_count, segment_length
from fedquic_flower.traffic.settings import ReadSettings

if TYPE_CHECKING:
    from fedquic_flower.traffic.capture.hellos import HelloReader

_MAX_SEGMENTS = 1 << 16  # at a time


class Decoder:
    """Labels are QUIC_CLASSES, or what `label_of` makes of each server name if it is given."""

    def __init__(
        self, settings: ReadSettings, counts: ReadCounts, label_of: Callable[[bytes], int] | None
    ) -> None:
        self._mtu, self._counts, self._label_of = settings.mtu, counts, label_of
        self._table = FlowTable(settings)
        self._named = np.zeros(len(self._table.rows), np.int64)
        self._fragments = np.zeros(FRAGMENT_ROWS, FRAGMENT)
        self._headers = np.empty(MAX_FRAMES, HEADER)
        self._slots = np.empty(MAX_FRAMES, np.uint32)
        self._opened = np.empty(MAX_FRAMES, ENDPOINTS)
        self._hellos = np.empty(MAX_FRAMES, HELLO)

    def decode(self, data: np.ndarray, frames: np.ndarray) -> Iterator[Packets]:
        columns = [np.empty(len(frames), dtype) for dtype in COLUMNS.values()]
        skipped = np.zeros(len(SKIPS), np.int64)
        used, wire_bytes, longest = read_headers(
            data, frames, self._fragments, skipped, self._headers, *columns[:2]
        )
        time, length, direction, flow, label = (column[:used] for column in columns)
        counts, table = self._counts, self._table
        opened, hellos, evictions, quic_packets = find_flows(
            *(data, self._headers, time, table.rows, table.buckets, table.state, counts.flows),
            *(direction, flow, label, self._slots, self._opened, self._hellos),
        )
        counts.frames += len(frames)
        counts.wire_bytes += wire_bytes
        counts.flows += opened
        counts.evictions += evictions
        counts.quic_packets += quic_packets
        if used < len(frames):
            self._count_skips(skipped, frames)
        if self._label_of:
            label.fill(NO_LABEL)
            for row, name in self._names(data, self._hellos[:hellos]):
                label[row] = self._label_of(name)
            carry_labels(flow, self._slots, label, self._named)
        packets = Packets(time, length, direction, flow, label, self._opened[:opened].copy())
        if longest > self._mtu:
            yield from self._split(packets)
        else:
            yield packets

    def _count_skips(self, skipped: np.ndarray, frames: np.ndarray) -> None:
        for reason, count in enumerate(skipped.tolist()):
            if count and reason == UNSUPPORTED:
                types = -frames["link_type"][frames["link_type"] < 0]
                self._counts.skipped.update(
                    {
                        f"unsupported {links.describe(link_type)}": int(number)
                        for link_type, number in zip(*np.unique_counts(types), strict=True)
                    }
                )
            elif count:
                self._counts.skipped[SKIPS[reason]] += count

    @cached_property
    def _hello_reader(self) -> "HelloReader":
        from fedquic_flower.traffic.capture.hellos import HelloReader  # loads cryptography

        return HelloReader()

    def _names(self, data: np.ndarray, hellos: np.ndarray) -> Iterator[tuple[int, bytes]]:
        sent = data.view()
        sent.flags.writeable = False  # as decrypted frames are, so that they share compiled code
        for row, flow, start, end, offset, connection in hellos.tolist():
            if offset == NO_PIECE:
                name = self._hello_reader.read_quic(flow, sent[start:end].tobytes())
            else:
                name = self._hello_reader.read_tcp(flow, connection, offset, sent[start:end])
            if name:
                yield row, name

    def _split(self, packets: Packets) -> Iterator[Packets]:
        """Yield the segments in bounded batches, since one frame can stand for hundreds."""
        assert packets.opened is not None
        opened, row = packets.opened, 0
        merged = int(np.count_nonzero(packets.length > self._mtu + ETHERNET_HEADER))
        self._counts.merged += merged
        self._counts.segments -= len(packets) - merged
        rows, lengths = np.empty(_MAX_SEGMENTS, np.int64), np.empty(_MAX_SEGMENTS, np.int32)
        while row < len(packets):
            row, count = _segment(packets.length, self._headers, self._mtu, row, rows, lengths)
            self._counts.segments += count
            segments = packets[rows[:count]]
            started = opened["flow"] <= segments.flow.max()
            yield replace(segments, length=lengths[:count].copy(), opened=opened[started])
            opened = opened[~started]


@kernel
def _segment(
    merged: np.ndarray,
    headers: np.ndarray,
    mtu: int,
    first: int,
    rows: np.ndarray,
    lengths: np.ndarray,
) -> tuple[int, int]:
    """Fill in each segment's row and length; return the row to go on from, and their number."""
    count = 0
    for row in range(first, len(merged)):
        ip_length = merged[row] - ETHERNET_HEADER
        repeated = min(ip_length - headers[row].payload_bytes, mtu // 2)
        segments = segment_count(ip_length, repeated, mtu)
        if count + segments > len(rows):
            return row, count
        for index in range(segments):
            rows[count] = row
            lengths[count] = segment_length(ip_length, repeated, mtu, index) + ETHERNET_HEADER
            count += 1
    return len(merged), count
