"""What the service needs of a store. Every method is atomic, thread-safe, and may raise `Unavailable`."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from banditd.records.errors import Unavailable
from banditd.records.events import REWARD, Entry

FORMAT = 1
LEASE_MS = 4000
ACTIVE_MS = 2000
# A decision stays in the index this long after its deadline, so that a late reward is told why it failed.
INDEX_GRACE_MS = 60_000
PATIENCE_SECONDS = 2.0
# A decider rewrites arm features that it still uses this often, and the store keeps them well past that.
FEATURES_REFRESH_SECONDS = 60
FEATURES_MARGIN_MS = 600_000
MODEL = "model"
# The receipt of an open decision that was written without one.
NO_RECEIPT = b"-"


class Stale(Exception):
    """The bandit was changed or deleted since the caller read it. Nothing was written."""


class Fenced(Exception):
    """The lease has passed to another learner, or its bandit is gone. Nothing was written."""


class Full(Unavailable):
    code = "store_full"


def backlog_full(limit: int) -> Full:
    return Full(f"The learner is {limit} events behind, which is max_backlog. Retry when it has caught up.")


class BanditState(NamedTuple):
    name: str
    generation: int
    """The position of the entry that created or last reset the bandit."""
    revision: int
    """The position of its latest configuration."""
    config: bytes
    first: int
    """The oldest position still in the log."""
    position: int
    decisions: int
    rewards: int
    clipped: int
    late: int
    """Rewards refused because their window had closed."""
    last_late: int
    """When the latest of them came."""
    status: bytes
    """What the learner last published, or empty."""
    now: int
    """The store's clock, in Unix milliseconds."""


class DecisionWrite(NamedTuple):
    id: str
    body: bytes
    receipt: bytes
    """Handed back to a later write under the same id. Empty for an id that cannot repeat."""
    several_slots: bool = False


class DecisionRules(NamedTuple):
    revision: int
    window_ms: int
    many_rewards: bool


class FeedbackWrite(NamedTuple):
    """A reward, an activation or a void."""

    decision_id: str
    reward_id: str | None
    """Where a decision takes many rewards, this tells duplicates apart, and None is never one."""
    body: bytes
    clipped: bool = False
    overdue: bool = False
    """Its id shows that it is late, should the store have forgotten the decision."""
    kind: str = REWARD
    part: str = ""
    """What of the decision it is about. Each part has duplicates of its own, and a slate has no empty part."""


class EventWrite(NamedTuple):
    kind: str
    body: bytes
    key: bytes = b""
    """If given, a generation logs only the first event that has it."""


class Verdict(IntEnum):
    ACCEPTED = 0
    DUPLICATE = 1
    UNKNOWN = 2
    CLOSED = 3
    VOIDED = 4
    NEEDS_SLOT = 5


class Lease(NamedTuple):
    name: str
    token: str


class Store(Protocol):
    kind: str

    def cautions(self) -> list[str]:
        """What in the store's own set-up could lose data."""

    def names(self, *, active_only: bool = False) -> list[str]:
        """It may name some that are gone. The active ones include every bandit written to in the last `ACTIVE_MS`."""

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        """Of those that exist."""

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        """Log a configuration, if `revision` is still the bandit's (0: it does not exist); else `Stale`.

        A reset starts a generation: counters, lease, status, blobs, event keys and open decisions are dropped.
        """

    def delete(self, name: str) -> bool: ...

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        """None for each decision logged, and the first receipt for an id that is still open. May be `Stale`."""

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        """The logged body of each that is open. It may also have some that have just closed."""

    def log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        """`Stale` if there is no such bandit. Acknowledge none before a `sync`."""

    def sync(self) -> None:
        """Wait until the writes so far are as safe as the store can make them."""

    def log_events(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        """Each one's position, or 0 for a duplicate. `Stale` in another generation."""

    def read(self, name: str, after: int, limit: int) -> list[Entry]: ...

    def fetch(self, name: str, positions: Sequence[int]) -> dict[int, Entry]: ...

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]: ...

    def blob(self, name: str, key: str) -> bytes | None: ...

    def blob_keys(self, name: str) -> list[str]: ...

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        """Mark the learner alive for `LEASE_MS`, and list all that are."""

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        """None while another learner's lease runs. Each method below raises `Fenced` for an old lease."""

    def renew(self, lease: Lease, *, release: bool = False) -> None: ...

    def tick(self, lease: Lease) -> int:
        """Log a tick, even in a full store, and return its position."""

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        """`position` is how far the learner has read. The model becomes the blob `MODEL`."""

    def put_blob(self, lease: Lease, key: str, data: bytes) -> None: ...

    def drop_blobs(self, lease: Lease, keys: Sequence[str]) -> None: ...

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        """Drop the entries before a position, and the arm features last written before a time."""

    def close(self) -> None: ...
