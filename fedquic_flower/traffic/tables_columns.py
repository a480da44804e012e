"""The columns that a packet table may have, and their values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.names import class_name

# The headers that each role answers to, the preferred first. Case and punctuation do not matter.
HEADERS = {
    "time": "frame.time_epoch, time, timestamp, _ws.col.Time, _ws.col.cls_time, "
    "frame.time_utc, frame.time, frame.time_relative",
    "time_s": "time (s), timestamp (s)",
    "time_ms": "time (ms), timestamp (ms)",
    "time_us": "time (us), time (µs), timestamp (us)",
    "time_ns": "time (ns), timestamp (ns)",
    "length": "length, frame.len, length (bytes), packet length, len, size, packet size, "
    "_ws.col.Length",
    "ipv4_length": "ip.len",
    "ipv6_payload": "ipv6.plen",
    "number": "No., frame.number",
    "direction": "direction, dir",
    "flow": "flow, flow id",
    "source": "source, src, source ip, src ip, _ws.col.Source, _ws.col.def_src",
    "destination": "destination, dst, destination ip, dst ip, _ws.col.Destination, _ws.col.def_dst",
    "source_port": "source port, src port, sport",
    "destination_port": "destination port, dest port, dst port, dport",
    "ipv4_source": "ip.src",
    "ipv4_destination": "ip.dst",
    "ipv6_source": "ipv6.src",
    "ipv6_destination": "ipv6.dst",
    "tcp_source_port": "tcp.srcport",
    "tcp_destination_port": "tcp.dstport",
    "udp_source_port": "udp.srcport",
    "udp_destination_port": "udp.dstport",
    "tcp_stream": "tcp.stream",
    "udp_stream": "udp.stream",
    "protocol": "protocol, _ws.col.Protocol, frame.protocols, proto, ip.proto",
    "quic": "quic, is quic",
    "label": "label",
    "service": "service",
}
TIME_ROLES = ("time", "time_s", "time_ms", "time_us", "time_ns")
LENGTH_ROLES = ("length", "ipv4_length", "ipv6_payload")
MAX_FLOWS = 4_000_000  # and so the most distinct values in any column but the time
CHOSEN_LABEL = "chosen label"  # the role of the `label_column` setting
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")


def _plain(header: str) -> str:
    return class_name(header).replace("-", "")


_KNOWN = {role: [_plain(name) for name in names.split(", ")] for role, names in HEADERS.items()}


def is_header(cells: Iterable[str]) -> bool:
    """Tell whether the cells name a time column and a length column."""
    plain = set(map(_plain, cells))
    return all(
        any(plain.intersection(_KNOWN[role]) for role in roles)
        for roles in (TIME_ROLES, LENGTH_ROLES)
    )


def find_roles(headers: Sequence[str], label_column: str | None, name: str) -> dict[str, int]:
    """Return the position of the column for each role that the table fills."""
    plain = [_plain(header) for header in headers]
    wanted = _KNOWN if label_column is None else _KNOWN | {CHOSEN_LABEL: [_plain(label_column)]}
    roles = {}
    for role, known in wanted.items():
        if found := next((header for header in known if header in plain), None):
            roles[role] = plain.index(found)
            if plain.count(found) > 1:
                raise FedQuicError(f"{name}: two columns are called {headers[roles[role]]!r}")
    if label_column is not None and CHOSEN_LABEL not in roles:
        raise FedQuicError(
            f"{name}: there is no label column {label_column!r}, only {show(headers)}"
        )
    return roles


def show(cells: Sequence[str]) -> str:
    """Return the start of a row, safe to print."""
    return ", ".join(repr(cell[:40]) for cell in cells[:12]) + (", ..." if cells[12:] else "")


class TooManyFlows(Exception):
    """A column has more than MAX_FLOWS distinct values."""


@dataclass(frozen=True)
class Coded:
    """A column as one code per row, so that Python looks at each distinct value only once."""

    codes: np.ndarray
    values: list[Any]  # each is in use; they stand in order of first appearance

    @staticmethod
    def of(column: pa.ChunkedArray) -> "Coded":
        """Return the column's values as trimmed text; a missing one is empty."""
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        chunks = column.unify_dictionaries().chunks
        texts = _listed(chunks[0].dictionary.cast(pa.string())) if chunks else []
        codes = [numbers(chunk.indices.cast(pa.int32()), len(texts)) for chunk in chunks]
        coded = Coded(np.concatenate([np.empty(0, np.int32), *codes]), [*texts, None])
        coded = coded.in_use()
        return coded if _are_trimmed(coded.values) else coded.map(_trimmed)

    @staticmethod
    def constant(value: Any, rows: int) -> "Coded":
        return Coded(np.broadcast_to(np.int32(0), rows), [value] if rows else [])

    def in_use(self) -> "Coded":
        """Drop the values that no row has, and put the others in order of first appearance."""
        used = numbers(pc.unique(_arrow(self.codes)))
        values = list(map(self.values.__getitem__, used.tolist()))
        if (used == np.arange(len(used))).all():
            return Coded(self.codes, values)
        renumbered = np.zeros(len(self.values), np.int32)
        renumbered[used] = np.arange(len(used))
        return Coded(renumbered[self.codes], values)

    def map(self, convert: Callable[[Any], Any]) -> "Coded":
        """Convert each value; those that become equal share a code."""
        converted = list(map(convert, self.values))
        if converted == self.values:
            return Coded(self.codes, converted)
        codes: dict[Any, int] = {}
        renumbered = [codes.setdefault(value, len(codes)) for value in converted]
        if len(codes) == len(self.values):
            return Coded(self.codes, converted)
        return Coded(np.array(renumbered, np.int32)[self.codes], list(codes))

    def beside(self, other: "Coded") -> "Coded":
        """Return the column of (this value, the other's value) pairs."""
        size = len(other.values)
        if size == 1:
            return Coded(self.codes, [(value, other.values[0]) for value in self.values])
        pairs = _arrow(self.codes.astype(np.int64) * size + other.codes).dictionary_encode()
        keys = _listed(pairs.dictionary)
        values = [(self.values[key // size], other.values[key % size]) for key in keys]
        return Coded(numbers(pairs.indices), values)

    def expand(self, convert: Callable[[Any], Any], dtype: Any) -> np.ndarray:
        """Return each row's converted value."""
        converted = np.array([convert(value) for value in self.values], dtype)
        if len(converted) == 1:  # as for each column that the table lacks
            return converted.repeat(len(self.codes))
        return converted[self.codes]

    def first_row(self, value: Any) -> int:
        return int(np.argmax(self.codes == self.values.index(value)))


def _listed(distinct: pa.Array) -> list[Any]:
    if len(distinct) > MAX_FLOWS:
        raise TooManyFlows
    return distinct.to_pylist()


def _are_trimmed(texts: list[Any]) -> bool:
    return {None, *MISSING}.isdisjoint(texts) and list(map(str.strip, texts)) == texts


def _trimmed(text: str | None) -> str:
    text = (text or "").strip()
    return "" if text in MISSING else text


# These two go by the buffers because pyarrow's own conversions import pandas, which is slow.
def numbers(array: pa.Array, missing: float = 0) -> np.ndarray:
    """Return an Arrow array of signed integers or floats, with `missing` for its nulls."""
    kind = "f" if pa.types.is_floating(array.type) else "i"
    values = np.frombuffer(
        array.buffers()[1] or b"", f"{kind}{array.type.byte_width}", array.offset + len(array)
    )[array.offset :]
    return np.where(flags(array.is_null()), missing, values) if array.null_count else values


def _arrow(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def flags(array: pa.Array) -> np.ndarray:
    """Return an Arrow array of truth values; null is false."""
    return numbers(array.cast(pa.int8())).view(bool)


@dataclass
class Columns:
    """A table's columns by role, fetched one at a time."""

    name: str
    rows: int
    roles: dict[str, int]
    fetch: Callable[[int], pa.ChunkedArray]
    locate: Callable[[int], str]  # a row's place in the file, for messages
    kept: np.ndarray | None = None  # once set, `coded` gives these rows only

    def has(self, *roles: str) -> bool:
        return any(role in self.roles for role in roles)

    def coded(self, role: str) -> Coded:
        """Return a column as text; all empty if the table has none for the role."""
        if role not in self.roles:
            return Coded.constant("", self.rows if self.kept is None else len(self.kept))
        coded = Coded.of(self.fetch(self.roles[role]))
        if self.kept is not None:
            coded = Coded(coded.codes[self.kept], coded.values).in_use()
        if garbled := next((text for text in coded.values if "\ufffd" in text), None):
            raise self.error(coded.first_row(garbled), "not UTF-8 text; save it as CSV UTF-8")
        return coded

    def error(self, row: int, cause: str) -> FedQuicError:
        place = self.locate(row if self.kept is None else int(self.kept[row]))
        return FedQuicError(f"{self.name}, {place}: {cause}")
