"""Days and months in a time zone, with its changes of clock."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

_EPOCH = date(1970, 1, 1)
# Every zone's day begins at a whole quarter of an hour.
_QUARTER_MS = 900_000


class Span(NamedTuple):
    number: int
    """Of its first day, counted from 1970."""
    start: int
    end: int
    """Both are Unix milliseconds."""


def day_and_month(now: int, zone: str) -> tuple[Span, Span]:
    return _spans(now // _QUARTER_MS, zone)


@lru_cache(256)
def _spans(quarter: int, name: str) -> tuple[Span, Span]:
    zone = ZoneInfo(name)

    def span(first: date, after: date) -> Span:
        start, end = (int(datetime.combine(day, time(), zone).timestamp()) * 1000 for day in (first, after))
        return Span((first - _EPOCH).days, start, end)

    today = datetime.fromtimestamp(quarter * _QUARTER_MS / 1000, zone).date()
    first = today.replace(day=1)
    return span(today, today + timedelta(1)), span(first, (first + timedelta(31)).replace(day=1))
