"""What the service needs of a store, by job.

Every method is atomic and thread-safe, and may raise `Unavailable`. One that takes a lease raises `Fenced` if the
lease is no longer the bandit's.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from banditd.records.errors import Unavailable
from banditd.records.events import Entry
from banditd.records.transaction import Count, Result, Snapshot, Transaction
from banditd.store.base import BanditState, EventWrite, Lease


class Bandits(Protocol):
    """Which bandits exist, with their configurations and counts."""

    def names(self, *, active_only: bool = False) -> list[str]:
        """It may name some that are gone. The active ones include every bandit written to in the last `ACTIVE_MS`."""

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        """Of those that exist."""

    def reachable_states(self, names: Sequence[str]) -> tuple[dict[str, BanditState], dict[str, Unavailable]]:
        """Like `states`, but a bandit on a failed node of a cluster is given with its error. It may still exist."""

    def configure(
        self, name: str, config: bytes, *, revision: int, reset: bool, replaces_arms: bool = False, keep_ms: int = 0
    ) -> int:
        """Log a configuration and return its position. `Stale` unless `revision` is the bandit's (0: there is none).

        A reset starts a generation. It drops stats, lease, status, blobs, event keys, and all but the timed records.
        Edited arms stay, unless the configuration `replaces_arms`. `keep_ms` holds for every lasting record.
        """

    def delete(self, name: str) -> bool: ...

    def fullness(self, name: str) -> str | None:
        """What to do, if the store has no room for the bandit's decisions."""


class Log(Protocol):
    """Each bandit's entries, in order."""

    def append(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        """Each one's position, or 0 for a duplicate. `Stale` in another generation."""

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        """Fewer than `limit` if they reach `READ_BYTES`."""

    def fetch(self, name: str, positions: Sequence[int]) -> list[Entry | None]:
        """The first of these, until they reach `READ_BYTES`. None stands for one that is not in the log."""

    def of_unit(self, name: str, unit: str, limit: int) -> list[Entry]:
        """The latest entries under a unit's digest, newest first. Fewer than `limit` if they reach `READ_BYTES`."""

    def rewrite(self, name: str, unit: str, bodies: Mapping[int, bytes]) -> None:
        """Give the entries at these positions new bodies, after which they are no longer the unit's."""

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]: ...

    def tick(self, lease: Lease) -> int:
        """Log a tick, even in a full store, and return its position."""

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        """Drop the entries before a position, and the arm features last written before a time."""


class Records(Protocol):
    """Each bandit's records and counters, which change together with its log."""

    has_replicas: bool
    """What was read may then not have reached them. A commit, even of nothing, waits until it has."""

    def read(self, name: str, keys: Sequence[str]) -> Snapshot: ...

    def commit(self, name: str, transaction: Transaction) -> Result: ...

    def sync(self) -> None:
        """Wait until the commits so far are as safe as the store can make them."""

    def due(self, name: str, limit: int) -> list[str]:
        """The keys of timed records that have expired."""

    def counts(self, name: str, after: int) -> list[Count]:
        """The counters that have moved since the transaction of this number."""


class Arms(Protocol):
    """A bandit's arms once they have been edited one by one."""

    def edit(self, state: BanditState, event: bytes, bodies: Mapping[str, bytes | None]) -> int:
        """Log the event, set or remove these, and return the event's position.

        `Stale` if the arms or the configuration changed since `state`.
        """

    def bodies(self, name: str) -> list[bytes]:
        """Not atomic: an arm that is edited meanwhile may be missing, or come twice."""


class Blobs(Protocol):
    """Named bytes that last for one generation of a bandit. Each owner keeps to a prefix of its own."""

    def get(self, name: str, key: str) -> bytes | None: ...

    def keys(self, name: str, prefix: str) -> list[str]: ...

    def put(self, lease: Lease, key: str, data: bytes) -> None: ...

    def drop(self, lease: Lease, keys: Sequence[str]) -> None: ...


class Leases(Protocol):
    """Which learner may write for each bandit."""

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        """Mark the learner alive for `LEASE_MS`, and list all that are."""

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        """None while another learner's lease runs."""

    def renew(self, lease: Lease, *, release: bool = False) -> None: ...

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        """`position` is how far the learner has read. The model becomes the blob `MODEL`."""


class Store(Protocol):
    kind: str
    bandits: Bandits
    log: Log
    records: Records
    arms: Arms
    blobs: Blobs
    leases: Leases

    def cautions(self) -> list[str]:
        """What in the store's own set-up could lose data."""

    def close(self) -> None: ...
