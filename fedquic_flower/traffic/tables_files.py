"""Open a Parquet or delimited text file, gzipped or not, and find its columns."""

import csv
import gzip
import io
import logging
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.tables_columns import (
    TIME_ROLES,
    Columns,
    find_roles,
    is_header,
    show,
)

MAX_ROWS = 200_000_000
MAX_BYTES = 16 << 30  # held in memory: a text table's used columns, or Parquet that cannot seek
_HEAD_BYTES = 1 << 16
_HEAD_LINES = 100
_BLOCK_BYTES = 4 << 20
_CELL_LINES = 100  # the most that a quoted cell is sure to keep together
_SEPARATORS = ",;\t| "

log = logging.getLogger(__name__)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes | bytearray, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_columns(file: BinaryIO, label_column: str | None, name: str) -> Columns:
    """Tell the format by content. Parquet columns are read on demand, so keep the file open."""
    stream: Any = file
    head = _read(stream, _HEAD_BYTES)
    if head.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=_Rewound(head, stream))
        head = _read(stream, _HEAD_BYTES)
    if not head.startswith(b"PAR1"):
        return _text_columns(head, stream, label_column, name)
    if isinstance(stream, gzip.GzipFile) or not stream.seekable():
        content = _read(_Rewound(head, stream), MAX_BYTES + 1)
        check_size(name, 0, len(content))
        stream = pa.BufferReader(content)
    return _parquet_columns(stream, label_column, name)


def check_size(name: str, rows: int, size: int = 0) -> None:
    if rows > MAX_ROWS or size > MAX_BYTES:
        raise FedQuicError(
            f"{name}: a table may hold at most {MAX_ROWS:,} packets and {MAX_BYTES >> 30} GiB; "
            "cut it into several files"
        )


def _read(stream: Any, size: int) -> bytearray:
    content = bytearray()
    while len(content) < size and (part := stream.read(min(_BLOCK_BYTES, size - len(content)))):
        content += part
    return content


def _parquet_columns(file: Any, label_column: str | None, name: str) -> Columns:
    import pyarrow.parquet

    plain = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    headers = plain.schema_arrow.names
    if not is_header(headers):
        raise FedQuicError(f"{name}: needs columns `time` and `length`, but has {show(headers)}")
    roles = find_roles(headers, label_column, name)
    check_size(name, plain.metadata.num_rows)
    repeating = [headers[column] for role, column in roles.items() if role not in TIME_ROLES]
    parquet = pyarrow.parquet.ParquetFile(
        file, metadata=plain.metadata, read_dictionary=repeating, pre_buffer=False
    )

    def fetch(column: int) -> pa.ChunkedArray:
        batches = parquet.iter_batches(1 << 20, columns=[headers[column]], use_threads=False)
        return pa.chunked_array(
            [batch.column(0) for batch in batches], parquet.schema_arrow.types[column]
        )

    return Columns(name, plain.metadata.num_rows, roles, fetch, lambda row: f"row {row + 1}")


def _find_header(lines: list[bytearray], name: str) -> tuple[int, str, list[str]]:
    """Return the header's line index, its separator and its cells; titles may stand above it."""
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    if not any(text.strip() for text in texts):
        raise FedQuicError(f"{name}: the file is empty")
    if "\0" in texts[0] or texts[0].startswith("PK"):
        raise FedQuicError(
            f"{name}: not a capture, Parquet or UTF-8 text; "
            "save a spreadsheet or UTF-16 text as CSV UTF-8"
        )
    # Spaces come last, or a title that speaks of time and length would pass for the header.
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1]):
        for index, text in enumerate(texts):
            for separator in separators:
                if is_header(cells := next(csv.reader([text], delimiter=separator))):
                    return index, separator, cells
    first = next(text for text in texts if text.strip())
    raise FedQuicError(
        f"{name}: found no header row with columns `time` and `length`; the file starts with "
        f"{first.strip()[:80]!r}. From tshark, use -T fields -E header=y -e frame.time_epoch "
        "-e frame.len"
    )


def _text_columns(head: bytearray, rest: Any, label_column: str | None, name: str) -> Columns:
    lines = head.splitlines(keepends=True)[:_HEAD_LINES]
    header_index, separator, headers = _find_header(lines, name)
    roles = find_roles(headers, label_column, name)
    types = {str(column): pa.dictionary(pa.int32(), pa.string()) for column in roles.values()}
    types |= {str(roles[role]): pa.string() for role in (*TIME_ROLES, "number") if role in roles}
    # Plain names stand in for the header's, which may repeat or be in another encoding.
    numbered = separator.join(map(str, range(len(headers)))) + "\n"
    body = _Rewound(head[sum(map(len, lines[: header_index + 1])) :], rest)
    parts: list[pa.Table] = []
    dropped: list[int] = []  # lines that are not rows
    lines_read, size, cut_short = header_index + 1, 0, None
    for block in _blocks(body, name):
        if cut_short and block.strip():
            raise cut_short
        part, odd_rows = _parse(numbered + block, separator, types)
        last = 1 + len(part) + len(odd_rows)
        if block.count('"') % 2 and block.count("\n") >= last:
            raise FedQuicError(f"{name}: a cell opens a quote and never closes it")
        for row in odd_rows:
            dropped.append(lines_read + row.number - 1)
            if re.search(r'[^\s,;|"]', row.text):
                cut_short = FedQuicError(
                    f"{name}, line {dropped[-1]}: {row.actual_columns} cells where the header has "
                    f"{len(headers)}; a cell that holds {separator!r} needs quotes "
                    "(from tshark, use -E quote=d)"
                )
                if row.number < last or row.actual_columns > len(headers) or "\n" in row.text:
                    raise cut_short
        parts.append(part)
        lines_read, size = lines_read + last - 1, size + part.nbytes
        check_size(name, lines_read - header_index - 1, size)
    table = pa.concat_tables(parts)
    if cut_short:
        if not len(table):
            raise cut_short
        log.warning("%s: the last line is cut short, and is left out", name)

    def locate(row: int) -> str:
        line = header_index + 2 + row
        for dropped_line in dropped:
            line += dropped_line <= line
        return f"line {line}"

    return Columns(name, len(table), roles, lambda column: table[str(column)], locate)


def _blocks(body: _Rewound, name: str) -> Iterator[str]:
    """Yield the text in blocks of whole rows. The last is empty."""
    text = io.TextIOWrapper(io.BufferedReader(body), "utf-8", "replace")
    while block := text.read(_BLOCK_BYTES):
        quotes = block.count('"')
        ends: list[str] = []
        while not ends or (quotes % 2 and len(ends) < _CELL_LINES):
            ends.append(text.readline(_HEAD_BYTES))
            quotes += ends[-1].count('"')
            if len(ends[-1]) == _HEAD_BYTES:
                raise FedQuicError(f"{name}: a line is longer than {_HEAD_BYTES:,} characters")
        yield "".join([block, *ends])
    yield ""


def _parse(text: str, separator: str, types: dict[str, Any]) -> tuple[pa.Table, list[Any]]:
    """Return the rows that have as many cells as the first, and the others."""
    # Arrow gets memory of its own: its threads can hang Python's exit if they hold a Python file.
    content = pa.BufferOutputStream()
    size = content.write(text.encode())
    odd_rows = []

    def set_aside(row: Any) -> str:
        odd_rows.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content.getvalue()),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=size + 1),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
    )
    return table, odd_rows
