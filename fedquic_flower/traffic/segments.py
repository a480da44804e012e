"""Count a packet above the MTU, which GRO or TSO merged, as the segments that it stands for."""

import numpy as np

from fedquic_flower.compiling import compiled
from fedquic_flower.traffic.packets import Packets, ReadCounts

ETHERNET_HEADER = 14
USUAL_HEADERS = 52  # IPv4 and TCP with timestamps, for when the real ones are not known


@compiled
def segment_count(ip_length: int, headers: int, mtu: int) -> int:
    """Return how many segments carry the payload, if each repeats `headers` (< mtu) bytes."""
    if ip_length <= mtu:
        return 1
    return -((headers - ip_length) // (mtu - headers))


@compiled
def segment_length(ip_length: int, headers: int, mtu: int, index: int) -> int:
    """Return the IP length of segment `index`: the MTU for all but the last."""
    return min(mtu, ip_length - index * (mtu - headers))


def split_merged(packets: Packets, mtu: int, counts: ReadCounts) -> Packets:
    """Return the packets with each one above the MTU replaced by its segments, and count those."""
    merged = np.count_nonzero(packets.length > mtu + ETHERNET_HEADER)
    if not merged:
        return packets
    rows, lengths = _segments(packets.length, mtu)
    counts.merged += int(merged)
    counts.segments += len(rows) - len(packets) + int(merged)
    split = packets[rows]
    split.length[:] = lengths
    return split


@compiled
def _segments(lengths: np.ndarray, mtu: int) -> tuple[np.ndarray, np.ndarray]:
    total = 0
    for length in lengths:
        total += segment_count(length - ETHERNET_HEADER, USUAL_HEADERS, mtu)
    rows, split = np.empty(total, np.int64), np.empty(total, np.int32)
    at = 0
    for row, length in enumerate(lengths):
        ip_length = length - ETHERNET_HEADER
        for index in range(segment_count(ip_length, USUAL_HEADERS, mtu)):
            rows[at] = row
            split[at] = segment_length(ip_length, USUAL_HEADERS, mtu, index) + ETHERNET_HEADER
            at += 1
    return rows, split
