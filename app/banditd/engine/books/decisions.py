"""What a request is answered with: its own id's first answer, its unit's assignment, or else a new draw."""

import hashlib
from collections import Counter

import msgspec

from banditd.engine.books import caps, ids, sticky
from banditd.engine.books.books import Books
from banditd.engine.books.feedback import activate_all
from banditd.engine.books.history import past_of
from banditd.engine.books.order import Order
from banditd.engine.books.showing import FINGERPRINT_LENGTH, Recommendation, Showing
from banditd.engine.books.unit import Assignment, OpenShowing, Repeat, Side
from banditd.engine.deciding.slate import Plan, Slate
from banditd.engine.deciding.stages import record
from banditd.engine.history.kinds import kinds_of
from banditd.engine.joining.visibility import Doubt
from banditd.records.arms import SHOWINGS
from banditd.records.errors import Conflict, quoted
from banditd.records.events import Slot
from banditd.records.fields import DescribedArm, FeatureTest
from banditd.records.requests import DecideReply, DecideRequest

_DEFAULTS = {name: field.default for name, field in DecideRequest.model_fields.items()}


class OverBudget(Exception):
    """An arm that the order was offered has since run out. Nothing was changed, and it must be planned again."""


class Undrawn(Exception):
    """The order needs its draw after all, and first a new plan if it has no `setting`. Nothing was changed."""


def note_unit(books: Books, order: Order) -> None:
    """If caps leave it another room than it was planned with, it must be planned again. History may be a moment old."""
    if order.unit and books.config.history and order.past is None:
        order.past = past_of(books.unit(order.unit))
        order.unplan()
    is_capped = order.unit and books.config.caps
    room = caps.room_of(books, books.unit(order.unit), order.request.slots or 1) if is_capped else None
    if room != order.room:
        order.room = room
        order.unplan()


def needs_draw(books: Books, order: Order) -> bool:
    """As the books stand. Orders before it in the batch may yet change that."""
    if order.slate or not order.planned:
        return False
    return not ((order.key and _open_showing(books, order.key)) or (order.unit and sticky.kept_by(books, order)))


def answer(books: Books, order: Order) -> DecideReply:
    order.is_shown = False
    if order.key and (first := _open_showing(books, order.key)):
        return _first_answer(order, first)
    if order.room is not None:
        note_unit(books, order)
        if not order.setting:
            raise Undrawn
    if order.unit and (kept := sticky.kept_by(books, order)):
        return _repeat(books, order, *kept)
    if order.refusal:
        raise order.refusal
    if not (order.slate and order.planned):
        raise Undrawn
    layout = order.planned.layout
    if books.budgets and not books.spending.admits(order.planned.offer.ids, layout.slots, layout.rooms):
        raise OverBudget
    order.is_shown = True
    return _show(books, order, order.planned, order.slate, None)


def _open_showing(books: Books, key: str) -> Showing | None:
    showing = books.showing(key)
    return showing if showing and books.now <= showing.deadline else None


def _first_answer(order: Order, first: Showing) -> DecideReply:
    if first.receipt[:FINGERPRINT_LENGTH] == _fingerprint(order.request):
        reply: DecideReply = msgspec.json.decode(first.receipt[FINGERPRINT_LENGTH:])
        return reply
    raise order.refusal or Conflict(
        f"Decision id {quoted(order.request.decision_id)} is in use for a different request. "
        "Give each decision its own id.",
        "decision_id_in_use",
    )


def _fingerprint(request: DecideRequest) -> bytes:
    fields = vars(request)
    given = {name: fields[name] for name in request.model_fields_set if fields[name] != _DEFAULTS[name]}
    return hashlib.sha256(_encode_sorted(given)).hexdigest()[:FINGERPRINT_LENGTH].encode()


def _given_fields(part: DescribedArm | FeatureTest) -> dict[str, object]:
    names = (FeatureTest if isinstance(part, FeatureTest) else DescribedArm).model_fields
    return {name: value for name in names if (value := getattr(part, name)) is not None}


_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=_given_fields).encode


def _repeat(books: Books, order: Order, assignment: Assignment, planned: Plan) -> DecideReply:
    unit, request = books.unit(order.unit), order.request
    shown = unit.showing_of(assignment.side)
    if shown is None or sticky.is_counted(books, assignment, planned, order):
        return _show_again(books, order, assignment, planned)
    repeat = Repeat.SEPARATE if request.deferred or shown.seen else Repeat.NONE
    if not request.deferred and (shown.has_doubts or shown.seen != (1 << len(shown.arms)) - 1):
        activate_all(books, shown.key)
    if shown.repeat != repeat or shown is not unit.showings[-1]:
        shown.repeat = repeat
        if shown is not unit.showings[-1]:
            unit.showings.remove(shown)
            unit.showings.append(shown)
            shown.turn = books.next_turn()
        books.keep(ids.unit_key(order.unit), unit)
    reply = _reply(ids.id_of(shown.key, books.name), order, assignment, is_repeat=True)
    if order.key:
        receipt = _fingerprint(request) + msgspec.json.encode(reply)
        books.keep(order.key, Showing(shown.deadline, 0, [], receipt=receipt, alias_of=shown.key))
    return reply


