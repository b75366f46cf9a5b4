"""A reader's view of one bandit's log."""

from collections import OrderedDict
from collections.abc import Iterator

from banditd.records import events
from banditd.records.errors import Damaged
from banditd.records.events import Entry
from banditd.store.protocols import Store

_READ = 512
_CACHE_BYTES = 16 << 20


class Rewound(Exception):
    """The store has lost entries that were already read, as after a failover. Start over from what it has."""


class LogReader:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._recent: OrderedDict[int, Entry] = OrderedDict()  # Decisions, which a reward often soon follows.
        self._recent_bytes = 0

    def after(self, position: int, time: int) -> list[Entry]:
        """The next entries. `time` is that of the entry at `position`, or 0 if none has been read."""
        entries = self.read(max(position - 1, 0), _READ)
        if len(entries) == 1 and entries[0].position == position:  # It may be so large that it came alone.
            entries += self.read(position, _READ)
        if entries and entries[0].position == position and time not in (entries.pop(0).time, 0):
            raise Rewound
        if entries and entries[0].position != position + 1:
            raise Damaged(f"The log of {self._name} has a gap after position {position}.")
        return entries

    def read(self, after: int, limit: int) -> list[Entry]:
        entries = self._store.log.read(self._name, after, limit)
        while self._recent_bytes > _CACHE_BYTES:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1].body)
        for entry in entries:
            if entry.kind == events.DECISION and entry.position not in self._recent:
                self._recent[entry.position] = entry
                self._recent_bytes += len(entry.body)
        return entries

    def time_of(self, position: int) -> int:
        """0 where the log has no such entry."""
        (entry,) = self._store.log.fetch(self._name, [position])
        return entry.time if entry else 0

    def entries(self, positions: list[int]) -> Iterator[Entry | None]:
        fetched: dict[int, Entry | None] = {}
        for at, position in enumerate(positions):
            if entry := self._recent.pop(position, None):
                self._recent_bytes -= len(entry.body)
            elif position not in fetched:
                missing = [each for each in positions[at:] if each not in self._recent]
                fetched = dict(zip(missing, self._store.log.fetch(self._name, missing), strict=False))
            yield entry or fetched[position]

    def arm_features(self, digests: list[str]) -> dict[str, bytes]:
        return self._store.log.arm_features(self._name, digests)
