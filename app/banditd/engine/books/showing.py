"""A showing: one window in which a decision was put before someone, and all that has become of it.

These structs are stored as MessagePack lists, so a new field goes last and has a default. A set of slots is a bit mask.
"""

import msgspec

from banditd.engine.books.unit import Repeat
from banditd.engine.catalogue.budgets import Charge
from banditd.engine.joining.visibility import Doubts, is_seen

GRACE_MS = 60_000
"""A closed showing is kept this long, so that a reward is told that it is late."""
FINGERPRINT_LENGTH = 32


class Showing(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    deadline: int
    position: int
    """Of its decision in the log. Until that is known, it is minus the decision's number in its transaction."""
    arms: list[str]
    """The one in each slot."""
    combines: bool = False
    """It takes many rewards of a metric, and not only the first."""
    receipt: bytes = b""
    """Under a caller's own id: the request's fingerprint, and its answer."""
    unit: str = ""
    charges: tuple[Charge, ...] = ()
    doubts: Doubts | None = None
    needs_activation: bool = False
    """A reward does not confirm it."""
    slot_names: tuple[str, ...] = ()
    rewarded: dict[str, int] | None = None
    """The slots that have had each metric."""
    activations: tuple[int, ...] = ()
    is_voided: bool = False
    alias_of: str = ""
    """A caller's own id that was answered with a repeat has only this key, a deadline and a receipt."""
    repeat: Repeat = Repeat.NONE
    """Taken over from its unit's record when that is erased."""

    @property
    def seen(self) -> int:
        if not self.doubts:
            return (1 << len(self.arms)) - 1
        return sum(1 << slot for slot in range(len(self.arms)) if is_seen(self.doubts, slot))

    def drop_reasons(self) -> None:
        """The answer in its receipt may name what its unit liked."""
        if b'"because"' in self.receipt:
            reply = msgspec.json.decode(self.receipt[FINGERPRINT_LENGTH:])
            reply.pop("because", None)
            self.receipt = self.receipt[:FINGERPRINT_LENGTH] + msgspec.json.encode(reply)

    def is_rewarded(self, slot: int) -> bool:
        return any(slots >> slot & 1 for slots in (self.rewarded or {}).values())


class Recommendation(Showing, gc=False):
    """A showing of a bandit that keeps history. Either is read as the other, so other bandits store nothing more."""

    kinds: tuple[int, ...] = ()
    """Of its context."""
    liked: int = 0
    """The slots that have counted as a like."""


class Sheet(msgspec.Struct, array_like=True, gc=False):
    """Showings of one batch, filed together. It never changes: one that gets feedback gets a record of its own."""

    secrets: str
    rows: list[msgspec.Raw]


class Marks(msgspec.Struct, array_like=True, gc=False):
    """Where rewards combine: the slots and metrics for which one reward id has been used."""

    deadline: int
    """Of the showing, since a caller may use its id again once that has closed."""
    used: list[tuple[int, str]]
