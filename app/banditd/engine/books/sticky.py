"""When a unit keeps its assignment, and whether a repeat of it is a showing of its own."""

from collections.abc import Sequence

import numpy as np

from banditd.engine.books import caps
from banditd.engine.books.books import Books
from banditd.engine.books.order import Order
from banditd.engine.books.unit import Assignment, Side
from banditd.engine.catalogue.variety import slate_limits
from banditd.engine.deciding.descriptions import UNDESCRIBED
from banditd.engine.deciding.layout import Limit
from banditd.engine.deciding.offer import Offer, offer_of
from banditd.engine.deciding.slate import Plan
from banditd.records.arms import SHOWINGS
from banditd.records.fields import ArmId


def side_of(planned: Plan) -> Side:
    return Side.BASELINE if planned.layout.by_baseline else Side.POLICY


def kept_by(books: Books, order: Order) -> tuple[Assignment, Plan] | None:
    if books.sticky_ms and (unit := books.unit(order.unit)).assignments:
        for planned in filter(None, (order.unpaced, order.planned)):
            assignment = unit.assignment(side_of(planned))
            if assignment and books.now < assignment.made + books.sticky_ms and _fits(assignment, planned, order):
                return assignment, planned
    return None


def _fits(assignment: Assignment, planned: Plan, order: Order) -> bool:
    offer, request, shown = planned.offer, order.request, list(map(str, assignment.arms))
    if len(shown) > (request.slots or 1) or not all(map(offer.may_keep or offer.ids.__contains__, shown)):
        return False
    excluded = [set(map(str, each)) for each in request.exclude or ()]
    if any(arm in barred for arm, barred in zip(shown, excluded, strict=False)):
        return False
    if len(shown) > 1 and _limits_among(shown, len(shown), planned, order):
        return False
    if len(shown) >= planned.layout.slots:
        return True
    # A short slate stands only while no arm could fill its next slot.
    barred_next = set(shown).union(*excluded[len(shown) :][:1])
    arms = shown + [arm for arm in offer.ids if arm not in barred_next]
    limits, taken = _limits_among(arms, len(shown) + 1, planned, order), set(range(len(shown)))
    return len(taken.union(*(members for members, most in limits if len(members & taken) >= most))) == len(arms)


def _limits_among(arms: list[str], slots: int, planned: Plan, order: Order) -> list[Limit]:
    """A kept arm may be resting or off the shortlist, so the plan's own limits say nothing of it."""
    setting = order.setting
    assert setting
    if not (order.request.max_per or order.room is not None or setting.catalogue.campaigns):
        return []
    return slate_limits(order.request, _offer_of(arms, planned, order), setting, order.room, slots)[0]


def is_counted(books: Books, assignment: Assignment, planned: Plan, order: Order) -> bool:
    """Whether a budget or a cap counts its showings. Each repeat is then one of its own, to be billed or given back."""
    budgets = books.budgets
    if not (budgets or books.config.caps):
        return False
    offer = _offer_of(assignment.arms, planned, order)
    return any(budgets.flights[at].budget.of == SHOWINGS for arm in offer.ids for at in budgets.places_of(arm)) or any(
        caps.groups_counted(books, SHOWINGS, *arm) for arm in zip(offer.ids, offer.features, strict=True)
    )


def narrowed_to(assignment: Assignment, planned: Plan, order: Order) -> Plan:
    """The plan of a repeat that opens a new window."""
    layout = planned.layout._replace(excluded=[], baseline=[], limits=[])
    return Plan(planned.context, _offer_of(assignment.arms, planned, order), layout)


def _offer_of(sent: Sequence[ArmId], planned: Plan, order: Order) -> Offer:
    """These arms, as they are described and priced today."""
    assert order.setting
    catalogue, arms, descriptions, prices = order.setting.catalogue, tuple(map(str, sent)), [], []
    for arm in arms:
        source = planned.offer if arm in planned.offer.ids else catalogue.offer([catalogue.rows[arm]])
        at = source.ids.index(arm)
        descriptions.append(source.descriptions[at] if source.descriptions else UNDESCRIBED)
        prices.append((1.0, 0.0) if source.prices is None else tuple(source.prices[:, at]))
    offer = offer_of(list(sent), arms, descriptions)
    offer.prices = np.array(prices).T if set(prices) != {(1.0, 0.0)} else None
    if (signals := planned.offer.signals) is not None and set(arms) <= set(planned.offer.ids):
        offer.signals = signals[list(map(planned.offer.ids.index, arms))]
    return offer
