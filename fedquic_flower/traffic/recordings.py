"""Users' files as whole, labelled flows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.link import open_link
from fedquic_flower.traffic.mixing import Flows
from fedquic_flower.traffic.names import NameTable
from fedquic_flower.traffic.packets import NO_LABEL, Packets
from fedquic_flower.traffic.settings import ReadSettings

MAX_PACKETS = 200_000_000


@dataclass(frozen=True)
class Recordings:
    flows: Flows  # with the labels of the packets as they were read
    classes: list[str]
    recording: np.ndarray  # of each flow
    endpoints: np.ndarray | None  # of each flow, if all recordings are captures


def read_recordings(
    recordings: Sequence[Sequence[Path]],
    target: str,
    reading: ReadSettings,
    names: NameTable | None,
) -> Recordings:
    """Read each recording, which is one file or the pieces of one link."""
    batches: list[Packets] = []
    classes: list[str] = []
    flow_counts: list[int] = []
    flows_before = total = 0
    for pieces in recordings:
        source = open_link(pieces, target, reading, names)
        for packets in source:
            if (total := total + len(packets)) > MAX_PACKETS:
                raise FedQuicError(
                    f"{pieces[0]}: training holds at most {MAX_PACKETS:,} packets; use fewer files"
                )
            classes += [name for name in source.classes if name not in classes]
            shared = np.array([*map(classes.index, source.classes), NO_LABEL], np.int16)
            batches.append(
                replace(packets, flow=packets.flow + flows_before, label=shared[packets.label])
            )
        flow_counts.append(source.counts.flows)
        flows_before += source.counts.flows
    captures = all(batch.opened is not None for batch in batches)
    packets = Packets.join(batches)
    batches.clear()
    used = np.bincount(packets.flow, minlength=flows_before) > 0
    return Recordings(
        Flows.of(packets),
        classes,
        np.repeat(np.arange(len(recordings)), flow_counts)[used],
        packets.opened[used] if captures and packets.opened is not None else None,
    )
