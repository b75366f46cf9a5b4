"""The records, errors and durations that both stores share."""

import secrets
from typing import NamedTuple

from banditd.records.errors import Unavailable
from banditd.store.clock import LogClock

FORMAT = 3
LEASE_MS = 4000
# A lease or a heartbeat with more than this left was written before the clock stepped back, and counts as ended.
LONGEST_LEASE_MS = 2 * LEASE_MS
ACTIVE_MS = 2000
PATIENCE_SECONDS = 2.0
# A decider rewrites arm features that it still uses this often, and the store keeps them well past that.
FEATURES_REFRESH_SECONDS = 60
FEATURES_MARGIN_MS = 600_000
# A read returns no further entries once their bodies add up to this.
READ_BYTES = 4 << 20
ARM_SHARES = "arm-shares"  # The blob of the monitor's counts by arm.
TALLY = "tally"  # The blob of the sums behind the report.
LEDGER = "ledger"  # The blob of the sums behind the report by group.
RECOMMENDER = "recommender"  # The blob of what deciders know of tastes.
MODEL = "model"  # The blob of the serving model.
STATS = ("decisions", "rewards", "named", "clipped", "late", "unmatched")
"""The counts of a bandit's state that a transaction may add to."""
REFUSED = "refused"
"""One more such count. SQLite keeps it among the counters, with the generation as its period."""


class Stale(Exception):
    """The bandit was changed or deleted since the caller read it. Nothing was written."""


class Fenced(Exception):
    """The lease has passed to another learner, or its bandit is gone. Nothing was written."""


class Full(Unavailable):
    code = "store_full"


class Moving(Unavailable):
    """The bandit is on its way to another node, which usually takes milliseconds.

    A commit that raises this wrote nothing. A call that writes in pieces may have written the first ones.
    """


def new_origin() -> str:
    return secrets.token_hex(6)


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
    named: int
    """Those of them that had named metrics."""
    clipped: int
    late: int
    """Rewards refused because their window had closed."""
    unmatched: int
    """Rewards for a unit that had no open decision."""
    last_late: int
    """When the latest late one came."""
    commits: int
    """The number of its latest transaction."""
    due: int
    """When the first of its timed records expires, or 0."""
    edited: int
    """The position of the latest edit of its arms. 0 while its configuration holds them."""
    refused: int
    """Requests for a decision that got an error."""
    status: bytes
    """What the learner last published, or empty."""
    origin: str
    """Random, and new for each generation. Exports carry it, so that an import knows the bandit's own outcomes."""
    clock: LogClock

    @property
    def now(self) -> int:
        return self.clock.time


class EventWrite(NamedTuple):
    kind: str
    body: bytes
    key: bytes = b""
    """If given, a generation logs only the first event that has it."""
    former_key: bytes = b""
    """What an earlier release would have used as `key`. It is looked for, and never stored."""
    unit: str = ""


class Lease(NamedTuple):
    name: str
    token: str
