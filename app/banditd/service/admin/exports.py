"""Export: a bandit's outcomes, found by joining its retained log again. Its route is /outcomes."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple, cast

import msgspec

from banditd.engine.joining.feed import Cursor, Feed, Row
from banditd.engine.joining.joined import Joined, look_up
from banditd.records import events
from banditd.records.errors import CursorExpired
from banditd.records.logged import FORMAT, FeatureReferences, LoggedArm, LoggedOutcome
from banditd.records.migrations import FORMER_OBJECTIVE
from banditd.records.objective import Metrics
from banditd.service.admin.bandits import config_of
from banditd.service.learning.log_reader import LogReader
from banditd.service.learning.status import status_of
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_NULL = msgspec.Raw(b"null")
# Each page is worked out while holding the GIL, in a process that also decides.
_PAGE, _PAGE_BYTES = 128, 1 << 20
# A metric that is being committed may bear an earlier time than the state, and a final row should have it.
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


class _Overtaken(Exception):
    """Trimming has removed what was to be read next. The answer ends there, and the next poll is told."""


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
        log = LogReader(self._store, state.name)
        after = _resumed(state, log, extent.after, extent.skip_gap) if extent.after else Cursor()
        start, feed = max(after.oldest, state.first, state.generation), self._kept_feed(state.origin, extent)
        if not (feed and feed.passed <= after and feed.position >= start and log.time_of(feed.position) == feed.time):
            former = self._store.records.read(state.name, [FORMER_OBJECTIVE]).records.get(FORMER_OBJECTIVE)
            feed = Feed(start, msgspec.msgpack.decode(former.value, type=tuple[int, Metrics]) if former else None)
        feed.passed = after
        return self._pages(feed, log, state, extent)

    def _pages(self, feed: Feed, log: LogReader, state: BanditState, extent: Extent) -> Iterator[bytes]:
        feed.expects_metrics, references = bool(config_of(state).metrics or state.named), FeatureReferences()
        with suppress(_Overtaken):
            for batch in _batches(feed, log, state, extent):
                ready = [row.ready for row in batch]
                cursors = {row.cursor.key: row.cursor.text(state.origin) for row in batch}
                while ready:
                    joined, count = look_up(ready, log, batch[0].objective)
                    if len(joined) < count and extent.is_a_poll and not log.time_of(batch[0].cursor.oldest):
                        raise _Overtaken
                    yield from _lines(joined, cursors, log, state, references)
                    del ready[:count]
            if extent.is_a_poll:
                self._keep(state.origin, feed)

    def _kept_feed(self, origin: str, extent: Extent) -> Feed | None:
        """It is taken out, so that two polls never share one."""
        with self._lock:
            stale = time.monotonic() - _KEPT_SECONDS
            self._kept = {key: kept for key, kept in self._kept.items() if kept.since > stale}
            kept = self._kept.pop(origin, None) if extent.is_a_poll else None
        return kept.feed if kept and not extent.skip_gap else None

    def _keep(self, origin: str, feed: Feed) -> None:
        with self._lock:
            self._kept = dict(list(self._kept.items())[-_MOST_KEPT:]) | {origin: _Kept(feed, time.monotonic())}


def _resumed(state: BanditState, log: LogReader, text: str, skip_gap: bool) -> Cursor:
    """The cursor to go on from."""
    origin, after = Cursor.parsed(text)
    newest = max(after.position, after.oldest)
    if origin != state.origin:
        cause, after = "the bandit has been reset or replaced since this cursor, or it is another bandit's", Cursor()
    elif newest > state.position or log.time_of(newest) > after.time:  # Later entries take the positions of lost ones.
        cause, after = "the store has lost the end of the log, as in a failover", after._replace(oldest=0)
    elif _is_trimmed_past(state, after):
        cause = "the log has been trimmed past this cursor. Poll more often, or raise retention_seconds"
    else:
        return after
    if not skip_gap:
        raise CursorExpired(f"Outcomes may be missing: {cause}. To go on with those that remain, add skip_gap=true.")
    return after


def _is_trimmed_past(state: BanditState, after: Cursor) -> bool:
    # Where outcomes are rare, trimming passes the cursor of the last one and loses none.
    needed, last_outcome = status_of(state).trimmed
    return state.first > max(after.oldest, needed if after.key == last_outcome else 0)


def _batches(feed: Feed, log: LogReader, state: BanditState, extent: Extent) -> Iterator[list[Row]]:
    """The rows of each share an objective."""
    left = extent.limit or math.inf
    for joining, final_by in _steps(feed, log, state, extent):
        while batch := joining.take(int(min(left, _PAGE)), final_by):
            left -= len(batch)
            yield from (list(rows) for _, rows in groupby(batch, lambda row: row.objective))
        if not left:
            return


def _steps(feed: Feed, log: LogReader, state: BanditState, extent: Extent) -> Iterator[tuple[Feed, float]]:
    """Joins a page at a time. Before each and at the end, gives the feed and the time for its `take`."""
    while feed.position < state.position:
        yield feed, feed.time
        entries = [each for each in log.read(feed.position, _PAGE) if each.position <= state.position]
        if not entries or entries[0].position != feed.position + 1:
            if not entries or extent.is_a_poll:
                raise _Overtaken
            # The rewards of the open decisions may be gone.
            feed, feed.expects_metrics = Feed(entries[0].position, feed.former), feed.expects_metrics
        feed.read(entries)
    # A poll leaves windows for the learner's tick to close. The next entry may bear an earlier time than the state,
    # after a slow commit or a step back of the clock, and would then be behind the cursor.
    while not extent.is_a_poll and sum(feed.close_next(state.now) for _ in range(_PAGE)):
        yield feed, feed.time
    yield feed, max(state.now - _IN_FLIGHT_MS, feed.time) if extent.final else math.inf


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
        probabilities=None if slot or decision.repeat else [decision.probabilities[arm] for arm in candidates],
        source="baseline" if decision.by_baseline else "policy",
        baseline=decision.arms[decision.baseline[slot]] if slot < len(decision.baseline) else None,
        origin=state.origin,
        unit=decision.unit,
        metrics=metrics,
        cursor=cursor,
        rollout=decision.rollout,
        forced=decision.forced,
        repeat=decision.repeat,
        campaign=filled.campaign or None,
    )


def _arm(decision: events.Decision, arm: int, features: dict[str, Any]) -> str | int | LoggedArm:
    digest = decision.arm_features[arm] if decision.arm_features else ""
    if not (own := features.get(digest)) and not (decision.values or decision.signals):
        return decision.arms[arm]
    value, cost = (decision.values[arm], decision.costs[arm]) if decision.values else (None, None)
    history = dict(zip(events.SIGNALS, decision.signals[arm], strict=True)) if decision.signals else None
    return LoggedArm(decision.arms[arm], own, value, cost, digest if own and decision.is_shortlist else None, history)
