"""Turns format 2's index of open decisions and its sticky receipts into showings and unit records.

There may be millions, so each showing is let go once it is made. Only feedback and units are held in memory.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from banditd.engine.books import feedback, ids
from banditd.engine.books.books import Books, encode_record, put_of
from banditd.engine.books.showing import Showing
from banditd.engine.books.unit import Assignment, OpenShowing, Side, UnitRecord
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.joining.visibility import Doubt
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError
from banditd.records.events import MAX_SLOTS, Entry
from banditd.records.limits import Limits
from banditd.records.migrations import FORMER_OBJECTIVE
from banditd.records.objective import PLAIN
from banditd.records.transaction import END_OF_TIME, Put, Record

log = logging.getLogger(__name__)

_ANY_LENGTH = Limits(max_id_length=1 << 30)
_FEEDBACK_KINDS = events.REWARD, events.ACTIVATION, events.VOID
_FINGERPRINT_LENGTH = 32
# The old counters hold all that was spent, so feedback must spend nothing when it is replayed.
_NO_ARMS = Catalogue()
_UNREADABLE = ValueError, LookupError, BanditdError


class Indexed(NamedTuple):
    """An open decision."""

    position: int
    id: str
    deadline: int
    combines: bool
    several_slots: bool
    is_voided: bool
    receipt: bytes


class Sticky(NamedTuple):
    unit: str
    made: int
    receipt: bytes


class _Draw(NamedTuple):
    time: int
    key: str
    is_voided: bool


class _NoRecords(dict[str, Record | None]):
    def __missing__(self, key: str) -> None:
        return None


def readable_config(stored: bytes) -> BanditConfig:
    """One bandit that cannot be read must not keep the others from their upgrade. It is reported when it is served."""
    with suppress(*_UNREADABLE):
        return BanditConfig.from_json(stored)
    return BanditConfig()


class Conversion:
    """Of one bandit, whose log ends at `position`."""

    def __init__(self, name: str, config: BanditConfig, position: int) -> None:
        self._name, self._config, self._position = name, config, position
        self._units: defaultdict[str, UnitRecord] = defaultdict(UnitRecord)
        self._latest_draws: dict[str, _Draw] = {}
        self._trimmed: dict[str, Indexed] = {}

    def puts(
        self, index: Iterable[Indexed], log_from: Callable[[int], Iterator[Entry]], sticky: Iterable[Sticky]
    ) -> Iterator[Put]:
        """`index` is in the log's order. No key is put twice, so the puts of two processes may interleave."""
        log.info(
            "Upgrading %s to this release's format. Processes of earlier releases can no longer use it.", self._name
        )
        yield from self._showings(iter(index), log_from)
        for each in sticky:
            unit = self._units.pop(each.unit, None) or UnitRecord()
            with suppress(*_UNREADABLE):
                yield from self._assign(unit, each)
            yield put_of(ids.unit_key(each.unit), unit)
        for digest, unit in self._units.items():
            yield put_of(ids.unit_key(digest), unit)
        for key, indexed in self._trimmed.items():
            yield put_of(key, self._settled(indexed, _arms_answered(indexed)))
        yield Put(FORMER_OBJECTIVE, encode_record((self._position, self._config.objective)), END_OF_TIME)

    def _showings(self, index: Iterator[Indexed], log_from: Callable[[int], Iterator[Entry]]) -> Iterator[Put]:
        if (oldest := next(index, None)) is None:
            return
        feedback_on = defaultdict(list)
        for each in log_from(oldest.position):
            if each.kind in _FEEDBACK_KINDS and each.link >= oldest.position:
                feedback_on[each.link].append(each)
        entries = log_from(oldest.position)
        entry = next(entries, None)
        for indexed in chain([oldest], index):
            while entry and entry.position < indexed.position:
                entry = next(entries, None)
            key = ids.showing_key(indexed.id, self._name)
            if entry and entry.position == indexed.position and (decision := _decision_in(entry)):
                yield from self._logged(key, indexed, decision, entry.time, feedback_on.pop(entry.position, []))
            elif self._config.sticky_seconds:
                self._trimmed[key] = indexed  # A sticky receipt may yet tell its unit and arms.
            else:
                yield put_of(key, self._settled(indexed, _arms_answered(indexed)))

    def _logged(
        self, key: str, indexed: Indexed, decision: events.Decision, time: int, entries: list[Entry]
    ) -> list[Put]:
        """It has no charges, since the log does not say which budgets its arms had. So nothing is given back for it."""
        arms = [str(decision.arms[slot.arm]) for slot in decision.slots]
        showing = Showing(indexed.deadline, indexed.position, arms, indexed.combines, indexed.receipt)
        showing.slot_names = tuple(decision.slot_names[: len(arms)])
        if decision.deferred:
            showing.doubts = dict.fromkeys(range(len(arms)), Doubt.UNKNOWN)
            showing.needs_activation = not decision.rule.reward_activates
        if decision.unit is not None:
            showing.unit = ids.digest_of(decision.unit, _ANY_LENGTH)
            shown = OpenShowing(key, indexed.deadline, arms, showing.seen, turn=indexed.position)
            shown.has_doubts = bool(showing.doubts)
            self._units[showing.unit].add(shown)
        marks = self._replay(key, showing, entries) if entries else []
        showing.is_voided |= indexed.is_voided
        if showing.unit:
            self._latest_draws[showing.unit] = _Draw(time, key, showing.is_voided)
        return [put_of(key, showing), *marks]

    def _replay(self, key: str, showing: Showing, entries: list[Entry]) -> list[Put]:
        """Puts its feedback through today's rules, which change it and its unit. Returns their other records."""
        books, unit_key = Books(self._name, self._config, _NO_ARMS, _NoRecords(), 0, 0), ids.unit_key(showing.unit)
        if showing.unit:
            books.keep(unit_key, self._units[showing.unit])
        for entry in entries:
            # A name that has since left the bandit's list must not be refused as one too many.
            books.now, books.metrics = entry.time, []
            with suppress(*_UNREADABLE):  # The learner passes over an unreadable entry too.
                _apply(books, key, showing, entry)
        return [put_of(other, value) for other, value in books.changed.items() if other not in (key, unit_key)]

    def _settled(self, indexed: Indexed, arms: list[str]) -> Showing:
        """One that was learned whole and has left the log. It can only tell a retry from a new call."""
        showing = Showing(
            indexed.deadline, indexed.position, arms, receipt=indexed.receipt, is_voided=indexed.is_voided
        )
        showing.rewarded = dict.fromkeys([PLAIN, *self._config.objective, *self._config.metrics], showing.seen)
        return showing

    def _assign(self, unit: UnitRecord, sticky: Sticky) -> Iterator[Put]:
        """A receipt is its short id, the model version, its flags as a number, and each slot's arm and propensity."""
        fields: list[Any] = msgspec.json.decode(sticky.receipt)
        short_id, version, flags, *slots = fields
        key = ids.showing_key(short_id[1:] if short_id.startswith("=") else self._name + short_id, self._name)
        side, shown = Side.BASELINE if flags % 2 else Side.POLICY, None
        # The time tells the draw from a later one under the same id of the caller's.
        if (latest := self._latest_draws.get(sticky.unit)) and latest.time >= sticky.made:
            # That release left the receipt of a draw that was voided or superseded while sticky_seconds was 0.
            if latest != _Draw(sticky.made, key, is_voided=False):
                return
            shown = unit.find(key)
        elif indexed := self._trimmed.get(key):
            if indexed.is_voided:
                return
            del self._trimmed[key]
            showing = self._settled(indexed, list(map(str, slots[::2])))
            showing.unit = sticky.unit
            yield put_of(key, showing)
            shown = OpenShowing(key, showing.deadline, showing.arms, showing.seen, turn=showing.position)
            shown.has_doubts = bool(showing.doubts)
            unit.showings.insert(0, shown)
        if shown:
            shown.side = side
        # A closed one counts as seen: it was charged when it was drawn, and was never given back.
        unit.assignments.append(Assignment(side, sticky.made, slots[::2], slots[1::2], version, was_seen=not shown))


