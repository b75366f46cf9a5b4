"""Rewards, activations and voids. One that is refused changes nothing in the books but a count."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from banditd.engine.books import caps, history, ids
from banditd.engine.books.books import Books
from banditd.engine.books.showing import Showing
from banditd.engine.books.unit import USE_BYTES, OpenShowing, Repeat, UnitRecord
from banditd.engine.joining.visibility import confirm_by_activation, confirm_by_reward
from banditd.records import events
from banditd.records.arms import SHOWINGS
from banditd.records.errors import Invalid, NotFound, WindowClosed, quoted
from banditd.records.fields import ArmId
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics, with_names
from banditd.records.requests import FeedbackReply

PUBLIC_REWARD_ID = "\0"
"""Of every reward that is posted with no key, so that it counts once even where rewards are summed."""
# Among a showing's activations, which are otherwise single slots.
_ALL_SLOTS, _NO_SLOTS = -1, -2
_LATE = "This decision's reward window has closed. Send rewards sooner, or raise feedback.window_seconds."


class Earned(NamedTuple):
    """A reward, apart from what it is addressed to."""

    values: Metrics
    reward_id: str | None = None
    slot: int | str | None = None
    arm: ArmId | None = None
    after: str | None = None


def open_showing(books: Books, decision_id: str, *, is_reward: bool = False) -> tuple[str, Showing]:
    """With its key. It may have been voided."""
    showing = books.showing(key := ids.showing_key(decision_id, books.name))
    if showing and showing.alias_of and books.now <= showing.deadline:
        showing = books.showing(key := showing.alias_of)
    if showing and books.now <= showing.deadline:
        return key, showing
    if showing or _is_overdue(books, decision_id, is_reward):
        if is_reward:
            books.count("late")
        raise WindowClosed(_LATE)
    raise NotFound(
        f"Decision {quoted(decision_id)} is unknown to this bandit. It was never logged, its window "
        "closed long ago, or the bandit has been reset since.",
        "unknown_decision",
    )


def _is_overdue(books: Books, decision_id: str, is_reward: bool) -> bool:
    if parts := ids.parse_id(decision_id):
        return parts.deadline < books.now
    # A void that overtakes its decision must read as unknown, however slow its client's clock, to be sent again.
    made = ids.made_by_client_at(decision_id) if is_reward else None
    return made is not None and made + books.config.feedback.window_ms < books.clock


def _check_not_voided(showing: Showing) -> None:
    if showing.is_voided:
        raise WindowClosed("This decision was voided as never shown, so it takes nothing more.", "decision_voided")


def reward(books: Books, key: str, showing: Showing, earned: Earned) -> FeedbackReply:
    _check_not_voided(showing)
    if _is_for_whole_slate(books, showing, earned):
        return _credit_evenly(books, key, showing, earned)
    return _credit(books, key, showing, _rewarded_slot(earned, showing), earned)


def _is_for_whole_slate(books: Books, showing: Showing, earned: Earned) -> bool:
    """A metric that is earned, paid for or capped must name its slot, since it would be credited to the wrong arms."""
    if len(showing.arms) == 1 or earned[2:] != (None, None, None) or PLAIN in earned.values:
        return False
    config = books.config
    owed = {charge.of for charge in showing.charges} | {cap.of for cap in config.caps}
    return not any(config.objective.get(name, 0) > 0 or name in owed for name in earned.values)


def _credit_evenly(books: Books, key: str, showing: Showing, earned: Earned) -> FeedbackReply:
    """To the slots that were seen, so that it counts once in all and no arm is blamed for it alone."""
    slots = [slot for slot in range(len(showing.arms)) if (showing.seen or -1) >> slot & 1]
    if showing.combines and earned.reward_id is not None:
        used = {name for _, name in books.marks(ids.marks_key(key, earned.reward_id), showing).used}
    else:
        used = set() if showing.combines else set(showing.rewarded or ())
    shares = {name: value / len(slots) for name, value in earned.values.items() if name not in used}
    for slot in slots if shares else ():
        _credit(books, key, showing, slot, earned._replace(values=shares))
    _remember(books, showing, earned)
    if not shares:
        return {"status": "duplicate"}
    for stat in "rewards", "named":
        books.transaction.stats[stat] -= len(slots) - 1
    return {"status": "accepted"}


def reward_unit(books: Books, digest: str, earned: Earned) -> FeedbackReply:
    unit = books.unit(digest)
    if earned.reward_id is not None:
        used = unit.uses_of(_digest(earned.reward_id, 10))
        new = {name: value for name, value in earned.values.items() if _use(earned, name) not in used}
        if not new:
            return {"status": "duplicate"}
        earned = earned._replace(values=new)
    if not (found := _credited_showing(books, unit, earned)):
        books.count("unmatched")
        return {"status": "unmatched"}
    shown, slots, showing = found
    if _is_for_whole_slate(books, showing, earned):
        return _credit_evenly(books, shown.key, showing, earned)
    is_named = earned.slot is not None or earned.arm is not None or earned.after is None
    slot = _rewarded_slot(earned, showing) if is_named else (slots & -slots).bit_length() - 1
    return _credit(books, shown.key, showing, slot, earned)


def _credited_showing(books: Books, unit: UnitRecord, earned: Earned) -> tuple[OpenShowing, int, Showing] | None:
    """The newest that fits and was seen, or else the newest that fits; with the slots that fit."""
    arm, pending = None if earned.arm is None else str(earned.arm), None
    for shown in reversed(unit.showings):
        if arm is not None and arm not in shown.arms:
            continue
        slots = fitting = -1 if arm is None else 1 << shown.arms.index(arm)
        if earned.after is not None:
            fitting &= (shown.above_zero or {}).get(earned.after, 0)
            if fitting and earned.slot is not None:
                named = books.showing(shown.key)
                fitting &= sum(1 << slot for slot in _slots_named(earned.slot, named)) if named else 0
        if fitting and shown.seen & slots:
            pending = shown, fitting
            break
        pending = pending or (fitting and (shown, fitting)) or None
    showing = books.showing(pending[0].key) if pending else None
    return (*pending, showing) if pending and showing else None


def _use(earned: Earned, metric: str) -> bytes:
    return _digest((metric, None if earned.arm is None else str(earned.arm), earned.slot), USE_BYTES)


def _digest(parts: object, size: int) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=size).digest()


def _remember(books: Books, showing: Showing, earned: Earned) -> None:
    """Even a duplicate, or its retry could be credited to the unit's next showing."""
    if showing.unit and earned.reward_id not in (None, PUBLIC_REWARD_ID):
        unit = books.unit(showing.unit)
        unit.remember(_digest(earned.reward_id, 10), [_use(earned, name) for name in earned.values], books.now)
        books.keep(ids.unit_key(showing.unit), unit)


