"""A unit's likes, from events and from rewarded showings, and the entries by which the learner hears of them."""

import hashlib
from collections import Counter

import msgspec

from banditd.engine.books import caps, ids
from banditd.engine.books.books import Books
from banditd.engine.books.showing import Recommendation, Showing
from banditd.engine.books.unit import EVENT_ID_BYTES, UnitRecord
from banditd.engine.history.interest import Past
from banditd.records.arms import SHOWINGS
from banditd.records.errors import history_off
from banditd.records.objective import PLAIN, Metrics
from banditd.records.requests import EventRequest, FeedbackReply


def past_of(unit: UnitRecord) -> Past:
    seen = Counter(unit.seen)
    for shown in unit.showings:
        seen.update(shown.seen_arms)
    return Past(list(unit.liked), seen)


def take_event(books: Books, digest: str, event: EventRequest, kinds: tuple[int, ...]) -> FeedbackReply:
    """`kinds` are of its context."""
    config, arm, unit = books.config, str(event.arm), books.unit(digest)
    if not (config.history or any(cap.of != SHOWINGS for cap in config.caps)):
        raise history_off("An event")
    if event.event_id is not None:
        own = hashlib.blake2b(msgspec.json.encode((event.event_id, arm)), digest_size=EVENT_ID_BYTES).digest()
        if own in unit.event_ids:
            return {"status": "duplicate"}
        unit.remember_events(own, books.now)
    time, came = min(event.unix_ms or books.now, books.now), [name for name, value in event.values.items() if value > 0]
    kinds = (kinds or unit.kinds) if config.history else ()
    entry = books.liked_entry(digest, kinds)
    entry.events += 1
    for name in {cap.of: None for cap in config.caps if cap.of != SHOWINGS and cap.of in event.values}:
        if name not in entry.metrics:
            entry.metrics.append(name)
        if name in came:
            caps.count(books, unit, caps.groups_counted(books, name, arm, books.catalogue.describe(arm).features), time)
    if config.history and any(config.objective.get(name, 0) >= 0 for name in came):
        _like(books, digest, unit, arm, time, kinds)
    elif config.history:
        unit.note_seen({arm: 1})
        unit.active = books.now
    books.keep(ids.unit_key(digest), unit)
    return {"status": "accepted"}


def take_reward(books: Books, showing: Showing, slot: int, values: Metrics) -> None:
    """A metric that the objective does not seek may be a complaint, so it is no like."""
    weights = {PLAIN: 1.0} | books.config.objective
    if not any(value > 0 < weights.get(name, 0) for name, value in values.items()):
        return
    kinds, is_first = tuple[int, ...](), True
    if isinstance(showing, Recommendation):  # A `Bandit` may hold showings from before it had history.
        kinds, is_first = showing.kinds, not showing.liked >> slot & 1
        showing.liked |= 1 << slot
    if showing.unit:
        _like(books, showing.unit, unit := books.unit(showing.unit), showing.arms[slot], books.now, kinds)
        books.keep(ids.unit_key(showing.unit), unit)
    elif is_first:
        books.liked_entry("", kinds).arms.append(showing.arms[slot])


def _like(books: Books, digest: str, unit: UnitRecord, arm: str, time: int, kinds: tuple[int, ...]) -> None:
    if arm not in unit.liked and arm not in (entry := books.liked_entry(digest, kinds)).arms:
        if not entry.arms:
            entry.earlier = list(unit.liked)
        if arm not in entry.earlier:
            entry.arms.append(arm)
    unit.like(arm, time)
    unit.active = books.now
