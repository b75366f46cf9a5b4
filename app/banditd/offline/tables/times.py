"""A column of times, in the forms that databases, shops and spreadsheets write."""

import re
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import Batch, folded
from banditd.offline.tables.values import first_true, is_text, texts

_USUAL_NAME = re.compile(
    r"(event |created |order |decision )?(time ?stamp|date ?time|time|date)( utc)?"
    r"|ts|day|dt|(created|occurred|sent) ?at"
)
_DAY = 86_400
_PARTS = (
    r"(?i)^(?P<day>.+?)"
    r"(?:(?:T|,? +(?:at )?)(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?[\s\pZ]*(?P<half>[ap]m)? ?(?P<zone>.*))?$"
)
_UNIX = r"^(\d{9,10}|\d{12,13}|\d{15,16}|\d{18,19})([.,]\d*)?$|^\d(\.\d{8,})[eE]\+?\d\d?$"
_OFFSET = re.compile(r"(?:Z|UTC|GMT)?(?:([+-])([01]?\d):?([0-5]\d)?)?(?: UTC)?", re.IGNORECASE)
_EITHER_ORDER = re.compile(r"(\d\d?)[/-](\d\d?)[/-](?:\d\d|\d{4})")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_NAMED_FORMS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_FORMS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
_NOT_A_TIME = "is not a time such as 2027-01-31, 2027-01-31T09:00:00Z, 31/01/2027 09:00 or a Unix time."


class Written(NamedTuple):
    seconds: np.ndarray  # uint32 [n]: since 1970, as if a time with no zone were in UTC; 0 for an empty cell
    lacks_zone: np.ndarray  # bool [n]


def usual_time_columns(batch: Batch) -> list[str]:
    return [name for name in batch.cells.column_names if _USUAL_NAME.fullmatch(folded(name))]


