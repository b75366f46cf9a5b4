"""What the engine's rules read from a store, and what they ask of it. A store knows these, and none of the rules."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

# A record's key begins with its shelf, which says how long the store keeps it.
BRIEF: Final = "b"
"""Until it expires, or the bandit is reset."""
LASTING: Final = "l"
"""As `BRIEF`, and then for the bandit's `keep_ms` more."""
TIMED: Final = "t"
"""Until it is deleted. Once it expires, the store lists it as due."""
SHELVES: Final = BRIEF, LASTING, TIMED

ABSENT: Final = 0
"""The version of a record that does not exist."""
END_OF_TIME: Final = (1 << 47) - 1


class Record(NamedTuple):
    value: bytes
    version: int
    """The number of the transaction that put it."""
    base: int
    """The log's position before that transaction, from which the value may count its appends."""


class Snapshot(NamedTuple):
    revision: int
    """0 if there is no such bandit."""
    time: int
    records: dict[str, Record]
    """Those asked for that exist. One that has expired may still be among them."""


class Append(NamedTuple):
    kind: str
    link: int
    """If negative, it names the entry so many before this one."""
    body: bytes
    unit: str = ""
    """The digest under which the entry can be found, and erased."""


class Put(NamedTuple):
    key: str
    value: bytes
    """Empty to delete the record."""
    expires: int = 0


class Amount(NamedTuple):
    """Of a counter, which holds one period's sum. A later period starts it afresh, and an earlier one is over."""

    counter: str
    period: int
    amount: float


class Count(NamedTuple):
    counter: str
    period: int
    amount: float
    version: int
    """The number of the transaction that last moved it."""


@dataclass(slots=True)
class Transaction:
    """Applied whole if every guard holds, and otherwise not at all. The first five fields are the guards."""

    revision: int
    earliest: int = 0
    latest: int = END_OF_TIME
    """Both bound the log's time."""
    versions: dict[str, int] = field(default_factory=dict)
    ceilings: list[Amount] = field(default_factory=list)
    """Each counter is at most this, and has not begun a later period."""
    appends: list[Append] = field(default_factory=list)
    puts: list[Put] = field(default_factory=list)
    increments: list[Amount] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)
    """What to add to the counts of the bandit's state."""
    features: dict[str, bytes] = field(default_factory=dict)
    """Arms' features, by digest."""
    frees_room: bool = False
    """So it is applied even in a full store."""

    @property
    def writes(self) -> bool:
        return bool(self.appends or self.puts or self.increments or self.stats)


class Result(NamedTuple):
    is_applied: bool
    revision: int
    time: int
    changed: list[str]
    """The keys of the records whose guards failed."""
    counts: list[Count]
    """The counters that it moved, or else those that are above their ceilings."""
