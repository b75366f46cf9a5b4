"""A log's outcomes in the order that they settled, each with a cursor from which a reader can go on."""

import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from banditd.engine.joining.join import Join, Settled
from banditd.engine.joining.joined import Ready
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid, quoted
from banditd.records.events import Entry
from banditd.records.objective import PLAIN


class Cursor(NamedTuple):
    """Cursors sort in the order of their outcomes."""

    time: int = 0
    """When the outcome settled."""
    position: int = 0
    """Of the entry that settled it, or 0 where its window closed."""
    key: int = 0
    """Its slot's, in the join."""
    oldest: int = 0
    """The oldest decision that was open then. Joining the log from there finds every later outcome."""

    def text(self, origin: str) -> str:
        return _checked(f"{origin}-{self.time:x}-{self.position:x}-{self.key:x}-{self.oldest:x}")

    @classmethod
    def parsed(cls, text: str) -> tuple[str, "Cursor"]:
        body = text.rpartition("-")[0]
        with suppress(ValueError):
            origin, *parts = body.split("-")
            time, position, key, oldest = (int(part, 16) for part in parts)
            if _checked(body) == text:
                return origin, cls(time, position, key, oldest)
        raise Invalid(f'{quoted(text)} is not a cursor. Send the "cursor" of the last row that you have.')


def _checked(text: str) -> str:
    """With a checksum, since a cursor that was cut or mistyped would pass over outcomes in silence."""
    return f"{text}-{zlib.crc32(text.encode()) & 0xFFFF:04x}"


@dataclass(slots=True)
class _Waiting:
    cursor: Cursor
    ready: Ready
    final_at: int


class Feed:
    def __init__(self, start: int) -> None:
        """It joins the log from position `start`."""
        self.position, self.time = start - 1, 0
        self.passed = Cursor()
        """Outcomes up to this one have been taken, or are not wanted."""
        self.addition_ms = 0
        """For how long an outcome that a reward has settled may still get another metric."""
        self._join, self._opened = Join(takes_additions=True), deque[tuple[int, int]]()
        self._waiting: deque[_Waiting] = deque()
        self._amendable: dict[int, _Waiting] = {}

    def read(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            while self.close_next(entry.time):
                pass
            if entry.kind in Join.KINDS:
                slots, oldest = len(self._join), self._oldest() if entry.kind == events.REWARD else 0
                for settled in self._join.take(entry):
                    self._settle(settled, Cursor(entry.time, entry.position, settled.key, oldest), self.addition_ms)
                if entry.kind == events.DECISION:
                    self._opened.append((entry.position, len(self._join) - slots))
            elif entry.kind == events.CONFIGURED:
                self._join.await_metrics(BanditConfig.from_json(entry.body).rule.awaited)
            self.position, self.time = entry.position, entry.time

    def close_next(self, now: int) -> bool:
        if (deadline := self._join.next_deadline) is None or deadline >= now:
            return False
        oldest, settled = self._oldest(), self._join.close_next(now)
        assert settled
        self._settle(settled, Cursor(deadline + 1, 0, settled.key, oldest), 0)
        return True

    def _oldest(self) -> int:
        # `Join.oldest` walks over every slot that has left its dict, which is too slow for each outcome.
        while self._opened and not self._join.is_open(*self._opened[0]):
            self._opened.popleft()
        return self._opened[0][0] if self._opened else self.position + 1

    def _settle(self, settled: Settled, cursor: Cursor, addition_ms: int) -> None:
        if settled.is_addition and (waiting := self._amendable.get(settled.key)):
            position, slot, reward, metrics = waiting.ready
            earlier = {PLAIN: reward} if metrics is None else metrics
            waiting.ready = position, slot, reward, (settled.metrics or {}) | earlier
        elif settled.reward is not None and cursor[:3] > self.passed[:3]:
            ready = settled.position, settled.slot, settled.reward, settled.metrics
            self._waiting.append(_Waiting(cursor, ready, addition_ms and cursor.time + addition_ms))
            if addition_ms:
                self._amendable[settled.key] = self._waiting[-1]

    def take(self, most: int, now: float) -> list[tuple[Cursor, Ready]]:
        """The next outcomes, as far as they are final at `now`."""
        taken: list[tuple[Cursor, Ready]] = []
        while self._waiting and len(taken) < most and self._waiting[0].final_at < now:
            waiting = self._waiting.popleft()
            self._amendable.pop(waiting.cursor.key, None)
            if waiting.cursor[:3] > self.passed[:3]:
                self.passed = waiting.cursor
                taken.append((waiting.cursor, waiting.ready))
        return taken
