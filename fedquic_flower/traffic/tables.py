"""Read a packet table: Parquet or CSV, Wireshark's export, or tshark's fields."""

import logging
import re
import zlib
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.names import class_name
from fedquic_flower.traffic.packets import QUIC_CLASSES, Packets, ReadCounts
from fedquic_flower.traffic.segments import ETHERNET_HEADER, split_merged
from fedquic_flower.traffic.settings import ReadSettings
from fedquic_flower.traffic.tables_columns import MAX_FLOWS, Coded, Columns, TooManyFlows
from fedquic_flower.traffic.tables_files import check_size, open_columns
from fedquic_flower.traffic.tables_flows import read_flows, rows_without_ip
from fedquic_flower.traffic.tables_labels import QUIC, quic_labels, service_labels
from fedquic_flower.traffic.tables_times import NO_TIME, read_times

MAX_LENGTH = 1 << 20  # twice what Linux merges into one packet
_IPV6_HEADER = 40

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """A whole packet table."""

    packets: Packets  # in the file's order, with flows numbered as they appear
    classes: list[str]
    counts: ReadCounts
    flow_keys: list[Hashable]  # by flow number; the same flow has the same key in another file


def read_table(
    source: Path | BinaryIO, settings: ReadSettings, target: str, name: str | None = None
) -> Table:
    """Read a file or stream, labelled for `target` (quic or service). Messages call it `name`."""
    name = name or str(source if isinstance(source, Path) else getattr(source, "name", "table"))
    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
            return _assemble(open_columns(file, settings.label_column, name), settings, target)
    except TooManyFlows:
        raise FedQuicError(f"{name}: a table may hold at most {MAX_FLOWS:,} flows") from None
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"damaged or cut short: {str(error)[:200]!r}"
        raise FedQuicError(f"{name}: {cause}") from error
    finally:
        pa.default_memory_pool().release_unused()


def _assemble(columns: Columns, settings: ReadSettings, target: str) -> Table:
    length, on_wire = _read_lengths(columns)
    time = read_times(columns)
    if _ends_with_total(columns, time, on_wire):
        time[-1], length[-1], on_wire[-1] = NO_TIME, 0, 0  # now an empty row
    counts = ReadCounts(wire_bytes=int(on_wire.sum(dtype=np.int64)))
    if (kept := _usable_rows(columns, time, length, counts)) is not None:
        columns.kept, time, length = kept, time[kept], length[kept]
    _refuse_gaps_as_times(columns, time)

    protocol = columns.coded("protocol").map(lambda text: class_name(text.partition(",")[0]))
    flows, direction = read_flows(columns, length, protocol)
    label, classes = quic_labels(columns, protocol, flows), list(QUIC_CLASSES)
    counts.quic_packets = int(np.count_nonzero(label == QUIC))
    counts.flows = len(flows.values)
    if target != "quic":
        label, classes = service_labels(columns)

    check_size(columns.name, int(length.sum(dtype=np.int64)) // (settings.mtu + ETHERNET_HEADER))
    packets = Packets(time, length, direction, flows.codes.astype(np.int64), label)
    return Table(split_merged(packets, settings.mtu, counts), classes, counts, flows.values)


def _ends_with_total(columns: Columns, time: np.ndarray, on_wire: np.ndarray) -> bool:
    """Tell whether the last row sums the lengths, and has no time or no packet number."""
    if len(time) < 3 or on_wire[-1] != on_wire[:-1].sum(dtype=np.int64):
        return False
    number = columns.fetch(columns.roles["number"])[-1] if columns.has("number") else 0
    return time[-1] == NO_TIME or not str(number).strip().isdecimal()


def _usable_rows(
    columns: Columns, time: np.ndarray, length: np.ndarray, counts: ReadCounts
) -> np.ndarray | None:
    """Count the rows read and skipped, and return those to use; None is all of them."""
    timeless, sizeless = time == NO_TIME, length == 0
    left = ~(timeless & sizeless)  # an empty row is no frame
    counts.frames = int(np.count_nonzero(left))
    reasons = {"not IP": rows_without_ip(columns), "no timestamp": timeless, "no length": sizeless}
    for reason, rows in reasons.items():
        if skipped := int(np.count_nonzero(rows := rows & left)):
            counts.skipped[reason] = skipped
            left &= ~rows
            if reason != "not IP":
                first = columns.locate(int(rows.argmax()))
                log.warning(
                    "%s: skipped %d rows with %s (%s)", columns.name, skipped, reason, first
                )
    return None if left.all() else np.flatnonzero(left)


def _read_lengths(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's length for the model and on the wire; 0 where the table has none."""
    frame = _sizes(columns, columns.coded("length"), 0)
    if not columns.has("ipv4_length", "ipv6_payload"):
        return frame, frame
    # IP's own length is the same on every link type, and leaves out padding.
    from_ip = np.maximum(
        *(
            _sizes(columns, columns.coded(role).map(lambda text: text.partition(",")[0]), headers)
            for role, headers in (
                ("ipv4_length", ETHERNET_HEADER),
                ("ipv6_payload", ETHERNET_HEADER + _IPV6_HEADER),
            )
        )
    )
    return np.where(from_ip, from_ip, frame), np.where(frame, frame, from_ip)


def _sizes(columns: Columns, texts: Coded, headers: int) -> np.ndarray:
    # 1.412 is a number with its thousands marked, and so is 1.000 unless all end that way.
    marks_thousands = not all(re.fullmatch(r"(\d+[.,]0+)?", text) for text in texts.values)

    def size(text: str) -> int:
        digits = text
        if marks_thousands and re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+([.,]00?)?", text):
            digits = re.sub(r"[.,'\s](?=\d{3})", "", text)
        elif power := re.fullmatch(r"(\d)[.,](\d+)[eE]\+?0?(\d)", text):
            places = int(power[3])  # with fewer digits than that, a spreadsheet has rounded it
            if len(power[2]) >= places:
                digits = f"{power[1]}{power[2][:places]}.{power[2][places:]}0"
        whole = re.fullmatch(r"(\d{0,7})([.,]0+)?", digits)
        if not whole or (value := int(whole[1] or 0)) > MAX_LENGTH:
            raise columns.error(
                texts.first_row(text),
                f"the length {text[:40]!r} is not a whole number of bytes up to {MAX_LENGTH:,}",
            )
        return value and value + headers

    return texts.expand(size, np.int32)


def _refuse_gaps_as_times(columns: Columns, time: np.ndarray) -> None:
    """Wireshark can show the time since the previous packet, under the same header."""
    if not columns.has("number"):
        return
    sample = slice(1000)
    cells = columns.fetch(columns.roles["number"])
    rows = range(columns.rows)[sample] if columns.kept is None else columns.kept[sample]
    numbers = [int(text) if (text := str(cells[row])).isdecimal() else 0 for row in rows]
    onward = np.diff(numbers) > 0
    backward = onward & (np.diff(time[sample]) < 0)
    if backward.sum() > max(2, onward.sum() / 4) and time[sample].min() < 10**9:
        raise columns.error(
            int(backward.argmax()) + 1,
            "the times look like gaps between packets; in Wireshark, choose View > Time Display "
            "Format > Seconds Since 1970-01-01, and export again",
        )