def _credit(books: Books, key: str, showing: Showing, slot: int, earned: Earned) -> FeedbackReply:
    unit = books.unit(showing.unit) if showing.unit else None
    rewarded, values, marks = showing.rewarded or {}, earned.values, None
    if not showing.combines:
        values = {name: value for name, value in values.items() if not rewarded.get(name, 0) >> slot & 1}
    elif earned.reward_id is not None:
        marks = books.marks(marks_key := ids.marks_key(key, earned.reward_id), showing)
        values = {name: value for name, value in values.items() if (slot, name) not in marks.used}
    if is_named := bool(values.keys() - {PLAIN}):
        books.metrics = with_names(books.metrics, values)
    _remember(books, showing, earned)
    if not values:
        return {"status": "duplicate"}
    if marks:
        marks.used += [(slot, name) for name in values]
        books.keep(marks_key, marks)
    objective = books.config.objective
    # The objective's metrics go last, since the outcome may settle as soon as they have come.
    for name in sorted(values, key=objective.__contains__):
        books.log_feedback(showing, events.REWARD, events.Reward(values[name], earned.reward_id, slot, name))
        rewarded[name] = rewarded.get(name, 0) | 1 << slot
        if showing.charges or books.budgets:
            earlier = [charge for charge in showing.charges if charge.slot == slot]
            books.transaction.increments += books.budgets.spends(
                showing.arms[slot], earlier, name, values[name], books.clock
            )
        if unit is not None and books.config.caps and values[name] > 0 and name != SHOWINGS:
            arm = showing.arms[slot]
            caps.count(books, unit, caps.groups_counted(books, name, arm, books.catalogue.describe(arm).features))
            books.keep(ids.unit_key(showing.unit), unit)
    if books.config.history:
        history.take_reward(books, showing, slot, values)
    showing.rewarded = rewarded
    if showing.doubts and not showing.needs_activation:
        confirm_by_reward(showing.doubts, slot, range(len(showing.arms)))
    _save(books, key, showing, [(name, slot) for name, value in values.items() if value > 0])
    books.count("rewards")
    if is_named:
        books.count("named")
    # Where rewards or metrics combine, only the learner sees what is clipped: their total.
    elif not showing.combines and books.config.clips(values[PLAIN]) and objective == PLAIN_OBJECTIVE:
        books.count("clipped")
        return {"status": "accepted", "clipped": True}
    return {"status": "accepted"}


