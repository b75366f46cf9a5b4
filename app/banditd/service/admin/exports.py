"""Export: a bandit's outcomes, found by joining its retained log again. Its route is /outcomes."""

import math
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import msgspec

from banditd.engine.joining.feed import Cursor, Feed
from banditd.engine.joining.joined import Joined, look_up
from banditd.records import events
from banditd.records.errors import CursorExpired
from banditd.records.logged import FORMAT, FeatureReferences, LoggedArm, LoggedOutcome
from banditd.service.admin.bandits import config_of
from banditd.service.learning.log_reader import LogReader
from banditd.service.learning.status import status_of
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_NULL = msgspec.Raw(b"null")
# Each page is worked out while holding the GIL, in a process that also decides.
_PAGE, _PAGE_BYTES = 128, 1 << 20
# A reward that is being committed may bear an earlier time than the state, and a cursor must not get ahead of it.
_IN_FLIGHT_MS = 500
_KEPT_SECONDS, _MOST_KEPT = 120, 64
_encode = msgspec.json.Encoder().encode


class Extent(NamedTuple):
    """Which outcomes are asked for."""

    after: str | None = None
    limit: int | None = None
    final: bool = False
    """Stop at the first that may still get another metric."""
    skip_gap: bool = False
    """Go on even if outcomes after the cursor are gone."""

    @property
    def is_a_poll(self) -> bool:
        return self != Extent()


class _Kept(NamedTuple):
    feed: Feed
    since: float


class Exports:
    """A cursor alone is enough to go on from. Keeping its feed spares the next poll from joining a window again."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._kept: dict[str, _Kept] = {}  # By origin.

    def pages(self, state: BanditState, extent: Extent) -> Iterator[bytes]:
        """Of JSON lines, up to the moment of `state`. A bad cursor is refused at once."""
        origin, after = Cursor.parsed(extent.after) if extent.after else (state.origin, Cursor())
        if extent.after and not extent.skip_gap:
            _check(state, origin, after)
        if origin != state.origin:
            after = Cursor()
        start, log = max(after.oldest, state.first, state.generation), LogReader(self._store, state.name)
        with self._lock:
            self._kept = {
                key: kept for key, kept in self._kept.items() if kept.since > time.monotonic() - _KEPT_SECONDS
            }
            kept = self._kept.pop(state.origin, None) if extent.is_a_poll else None
        feed = kept.feed if kept and not extent.skip_gap else None
        if not (feed and feed.passed <= after and feed.position >= start and log.time_of(feed.position) == feed.time):
            feed = Feed(min(start, state.position + 1))
        feed.passed = after
        return self._pages(feed, log, state, extent)

    def _pages(self, feed: Feed, log: LogReader, state: BanditState, extent: Extent) -> Iterator[bytes]:
        config, references, left = config_of(state), FeatureReferences(), extent.limit or math.inf
        feed.addition_ms = config.feedback.window_ms if config.metrics else 0
        now = state.now - _IN_FLIGHT_MS * extent.is_a_poll
        while left:
            has_all = feed.position >= state.position and not sum(feed.close_next(now) for _ in range(_PAGE))
            final_by = feed.time if not has_all else max(now, feed.time) if extent.final else math.inf
            while taken := feed.take(int(min(left, _PAGE)), final_by):
                left -= len(taken)
                ready = [slot for _, slot in taken]
                cursors = {cursor.key: cursor.text(state.origin) for cursor, _ in taken}
                while ready:
                    joined, count = look_up(ready, log, config.objective)
                    if len(joined) < count and extent.is_a_poll and not log.time_of(taken[0][0].oldest):
                        return  # Trimming has overtaken it, which the next poll is told.
                    yield from _lines(joined, cursors, log, state, references)
                    del ready[:count]
            if has_all:
                break
            if left and feed.position < state.position:
                entries = [each for each in log.read(feed.position, _PAGE) if each.position <= state.position]
                if not entries or entries[0].position != feed.position + 1:
                    if not entries or extent.is_a_poll:
                        return
                    # The rewards of the open decisions may be gone.
                    feed, feed.addition_ms = Feed(entries[0].position), feed.addition_ms
                feed.read(entries)
        if extent.is_a_poll:
            with self._lock:
                self._kept = dict(list(self._kept.items())[-_MOST_KEPT:]) | {
                    state.origin: _Kept(feed, time.monotonic())
                }


def _check(state: BanditState, origin: str, after: Cursor) -> None:
    # An idle bandit's log is trimmed too, which loses nothing if the cursor is that of its last outcome.
    is_up_to_date = status_of(state).trimmed == (state.first, after.key)
    if origin != state.origin:
        cause = "the bandit has been reset or replaced since this cursor, or it is another bandit's"
    elif max(after.position, after.oldest) > state.position:
        cause = "the store has lost the end of the log, as in a failover"
    elif after.oldest < state.first and not is_up_to_date:
        cause = "the log has been trimmed past this cursor. Poll more often, or raise retention_seconds"
    else:
        return
    raise CursorExpired(f"Outcomes may be missing: {cause}. To go on with those that remain, add skip_gap=true.")


def _lines(
    joined: list[Joined], cursors: dict[int, str], log: LogReader, state: BanditState, references: FeatureReferences
) -> Iterator[bytes]:
    digests = list({digest for each in joined for digest in each.decision.arm_features or () if digest})
    bodies = log.arm_features(digests) if digests else {}
    features = {digest: msgspec.json.decode(body) for digest, body in bodies.items()}
    page = bytearray()
    for each in joined:
        page += _encode(references.shortened(_logged(each, features, state, cursors[each.key]))) + b"\n"
        if len(page) >= _PAGE_BYTES or each is joined[-1]:
            yield bytes(page)
            page.clear()


def _logged(joined: Joined, features: dict[str, Any], state: BanditState, cursor: str) -> LoggedOutcome:
    time, decision, slot, reward, metrics, _ = joined
    filled, candidates = decision.slots[slot], decision.candidates(slot)
    return LoggedOutcome(
        format=FORMAT,
        id=decision.id,
        time=state.clock.as_datetime(time),
        context=None if decision.context == _NULL else cast(Any, decision.context),
        arms=[_arm(decision, arm, features) for arm in candidates],
        arm=decision.arms[filled.arm],
        propensity=filled.propensity,
        reward=reward,
        slot=slot,
        model_version=decision.model_version,
        probabilities=None if slot else [decision.probabilities[arm] for arm in candidates],
        source="baseline" if decision.by_baseline else "policy",
        baseline=decision.arms[decision.baseline[slot]] if slot < len(decision.baseline) else None,
        origin=state.origin,
        unit=decision.unit,
        metrics=metrics,
        cursor=cursor,
    )


def _arm(decision: events.Decision, arm: int, features: dict[str, Any]) -> str | int | LoggedArm:
    digest = decision.arm_features[arm] if decision.arm_features else ""
    if not (own := features.get(digest)) and not decision.values:
        return decision.arms[arm]
    value, cost = (decision.values[arm], decision.costs[arm]) if decision.values else (None, None)
    return LoggedArm(decision.arms[arm], own, value, cost, digest if own and decision.is_shortlist else None)
