"""A log's outcomes in the order that they settled, each with a cursor from which a reader can go on."""

import zlib
from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from banditd.engine.joining.join import Join, Settled, deadline_of
from banditd.engine.joining.joined import Ready
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid, quoted
from banditd.records.events import Entry
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics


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
class Row:
    cursor: Cursor
    ready: Ready
    objective: Metrics
    """The bandit's when it settled. A later one must not change what has been exported."""
    final_at: int
    """Until then it may get another metric."""


class Feed:
    def __init__(self, start: int, former: tuple[int, Metrics] | None = None) -> None:
        """It joins the log from position `start`. `former` is as in `migrations.FORMER_OBJECTIVE`."""
        self.position, self.time = start - 1, 0
        self.passed = Cursor()
        """Outcomes up to this one have been taken, or are not wanted."""
        self.expects_metrics = False
        """Whether an outcome that a reward has settled may still get another metric."""
        self.former = former
        self._objective = former[1] if former and start <= former[0] else None
        self._join = Join(takes_additions=True)
        self._opened: OrderedDict[int, tuple[int, int]] = OrderedDict()  # By position: slots and deadline.
        self._waiting: deque[Row] = deque()
        self._amendable: dict[int, Row] = {}

    def read(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            while self.close_next(entry.time):
                pass
            if entry.kind in Join.KINDS:
                slots, oldest = len(self._join), self._oldest() if entry.kind == events.REWARD else 0
                for settled in self._join.take(entry):
                    self._settle(settled, Cursor(entry.time, entry.position, settled.key, oldest))
                if entry.kind == events.DECISION:
                    self._opened[entry.position] = len(self._join) - slots, deadline_of(entry)
                    self._objective = self._objective or _objective_of(entry)
            elif entry.kind == events.CONFIGURED:
                config = BanditConfig.from_json(entry.body)
                self._join.await_metrics(config.rule.awaited)
                if not self.former or entry.position > self.former[0]:
                    self._objective = config.objective
            self.position, self.time = entry.position, entry.time

    def close_next(self, now: int) -> bool:
        if (deadline := self._join.next_deadline) is None or deadline >= now:
            return False
        oldest, settled = self._oldest(), self._join.close_next(now)
        assert settled
        self._settle(settled, Cursor(deadline + 1, 0, settled.key, oldest))
        return True

    def _oldest(self) -> int:
        # `Join.oldest` walks over every slot that has left its dict, which is too slow for each outcome.
        while self._opened:
            position, (slots, _) = next(iter(self._opened.items()))
            if self._join.is_open(position, slots):
                return position
            del self._opened[position]
        return self.position + 1

    def _settle(self, settled: Settled, cursor: Cursor) -> None:
        if settled.is_addition and (row := self._amendable.get(settled.key)):
            position, slot, reward, metrics = row.ready
            earlier = {PLAIN: reward} if metrics is None else metrics
            row.ready = position, slot, reward, (settled.metrics or {}) | earlier
        elif settled.reward is not None and cursor[:3] > self.passed[:3]:
            ready = settled.position, settled.slot, settled.reward, settled.metrics
            final_at = self._opened[settled.position][1] if cursor.position else 0
            self._waiting.append(Row(cursor, ready, self._objective or PLAIN_OBJECTIVE, final_at))
            if final_at:
                self._amendable[settled.key] = self._waiting[-1]

    def take(self, most: int, now: float) -> list[Row]:
        """The next outcomes, as far as they are final at `now`."""
        taken: list[Row] = []
        while self._waiting and len(taken) < most and (not self.expects_metrics or self._waiting[0].final_at < now):
            row = self._waiting.popleft()
            self._amendable.pop(row.cursor.key, None)
            if row.cursor[:3] > self.passed[:3]:
                self.passed = row.cursor
                taken.append(row)
        return taken


def _objective_of(decision: Entry) -> Metrics | None:
    try:
        return events.decode_decision(decision.body).objective or PLAIN_OBJECTIVE
    except ValueError:  # The join reports it.
        return None
