"""The books of a `Bandit`. Its records are live objects, so a change is made at once and nothing is committed."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from banditd.engine.books import ids
from banditd.engine.books.books import Books, encode_record
from banditd.engine.books.history import past_of
from banditd.engine.books.showing import Marks, Showing
from banditd.engine.books.unit import UnitRecord
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.deciding.slate import Plan, Slate
from banditd.in_process.decision import LocalDecision
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.transaction import END_OF_TIME, Count

MOST_DECISIONS, MOST_UNITS = 100_000, 1_000_000
"""Of decisions, it holds only those that have a unit. The caller holds the others."""


class MemoryBooks(Books):
    def __init__(self, first_position: int) -> None:
        self.counts: dict[str, Count] = {}
        self.decisions: OrderedDict[str, LocalDecision] = OrderedDict()
        """By key."""
        self.latest: LocalDecision
        self.rewards: list[tuple[Showing, events.Reward]] = []
        """Those accepted during this call."""
        self._units: OrderedDict[str, UnitRecord] = OrderedDict()
        self.position, self._turns = first_position - 1, 0
        """Of the latest decision."""

    @contextmanager
    def opened(self, config: BanditConfig, catalogue: Catalogue, now: int, rows: int = 0) -> Iterator[None]:
        vars(self).pop("spending", None)
        super().__init__("", config, catalogue, {}, now, now, rows)
        self.deadline, self.rewards = END_OF_TIME, []
        try:
            yield
        finally:
            for counter, period, amount in self.increments:
                _, latest, spent, _ = self.counts.get(counter) or (counter, period, 0.0, 0)
                if period >= latest:
                    self.counts[counter] = Count(counter, period, amount + spent * (period == latest), 0)
                    self.budgets.update([self.counts[counter]])

    def copies(self, digests: Iterable[str]) -> dict[str, bytes]:
        """Of these units' records, for `restore`."""
        keys = [ids.unit_key(digest) for digest in digests if digest]
        return {key: encode_record(self._units.get(key) or UnitRecord()) for key in keys}

    def restore(self, copies: dict[str, bytes]) -> None:
        for key, data in copies.items():
            self.keep(key, msgspec.msgpack.decode(data, type=UnitRecord))

    def histories(self) -> bytes:
        """For `take_histories`. Showings, assignments and counts are left out."""
        return encode_record(
            {
                key: replace(unit, assignments=[], showings=[], reward_ids={}, counts={}, seen=dict(past_of(unit).seen))
                for key, unit in self._units.items()
                if unit.active
            }
        )

    def take_histories(self, data: bytes) -> None:
        self._units.update(msgspec.msgpack.decode(data, type=dict[str, UnitRecord]))

    def decision_at(self, position: int) -> LocalDecision:
        return self.decisions[ids.showing_key(str(position), self.name)]

    def next_turn(self) -> int:
        self._turns += 1
        return self._turns

    def need(self, keys: list[str]) -> None:
        """All are at hand."""

    def showing(self, key: str) -> Showing | None:
        return decision._showing if (decision := self.decisions.get(key)) else None

    def unit(self, digest: str) -> UnitRecord:
        if (unit := self._units.get(ids.unit_key(digest))) is None:
            return UnitRecord()
        unit.age(self.now)
        return unit

    def keep(self, key: str, value: Showing | UnitRecord | Marks) -> None:
        if isinstance(value, UnitRecord):
            self._units[key] = value
            self._units.move_to_end(key)
            if len(self._units) > MOST_UNITS:
                self._units.popitem(last=False)

    def new_id(self, *, is_filed: bool) -> str:
        self.position += 1
        return str(self.position)

    def log_decision(self, decision: events.Decision, unit: str) -> int:
        return self.position

    def log_feedback(self, showing: Showing, kind: str, event: events.Reward | events.Activation | None) -> None:
        if isinstance(event, events.Reward):
            self.rewards.append((showing, event))

    def open(self, key: str, showing: Showing, planned: Plan, slate: Slate, *, is_filed: bool) -> None:
        first = slate.slots[0]
        self.latest = LocalDecision(planned.offer.sent[first.arm], first.propensity, planned, slate, key, showing)
        if showing.unit:
            self.decisions[key] = self.latest
            if len(self.decisions) > MOST_DECISIONS:
                oldest = self.decisions.popitem(last=False)[1]
                self.unit(oldest._showing.unit).close(oldest._key)