def _show_again(books: Books, order: Order, assignment: Assignment, planned: Plan) -> DecideReply:
    """In a window of its own."""
    narrowed, was_seen = sticky.narrowed_to(assignment, planned, order), books.unit(order.unit).has_seen(assignment)
    arms = narrowed.offer.ids
    if books.budgets and (not was_seen or sticky.is_counted(books, assignment, planned, order)):
        rooms = Counter(map(books.catalogue.campaign_of, arms))
        if not books.spending.admits(arms, len(arms), rooms, is_paced=False):
            raise OverBudget
    slots = [Slot(at, propensity) for at, propensity in enumerate(assignment.propensities)]
    return _show(books, order, narrowed, Slate(slots, [], []), assignment)


def _show(books: Books, order: Order, planned: Plan, slate: Slate, kept: Assignment | None) -> DecideReply:
    """Opens a window. `kept` is the assignment that it repeats, if it is no new draw."""
    request, offer = order.request, planned.offer
    # The unit is read first, since nothing may be changed by an order that cannot go on.
    unit = books.unit(order.unit) if order.unit else None
    decision_id = request.decision_id or books.new_id(is_filed=not order.unit)
    drawn = kept or assignment_of(planned, slate, order.model_version, books.now)
    reply = _reply(decision_id, order, drawn, is_repeat=kept is not None)
    decision = record(
        decision_id, request, order.context, planned, slate, drawn.model_version, books.config, books.rule
    )
    decision.repeat = kept is not None
    arms = [offer.ids[slot.arm] for slot in slate.slots]
    if books.catalogue.has_campaigns:
        for slot, arm in zip(slate.slots, arms, strict=True):
            slot.campaign = books.catalogue.campaign_of(arm)
    shape = Recommendation if books.config.history else Showing
    showing = shape(books.deadline, books.log_decision(decision, order.unit), arms, decision.rule.combines)
    if offer.descriptions:
        books.described[id(offer.descriptions)] = offer.descriptions
    if request.deferred:
        showing.doubts = dict.fromkeys(range(len(arms)), Doubt.UNKNOWN)
        showing.needs_activation = not decision.rule.reward_activates
    if request.slot_names:
        showing.slot_names = tuple(request.slot_names[: len(arms)])
    key = order.key or ids.showing_key(decision_id, books.name)
    if books.budgets:
        showing.charges = books.spending.charges(arms, is_first_sight=not (kept and unit and unit.has_seen(kept)))
        books.hold(key, showing)
    if order.key:
        showing.receipt = _fingerprint(request) + msgspec.json.encode(reply)
    if isinstance(showing, Recommendation):
        showing.kinds = kinds_of(planned.context)
        if unit is not None:
            unit.kinds, unit.active = showing.kinds, books.now
    if unit is not None:
        side = drawn.side if books.sticky_ms else Side.NONE
        if not kept:
            for superseded in (side,) if side else (Side.POLICY, Side.BASELINE):
                unit.unassign(superseded)
            unit.assignments += [drawn] if side else []
        showing.unit = order.unit
        unit.add(OpenShowing(key, books.deadline, arms, showing.seen, side, books.next_turn()))
        if books.config.caps:
            unit.showings[-1].counted = counted = [
                (number, *keys, books.now)
                for number, (arm, slot) in enumerate(zip(arms, slate.slots, strict=True))
                for keys in caps.groups_counted(books, SHOWINGS, arm, offer.features[slot.arm])
            ]
            caps.count(books, unit, [each[1:3] for each in counted])
        books.keep(ids.unit_key(order.unit), unit)
    books.open(key, showing, planned, slate, is_filed=not (order.key or order.unit))
    return reply


def assignment_of(planned: Plan, slate: Slate, model_version: int, now: int) -> Assignment:
    arms, propensities = [planned.offer.sent[slot.arm] for slot in slate.slots], [s.propensity for s in slate.slots]
    return Assignment(sticky.side_of(planned), now, arms, propensities, model_version)


def unlogged_answer(order: Order, decision_id: str) -> DecideReply:
    """For an order that has been drawn, where the books cannot be read."""
    assert order.planned and order.slate
    drawn = assignment_of(order.planned, order.slate, order.model_version, 0)
    return {**_reply(order.request.decision_id or decision_id, order, drawn, is_repeat=False), "logged": False}


def _reply(decision_id: str, order: Order, drawn: Assignment, *, is_repeat: bool) -> DecideReply:
    request = order.request
    reply: DecideReply = {
        "decision_id": decision_id,
        "arm": drawn.arms[0],
        "propensity": drawn.propensities[0],
        "model_version": drawn.model_version,
        "logged": True,
        "source": "baseline" if drawn.side == Side.BASELINE else "policy",
    }
    if request.slots:
        pairs = zip(drawn.arms, drawn.propensities, strict=True)
        reply["slate"] = [{"arm": arm, "propensity": propensity} for arm, propensity in pairs]
    if request.explain and not is_repeat and order.planned and order.slate:
        arms, scores = order.planned.offer.ids, order.slate.scores
        reply["probabilities"] = dict(zip(arms, order.slate.probabilities, strict=True))
        reply["scores"] = {arm: score for arm, score in zip(arms, scores, strict=True) if score is not None}
        if (reasons := order.planned.offer.reasons) is not None:
            reply["because"] = {arm: reasons[arm] for arm in map(str, drawn.arms) if arm in reasons}
    if order.unit:
        reply["repeat"] = is_repeat
    return reply
