"""Read times written as dates and times of day, as Wireshark, tshark and spreadsheets do."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedquic_flower.traffic.packets import SECOND
from fedquic_flower.traffic.tables_columns import Coded, flags, numbers

LAST_SECOND = 9_000_000_000  # 2255: nanoseconds since 1970 still fit in 64 bits
_DAY = 86_400
_PARTS = (
    r"^(?:(?P<date>.*?)[ T]+)?(?P<clock>\d\d?:\d\d:\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?"
    r" *(?P<half>[AaPp][Mm]\b)? *(?P<zone>.*)$"
)
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y/%j", "%b %d, %Y", "%B %d, %Y", "%d %b %Y", "%d %B %Y"),
    *("%d-%b-%Y", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"),
)
# Hours east of UTC. Names with several meanings, such as CST, IST and BST, are left out.
_ZONES = {
    **dict.fromkeys(("", "Z", "UTC", "GMT", "WET", "Coordinated Universal Time"), 0),
    **{"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9},
    **{"AEST": 10, "AEDT": 11, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
}
_USE_SECONDS = "export seconds instead (from tshark, -e frame.time_epoch)"


class BadTime(Exception):
    """What is wrong with the time in one row."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def _require(valid: np.ndarray, cause: str) -> None:
    if not valid.all():
        raise BadTime(int(valid.argmin()), cause)


def read_dates(text: pa.Array) -> np.ndarray:
    """Return Unix nanoseconds. No zone means UTC, and no date means the first days of 1970."""
    for iso in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):  # ISO 8601, which Arrow reads much faster
            text[:1].cast(iso)  # fails sooner than the whole column would
            return numbers(text.cast(iso).cast(pa.int64())).copy()

    parts = pc.extract_regex(text, _PARTS)
    _require(flags(parts.is_valid()), f"needs hours, minutes and seconds; {_USE_SECONDS}")
    date, clock, half, zone = (
        Coded.of(pa.chunked_array([parts.field(name)]))
        for name in ("date", "clock", "half", "zone")
    )
    seconds = _each(clock.beside(half), _clock_seconds, "is not a time of day")
    if date.values == [""]:
        # Half a day backward is midnight passing; half a day forward is a straggler from before.
        steps = np.diff(seconds, prepend=seconds[0])
        seconds += _DAY * np.cumsum(steps < -_DAY // 2)
        seconds -= _DAY * np.cumsum(steps > _DAY - 60)
    else:
        seconds += _date_seconds(date)
    seconds -= _each(zone, _zone_seconds, f"has an unknown or ambiguous zone; {_USE_SECONDS}")
    _require(np.abs(seconds) <= LAST_SECOND, "is out of range")
    fraction = pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64())
    return seconds * SECOND + numbers(fraction)


def _each(column: Coded, convert: Callable[..., int], cause: str) -> np.ndarray:
    def checked(value: object) -> int:
        try:
            return convert(value)
        except ValueError:
            raise BadTime(column.first_row(value), cause) from None

    return column.expand(checked, np.int64)


def _clock_seconds(clock_and_half: tuple[str, str]) -> int:
    clock, half = clock_and_half
    time = datetime.strptime(clock + half, "%I:%M:%S%p" if half else "%H:%M:%S")
    return time.hour * 3600 + time.minute * 60 + time.second


def _zone_seconds(zone: str) -> int:
    if zone in _ZONES:
        return _ZONES[zone] * 3600
    if not (offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?", zone)):
        raise ValueError(zone)
    return int(offset[1] + "1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)


def _date_seconds(dates: Coded) -> np.ndarray:
    """Return the start of each row's day, by the format that reads them all."""
    readings, failures = [], []
    for form in _DATE_FORMATS:

        def start(date: str, form: str = form) -> int:
            return (datetime.strptime(date, form) - datetime(1970, 1, 1)).days * _DAY

        try:
            readings.append(_each(dates, start, "has no date like 2024-12-31, or not the others'"))
        except BadTime as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda failure: failure.row)
    _require(readings[0] == readings[-1], "may be day/month or month/day; write it as 2024-12-31")
    return readings[0]
