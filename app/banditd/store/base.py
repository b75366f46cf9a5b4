"""The records, errors and durations that both stores share."""

import secrets
from enum import IntEnum
from typing import NamedTuple

from banditd.records.errors import Unavailable
from banditd.records.events import REWARD
from banditd.store.clock import LogClock

FORMAT = 2
LEASE_MS = 4000
# A lease or a heartbeat with more than this left was written before the clock stepped back, and counts as ended.
LONGEST_LEASE_MS = 2 * LEASE_MS
ACTIVE_MS = 2000
# A decision stays in the index this long after its deadline, so that a late reward is told why it failed.
INDEX_GRACE_MS = 60_000
PATIENCE_SECONDS = 2.0
# A decider rewrites arm features that it still uses this often, and the store keeps them well past that.
FEATURES_REFRESH_SECONDS = 60
FEATURES_MARGIN_MS = 600_000
# A read returns no further entries once their bodies add up to this.
READ_BYTES = 4 << 20
ARM_SHARES = "arm-shares"  # The blob of the monitor's counts by arm.
TALLY = "tally"  # The blob of the sums behind the report.
MODEL = "model"  # The blob of the serving model.
# The receipt of an open decision that was written without one.
NO_RECEIPT = b"-"
# Stands for the receipt of a decision that was not logged, since it offered an arm whose budget has been reached.
OVER_BUDGET = b"!"


class Stale(Exception):
    """The bandit was changed or deleted since the caller read it. Nothing was written."""


class Fenced(Exception):
    """The lease has passed to another learner, or its bandit is gone. Nothing was written."""


class Full(Unavailable):
    code = "store_full"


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
    clipped: int
    late: int
    """Rewards refused because their window had closed."""
    last_late: int
    """When the latest of them came."""
    unmatched: int
    """Rewards for a unit that had no open decision."""
    edited: int
    """The position of the latest edit of its arms. 0 while its configuration holds them."""
    status: bytes
    """What the learner last published, or empty."""
    origin: str
    """Random, and new for each generation. Exports carry it, so that an import knows the bandit's own outcomes."""
    clock: LogClock

    @property
    def now(self) -> int:
        return self.clock.time


Spend = tuple[str, int, float]
"""A budget's key, a day, and an amount. A later day starts the count afresh, and a total budget's is always 0."""


class DecisionWrite(NamedTuple):
    id: str
    body: bytes
    receipt: bytes
    """Handed back to a later write under the same id. Empty for an id that cannot repeat."""
    several_slots: bool = False
    unit: str = ""
    """The digest of whom it is for."""
    sticky: bytes = b""
    """If given, it is handed back to later writes for the unit, in their place, for as long as the rules say."""
    replaces: bytes = b""
    """A sticky receipt that is not to be handed back, since it no longer fits."""
    spends: tuple[Spend, ...] = ()


class DecisionRules(NamedTuple):
    revision: int
    window_ms: int
    many_rewards: bool
    sticky_ms: int = 0
    limits: tuple[Spend, ...] = ()
    """Once any of these has been spent, further decisions are refused, whichever arm they drew."""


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
    """Such as a slot's number. Duplicates are looked for within a part. Feedback on a slate must name one."""
    metric: str = ""
    """Duplicates are looked for within a metric too. Empty for the plain reward."""
    continues: bool = False
    """It is a further metric of the same reward as the write before, so the counts take the two as one."""
    position: int = 0
    """For a reward by unit: where its decision must be in the log. One that finds none is counted as unmatched."""
    spend: Spend | None = None
    """Counted if it is accepted."""

    @property
    def scope(self) -> str:
        return f"{self.part}|{len(self.metric)}|{self.metric}" if self.metric else self.part


class EventWrite(NamedTuple):
    kind: str
    body: bytes
    key: bytes = b""
    """If given, a generation logs only the first event that has it."""
    former_key: bytes = b""
    """What an earlier release would have used as `key`. It is looked for, and never stored."""
    unit: str = ""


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