def _decision_in(entry: Entry) -> events.Decision | None:
    try:
        return events.decode_decision(entry.body)
    except ValueError:
        return None


def _arms_answered(indexed: Indexed) -> list[str]:
    """Only a caller's own id kept its answer. The slots of any other can still be named by their numbers."""
    with suppress(*_UNREADABLE):
        answer = msgspec.json.decode(indexed.receipt[_FINGERPRINT_LENGTH:])
        return [str(slot["arm"]) for slot in answer.get("slate") or [answer]]
    return [""] * (MAX_SLOTS if indexed.several_slots else 1)


def _apply(books: Books, key: str, showing: Showing, entry: Entry) -> None:
    if entry.kind == events.VOID:
        feedback.void(books, key, showing)
    elif entry.kind == events.ACTIVATION:
        feedback.activate(books, key, showing, events.decode_activation(entry.body).slots)
    else:
        reward = events.decode_reward(entry.body)
        earned = feedback.Earned({reward.metric: reward.value}, reward.id)
        feedback.reward(books, key, showing, earned._replace(slot=reward.slot if len(showing.arms) > 1 else None))
        if showing.unit and reward.id is not None:
            # The log does not say whether it named its arm, so the unit remembers it both ways. This is a duplicate.
            feedback.reward(books, key, showing, earned._replace(arm=showing.arms[reward.slot]))
