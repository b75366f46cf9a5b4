"""Turns format 2's index of open decisions and its sticky receipts into showings and unit records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from banditd.engine.books import feedback, ids
from banditd.engine.books.books import Books, encode_record, put_of
from banditd.engine.books.showing import Showing
from banditd.engine.books.unit import Assignment, OpenShowing, Side
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.joining.visibility import Doubt
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError
from banditd.records.events import Entry
from banditd.records.limits import Limits
from banditd.records.migrations import FORMER_OBJECTIVE
from banditd.records.objective import PLAIN
from banditd.records.transaction import END_OF_TIME, Put, Record

_ANY_LENGTH = Limits(max_id_length=1 << 30)


class Indexed(NamedTuple):
    """An open decision."""

    id: str
    position: int
    deadline: int
    combines: bool
    is_voided: bool
    receipt: bytes


class Sticky(NamedTuple):
    unit: str
    made: int
    receipt: bytes


class _NoRecords(dict[str, Record | None]):
    def __missing__(self, key: str) -> None:
        return None


def converted(
    name: str, config: bytes, position: int, index: Iterable[Indexed], log: Iterable[Entry], sticky: Iterable[Sticky]
) -> Iterator[Put]:
    """`log` runs from the oldest indexed decision to `position`. Its feedback goes through today's rules again."""
    settings = BanditConfig.from_json(config)
    books = Books(name, settings, Catalogue().budgets, _NoRecords(), 0, 0)
    waiting, keys = {each.position: each for each in index}, dict[int, str]()
    for entry in log:
        books.now, books.metrics = entry.time, []
        books.transaction.appends.clear()
        with suppress(ValueError, LookupError, BanditdError):  # The learner passes over an unreadable entry too.
            if entry.kind == events.DECISION and entry.position in waiting:
                keys[entry.position] = _open(books, waiting[entry.position], events.decode_decision(entry.body))
                del waiting[entry.position]
            elif entry.kind in (events.REWARD, events.ACTIVATION, events.VOID) and entry.link in keys:
                _replay(books, keys[entry.link], entry)
    # The others were learned whole and trimmed, so all that they can still do is tell a retry from a new call.
    for each in waiting.values():
        showing = Showing(each.deadline, each.position, [""], each.combines, each.receipt, is_voided=each.is_voided)
        showing.rewarded = dict.fromkeys([PLAIN, *settings.objective], 1)
        books.keep(ids.showing_key(each.id, name), showing)
    for each_sticky in sticky:
        unit_key, was_known = ids.unit_key(each_sticky.unit), ids.unit_key(each_sticky.unit) in books.changed
        _assign(books, each_sticky)
        if not was_known:  # There may be millions, so each is let go at once.
            yield put_of(unit_key, books.release(unit_key))
    yield from (put_of(key, value) for key, value in books.changed.items())
    yield Put(FORMER_OBJECTIVE, encode_record((position, settings.objective)), END_OF_TIME // 2)


def _open(books: Books, indexed: Indexed, decision: events.Decision) -> str:
    key, arms = ids.showing_key(indexed.id, books.name), [str(decision.arms[slot.arm]) for slot in decision.slots]
    showing = Showing(indexed.deadline, indexed.position, arms, indexed.combines, indexed.receipt)
    showing.slot_names = tuple(decision.slot_names[: len(arms)])
    if decision.deferred:
        showing.doubts = dict.fromkeys(range(len(arms)), Doubt.UNKNOWN)
        showing.needs_activation = not decision.rule.reward_activates
    if decision.unit is not None:
        showing.unit = ids.digest_of(decision.unit, _ANY_LENGTH)
        unit = books.unit(showing.unit)
        unit.add(OpenShowing(key, indexed.deadline, arms, showing.seen, turn=indexed.position))
        books.keep(ids.unit_key(showing.unit), unit)
    books.keep(key, showing)
    return key


def _replay(books: Books, key: str, entry: Entry) -> None:
    showing = books.changed[key]
    if entry.kind == events.REWARD:
        reward = events.decode_reward(entry.body)
        # The log does not say how a reward named its slot. For a single slot, callers seldom do.
        slot = reward.slot if len(showing.arms) > 1 else None
        feedback.reward(books, key, showing, feedback.Earned({reward.metric: reward.value}, reward.id, slot))
    elif entry.kind == events.ACTIVATION:
        feedback.activate(books, key, showing, events.decode_activation(entry.body).slots)
    else:
        feedback.void(books, key, showing)


def _assign(books: Books, sticky: Sticky) -> None:
    """A receipt is its id, shortened, the model's version, a number of flags, and each slot's arm and propensity."""
    fields: list[Any] = msgspec.json.decode(sticky.receipt)
    short_id, version, flags, *slots = fields
    key = ids.showing_key(short_id[1:] if short_id.startswith("=") else books.name + short_id, books.name)
    unit, side = books.unit(sticky.unit), Side.BASELINE if flags % 2 else Side.POLICY
    showing, shown = books.changed.get(key), unit.find(key)
    if not (showing and showing.is_voided):
        # That release charged every draw when it was made, so no repeat may be charged again.
        unit.assignments.append(Assignment(side, sticky.made, slots[::2], slots[1::2], version, was_seen=not shown))
        if shown:
            shown.side = side
    books.keep(ids.unit_key(sticky.unit), unit)
