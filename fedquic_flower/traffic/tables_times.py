"""Read a table's times to the nanosecond, whether they are numbers or dates."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedquic_flower.compiling import compiled
from fedquic_flower.traffic.packets import SECOND
from fedquic_flower.traffic.tables_columns import MISSING, TIME_ROLES, Columns, flags, numbers
from fedquic_flower.traffic.tables_dates import LAST_SECOND, BadTime, read_dates

NO_TIME = np.iinfo(np.int64).min

# Decimal places from each unit down to a nanosecond.
_PLACES = {"s": 9, "ms": 6, "us": 3, "ns": 0}
_EARLIEST_UNIX_SECOND = 1e8  # 1973: a later time shows its unit by its size
_SPREADSHEET_DAYS = range(40_000, 55_000)  # 2009 to 2050
_SPACES = " '\u00a0\u202f"
_ZERO, _NINE, _POINT = b"09."
_TENS = 10 ** np.arange(10)
_BLANK = "^(" + "|".join(map(re.escape, MISSING)) + ")$"


def read_times(columns: Columns) -> np.ndarray:
    """Return nanoseconds for each row, or NO_TIME where its cell is empty."""
    role = next(filter(columns.has, TIME_ROLES))
    column = columns.fetch(columns.roles[role])
    if role in ("time", "time_s") and (plain := _plain_seconds(column)) is not None:
        return plain
    if pa.types.is_temporal(column.type) and hasattr(column.type, "unit"):
        role = f"time_{column.type.unit}"
        column = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if pa.types.is_integer(column.type):
        column = column.cast(pa.int64())
    elif column.type != pa.float64():
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        column = text.cast(pa.large_string()).combine_chunks()
    unit = role.partition("_")[2]
    if isinstance(column, pa.ChunkedArray):
        absent = column.is_null(nan_is_null=True)
    else:
        absent = pc.or_kleene(column.is_null(), pc.match_substring_regex(column, _BLANK))
    if not pc.any(absent).as_py():
        present = None
    else:
        column = column.filter(pc.invert(absent))
        present = np.flatnonzero(~flags(pa.chunked_array(absent).combine_chunks()))
    try:
        times = _nanoseconds(column, unit) if len(column) else np.empty(0, np.int64)
    except BadTime as error:
        row = error.row if present is None else int(present[error.row])
        raise columns.error(row, f"the time {str(column[error.row])[:60]!r} {error}") from None
    if present is None:
        return times
    padded = np.full(columns.rows, NO_TIME)
    padded[present] = times
    return padded


def _plain_seconds(column: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way for what programs write: digits and a point in every cell. Else None."""
    if column.type != pa.string() or column.null_count or not len(column):
        return None
    times, done = np.empty(len(column), np.int64), 0
    for chunk in filter(len, column.chunks):
        _, bounds, text = chunk.buffers()
        bounds = np.frombuffer(bounds, np.int32, len(chunk) + 1, 4 * chunk.offset)
        if not _read_decimals(np.frombuffer(text or b"", np.uint8), bounds, times[done:]):
            return None
        done += len(chunk)
    return None if int(times.min()) // SECOND in _SPREADSHEET_DAYS else times


@compiled
def _read_decimals(text: np.ndarray, bounds: np.ndarray, times: np.ndarray) -> bool:
    for row in range(len(bounds) - 1):
        at, end, seconds = bounds[row], bounds[row + 1], 0
        while at < end and _ZERO <= text[at] <= _NINE and seconds < LAST_SECOND:
            seconds, at = 10 * seconds + (text[at] - _ZERO), at + 1
        if at == bounds[row] or seconds >= LAST_SECOND:
            return False
        times[row] = seconds * SECOND
        if at < end:
            if text[at] != _POINT or not 0 < end - at - 1 < len(_TENS):
                return False
            fraction = 0
            for digit in text[at + 1 : end]:
                if not _ZERO <= digit <= _NINE:
                    return False
                fraction = 10 * fraction + (digit - _ZERO)
            times[row] += fraction * _TENS[len(_TENS) - (end - at)]
    return True


def _nanoseconds(column: pa.Array | pa.ChunkedArray, unit: str) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        values = np.concatenate([numbers(chunk) for chunk in column.chunks])
        return _from_numbers(values, _places(values, unit))
    if ":" in column[0].as_py():
        return read_dates(column)
    text = _with_decimal_point(column)
    rough = numbers(text.cast(pa.float64()))
    places = _places(rough, unit)
    _refuse_spreadsheet_damage(text, rough, unit)
    # Decimals keep the digits that a float64 drops from a Unix time.
    exact = pc.cast(text, pa.decimal128(38, places), safe=False)
    return np.frombuffer(exact.buffers()[1], np.int64, 2 * len(exact))[::2].copy()


def _places(values: np.ndarray, unit: str) -> int:
    """Return the decimal places of the unit. Unless it is given, only a Unix time can show one."""
    least, most = float(values.min()), float(values.max())
    for name, places in _PLACES.items():
        scale = SECOND / 10**places
        fits = max(-least, most) <= LAST_SECOND * scale
        if fits and (
            name == unit or (not unit and (name == "s" or least >= _EARLIEST_UNIX_SECOND * scale))
        ):
            return places
    raise BadTime(
        int(np.argmax(np.abs(values.astype(np.float64)))),
        "is out of range; times are seconds, unless the column is called time_ms, time_us "
        "or time_ns",
    )


def _from_numbers(values: np.ndarray, places: int) -> np.ndarray:
    scale = 10**places
    if values.dtype.kind == "i":
        values *= scale
        return values
    # A float64 holds a Unix time to a quarter of a microsecond; the rest is rounding noise.
    step = min(1000, scale) if np.spacing(np.abs(values).max()) * scale > 1 else 1
    whole = np.floor(values)
    fraction = np.rint((values - whole) * (scale // step)).astype(np.int64)
    return whole.astype(np.int64) * scale + fraction * step


def _with_decimal_point(text: pa.Array) -> pa.Array:
    """Return numbers in plain form. The whole column must agree on its decimal mark."""
    failures = []
    for point, group in ((".", ""), (",", "." + _SPACES), (".", "," + _SPACES)):
        grouped = rf"|[1-9]\d{{0,2}}([{group}]\d{{3}})+" if group else ""
        fraction = rf"[{point}]\d{{1,27}}"
        pattern = rf"^[+-]?((\d{{1,19}}{grouped})({fraction})?|{fraction})([eE][+-]?[01]?\d)?$"
        valid = flags(pc.match_substring_regex(text, pattern))
        if valid.all():
            if group:
                text = pc.replace_substring_regex(text, f"[{group}]", "")
                text = pc.replace_substring(text, point, ".")
            return text
        failures.append(int(valid.argmin()))
    raise BadTime(max(failures), "is not a number of seconds, or not written like the others")


def _refuse_spreadsheet_damage(text: pa.Array, rough: np.ndarray, unit: str) -> None:
    least, most = rough.min(), rough.max()
    if most >= _EARLIEST_UNIX_SECOND:
        rounded = flags(pc.match_substring_regex(text, r"^\d\.?\d{0,8}[eE]\+?\d+$"))
        if rounded.mean() > 0.5:
            raise BadTime(int(rounded.argmax()), "has lost its last digits; export it again")
    elif not unit and int(least) in _SPREADSHEET_DAYS and 0 < most - least < 1:
        raise BadTime(
            0,
            "looks like a spreadsheet's count of days; save it as a date and time, "
            "or call the column time_s if it is seconds",
        )