def _save(books: Books, key: str, showing: Showing, above_zero: Iterable[tuple[str, int]] = ()) -> None:
    """The showing, and what follows from it: its hold, and its unit's view of it."""
    books.keep(key, showing)
    books.hold(key, showing)
    if showing.unit and (shown := (unit := books.unit(showing.unit)).find(key)):
        shown.seen, shown.has_doubts = showing.seen, bool(showing.doubts)
        for name, slot in above_zero:
            shown.above_zero = shown.above_zero or {}
            shown.above_zero[name] = shown.above_zero.get(name, 0) | 1 << slot
        books.keep(ids.unit_key(showing.unit), unit)


def activate(books: Books, key: str, showing: Showing, slots: list[int] | None) -> FeedbackReply:
    _check_not_voided(showing)
    named = [_ALL_SLOTS] if slots is None else sorted({_slot(slot, showing) for slot in slots}) or [_NO_SLOTS]
    if not (new := [part for part in named if part not in showing.activations]):
        return {"status": "duplicate"}
    # An entry for each slot, so that a caller with no key cannot fill the log with every subset of them.
    for part in new:
        seen = None if part == _ALL_SLOTS else [] if part == _NO_SLOTS else [part]
        books.log_feedback(showing, events.ACTIVATION, events.Activation(seen))
        confirm_by_activation(showing.doubts or {}, seen, range(len(showing.arms)))
    showing.activations += tuple(new)
    _save(books, key, showing)
    return {"status": "accepted"}


def activate_all(books: Books, key: str) -> None:
    if showing := books.showing(key):
        activate(books, key, showing, None)


def void(books: Books, key: str, showing: Showing) -> FeedbackReply:
    unit = books.unit(showing.unit) if showing.unit else UnitRecord()
    shown = unit.find(key)
    holder = shown or showing
    if showing.is_voided or holder.repeat == Repeat.TAKEN_BACK:
        return {"status": "duplicate"}
    books.keep(ids.unit_key(showing.unit) if shown else key, unit if shown else showing)
    if holder.repeat == Repeat.SEPARATE:
        holder.repeat = Repeat.TAKEN_BACK
        return {"status": "accepted"}
    if shown:
        rewarded = sum(1 << slot for slot in range(len(shown.arms)) if showing.is_rewarded(slot))
        unit.uncount(shown, ~(rewarded & showing.seen))
        unit.showings.remove(shown)
        if (assignment := unit.assignment(shown.side)) and not (assignment.was_seen or unit.showing_of(shown.side)):
            unit.unassign(shown.side)
    books.log_feedback(showing, events.VOID, None)
    # A slot that has been rewarded was evidently shown, and stays charged.
    for charge in showing.charges:
        if charge.amount and not showing.is_rewarded(charge.slot):
            books.transaction.increments.append(charge.refund)
            charge.amount = 0
    showing.is_voided = True
    _save(books, key, showing)
    return {"status": "accepted"}


def _rewarded_slot(earned: Earned, showing: Showing) -> int:
    slot = None if earned.slot is None else _slot(earned.slot, showing)
    if earned.arm is None:
        if slot is None and len(showing.arms) > 1:
            message = 'This decision filled several slots. Add the "slot" or the "arm" that earned it.'
            raise Invalid(message, "slot_required")
        return slot or 0
    if str(earned.arm) not in showing.arms:
        raise Invalid(f"This decision did not show the arm {quoted(earned.arm)}.", "unknown_slot")
    if slot not in (None, found := showing.arms.index(str(earned.arm))):
        raise Invalid(f"The arm {quoted(earned.arm)} was in slot {found}, not in {quoted(earned.slot)}.")
    return found


def _slots_named(named: int | str, showing: Showing) -> list[int]:
    known = showing.slot_names if isinstance(named, str) else range(len(showing.arms))
    return [slot for slot, name in enumerate(known) if name == named]


def _slot(named: int | str, showing: Showing) -> int:
    if slots := _slots_named(named, showing):
        return slots[0]
    message = f"This decision has no slot {quoted(named)}: it filled {len(showing.arms)}, numbered from 0."
    raise Invalid(message, "unknown_slot")
