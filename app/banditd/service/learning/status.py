"""What a learner publishes about a bandit, and what others derive from it."""

from contextlib import suppress
from typing import Any

import msgspec

from banditd.engine.monitor.monitor import Summary
from banditd.records.report import Experiment
from banditd.service.rollout.readings import Readings
from banditd.store.base import BanditState, Moving
from banditd.store.protocols import Store

_REWARDS_A_TALLY = 200


class Tally(msgspec.Struct, frozen=True):
    """The store's counts of rewards at one moment. Refused rewards are not in the log, so no monitor sees them."""

    sent: int = 0
    late: int = 0
    clipped: int = 0


class Status(msgspec.Struct):
    """Times are on the log's clock."""

    format: int = 1
    position: int = 0
    time: int = 0
    """Of the entry at `position`."""
    model_version: int = 0
    model_time: int = 0
    """When the serving model was published; 0 if none has been."""
    learned: int = 0
    imported: int = 0
    events: int = 0
    events_served: int = 0
    """Those that the published recommender includes."""
    recommended: int = 0
    """When the recommender was published; 0 if none has been."""
    has_stale_tastes: bool = False
    further_slots: int = 0
    expired: int = 0
    unseen: int = 0
    skipped: int = 0
    reward_sum: float = 0.0
    rollbacks: int = 0
    clipped: int = 0
    committee: dict[str, float] = {}
    remembered: int = 0
    made_under: dict[str, Any] = {}
    """The serving model's own settings."""
    retraining: tuple[int, int] | None = None
    """The remembered outcomes that a new model has learned, and all of them."""
    experiment: Experiment | None = None
    wake_at: int | None = None
    """When a learner is next needed if no event comes: to close a window, or to trim."""
    retention_ms: int | None = None
    """The retention that `wake_at` was worked out under."""
    trimmed: tuple[int, int] = (0, 0)
    """A position and an outcome's key, noted at a trim. No later outcome's decision is before that position."""
    error: str | None = None
    """Why learning has stopped."""
    report: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"{}"))
    """The monitor's. It is left undecoded, since deciders read the status many times a second."""
    tallies: tuple[Tally, Tally] = (Tally(), Tally())
    """Two earlier counts. Rewards since the older are called recent, and every 200 rewards both move up."""
    window_ms: int = 0
    """The window that the tallies were taken under."""
    guardrails: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"{}"))
    """The `Readings`, undecoded as `report` is."""
    unread_since: int | None = None
    """The time of the entry after `position`. A learner cannot publish this, so `status_with_lag` fills it in."""


_decode = msgspec.json.Decoder(Status).decode


def status_of(state: BanditState) -> Status:
    # Fields are only ever added, so a status from a later release still reads.
    return _decode(state.status) if state.status else Status(position=state.generation - 1)


def status_with_lag(store: Store, state: BanditState) -> Status:
    status = status_of(state)
    # A change of configuration is served at once, with or without a learner.
    read = status.position + (status.position + 1 in (state.generation, state.revision))
    with suppress(Moving):  # Or the metrics of all bandits would be left out meanwhile.
        if read < state.position and (unread := store.log.read(state.name, read, 1)):
            status.unread_since = unread[0].time
    return status


def summary_of(status: Status) -> Summary:
    return msgspec.json.decode(status.report, type=Summary)


def readings_of(status: Status) -> Readings:
    return msgspec.json.decode(status.guardrails, type=Readings)


def lag_seconds(state: BanditState, status: Status) -> float:
    return max(state.now - status.unread_since, 0) / 1000 if status.unread_since else 0.0


def recent_rewards(state: BanditState, status: Status) -> Tally:
    now, then = _tally(state, status), status.tallies[0]
    return Tally(now.sent - then.sent, now.late - then.late, now.clipped - then.clipped)


def next_tallies(state: BanditState, status: Status, window_ms: int) -> tuple[Tally, Tally]:
    now, newer = _tally(state, status), status.tallies[1]
    if status.window_ms not in (0, window_ms):
        # What was late under another window says nothing of this one.
        older, newer = (msgspec.structs.replace(tally, late=now.late) for tally in status.tallies)
        return older, newer
    return (newer, now) if now.sent - newer.sent >= _REWARDS_A_TALLY else status.tallies


def _tally(state: BanditState, status: Status) -> Tally:
    return Tally(state.rewards + state.late, state.late, state.clipped + status.clipped)