class TimeColumn:
    def __init__(self, name: str, batches: Callable[[], Generator[Batch, None, None]], order: str | None) -> None:
        """`order` is "dmy" or "mdy". Without it, `batches` is searched for a date that shows which."""
        self._name, self._batches, self._order = name, batches, order

    def parsed(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `Written` has them, but of any year; and whether each cell has a time."""
        cells = batch.cells[self._name]
        if pa.types.is_timestamp(cells.type):
            seconds, lacks_zone = _from_timestamps(cells)
        else:
            cells = texts(batch, self._name) if is_text(batch, self._name) else _numerals(cells)
            seconds, lacks_zone = _from_iso(cells) or self._from_any_form(batch, cells)
        return seconds, lacks_zone, cells.is_valid().to_numpy()

    def read(self, batch: Batch) -> Written:
        """Times at which something happened."""
        seconds, lacks_zone, is_given = self.parsed(batch)
        for wrong, problem in (
            (seconds < 0, "is before 1970. Correct or empty the cell."),
            (seconds > time.time() + 2 * _DAY, "is in the future. Correct the cell, or name another --time."),
        ):
            if (wrong & is_given).any():
                raise batch.fault(int((wrong & is_given).argmax()), self._name, problem)
        return Written(np.where(is_given, seconds, 0).astype(np.uint32), lacks_zone & is_given)

    def _from_any_form(self, batch: Batch, cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        is_unix = pc.match_substring_regex(cells, _UNIX).fill_null(False)
        unix = pc.replace_substring(pc.if_else(is_unix, cells, "0"), ",", ".").cast(pa.float64()).to_numpy()
        # Its size tells seconds from milliseconds, microseconds and nanoseconds.
        seconds = (unix // 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], unix, "right")).clip(0, 1e11).astype(np.int64)
        rest = pc.if_else(is_unix, None, cells)
        parts = pc.extract_regex(rest, _PARTS).combine_chunks()
        if (row := first_true(pc.and_(rest.is_valid(), parts.is_null()))) is not None:
            raise batch.fault(row, self._name, _NOT_A_TIME)
        day, clock, half, zone = parts.flatten()
        if self._order is None:
            self._settle_order(batch, day)
        order = self._order or "dmy"
        seconds += self._each(batch, day, lambda text: _day(text, order), self._day_problem())
        seconds += self._each(batch, pc.binary_join_element_wise(clock, half, pa.scalar(" ", half.type)), _clock)
        zone_problem = "ends in an unknown zone. Write an offset such as +01:00, or leave it out and pass --timezone."
        seconds -= self._each(batch, zone, _offset, zone_problem)
        return seconds, pc.equal(zone, "").fill_null(False).to_numpy(zero_copy_only=False)

    def _each(
        self, batch: Batch, parts: pa.Array, read: Callable[[str], int | None], problem: str = _NOT_A_TIME
    ) -> np.ndarray:
        """Days, clocks and zones recur, so each is read once."""
        coded = parts.dictionary_encode()
        values = [read(text) for text in coded.dictionary.to_pylist()]
        if None in values:
            raise batch.fault(pc.index(coded.indices, values.index(None)).as_py(), self._name, problem)
        return np.asarray(pa.array(values, pa.int64()).take(coded.indices).fill_null(0))

    def _day_problem(self) -> str:
        first = {"dmy": "day", "mdy": "month"}.get(self._order or "")
        return f"{_NOT_A_TIME} This file's dates are read with the {first} first." if first else _NOT_A_TIME

    def _settle_order(self, batch: Batch, days: pa.Array) -> None:
        doubtful = first_true(pc.match_substring_regex(days, f"^{_EITHER_ORDER.pattern}$"))
        if doubtful is None:
            return
        with closing(self._batches()) as batches:
            for each in batches:
                dates = pc.replace_substring_regex(texts(each, self._name), "[ ,T].*", "")
                for text in pc.unique(dates).drop_null().to_pylist():
                    if (found := _EITHER_ORDER.fullmatch(text)) and max(int(found[1]), int(found[2])) > 12:
                        self._order = "dmy" if int(found[1]) > 12 else "mdy"
                        return
        raise batch.fault(doubtful, self._name, "could have its day or its month first. Pass --dates dmy or mdy.")


def in_utc(written: Written, zone: tzinfo) -> np.ndarray:
    """uint32 [n]. A time that a change of the clocks skips or repeats is taken at its earliest."""
    # Clocks change on a quarter of an hour.
    quarters = pa.array(written.seconds // 900).dictionary_encode()
    starts = (datetime.fromtimestamp(900 * quarter, UTC) for quarter in quarters.dictionary.to_pylist())
    offsets = np.array([start.timestamp() - start.replace(tzinfo=zone).timestamp() for start in starts], np.int64)
    shifted = written.seconds - offsets[quarters.indices.to_numpy()] * written.lacks_zone
    return np.asarray(shifted.clip(0), np.uint32)


def _numerals(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(numbers.type):
        numbers = pc.if_else(pc.is_nan(numbers), None, pc.floor(numbers))
    return numbers.cast(pa.int64(), safe=False).cast(pa.large_string())


def _from_timestamps(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[cells.type.unit]
    return cells.cast(pa.int64()).fill_null(0).to_numpy() // ticks, np.full(len(cells), cells.type.tz is None)


def _from_iso(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray] | None:
    """A short cut, many times faster, for the times that programs write."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a few cells go first.
            cells[:8].cast(kind)
            return _from_timestamps(cells.cast(kind))
    return None


@lru_cache(1 << 14)
def _day(text: str, order: str) -> int | None:
    words = " ".join(re.split(r"[-/., ]+", _WEEKDAY.sub("", text).rstrip(".")))
    if re.fullmatch(r"\d{8}(\.0)?|\d{14}", text):
        words, forms = text.removesuffix(".0").ljust(14, "0"), ["%Y%m%d%H%M%S"]
    else:
        # With dots, as in 31.01.2027, the day comes first everywhere.
        forms = ["%Y %m %d", *_FORMS["dmy" if "." in text else order], *_NAMED_FORMS]
    for form in forms:
        with suppress(ValueError):
            return int(datetime.strptime(words, form).replace(tzinfo=UTC).timestamp())
    return None


@lru_cache(1 << 18)
def _clock(text: str) -> int | None:
    clock, _, half = text.lower().partition(" ")
    hour, minute, second = (*map(int, clock.split(":")), 0)[:3] if clock else (0, 0, 0)
    if hour > (12 if half else 23) or minute > 59 or second > 60:
        return None
    return 3600 * (hour % 12 + 12 * (half == "pm") if half else hour) + 60 * minute + second


def _offset(text: str) -> int | None:
    if not (found := _OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes = found.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes))
