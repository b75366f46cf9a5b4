"""The stages of a decision, in order.

    plan      the context's features, the arms that the rules allow, a shortlist if they are many, what history says
              of them, and the slots
    then, for each slot:
      encode      features and arm ids to the model's indices
      predict     each arm's reward
      explore     from each arm's worth, which is its value times that less its cost, to its probability. Under
                  `goal: decide`, a contest gives the first slot's probabilities instead
      constrain   those probabilities, to the arms' minimum and maximum shares
      draw        one arm, and its propensity
    record    the decision as the log keeps it

Replay calls `choose`, which is the stages of one slot.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from banditd.engine.catalogue.offering import Group, Setting, offer_for
from banditd.engine.catalogue.variety import slate_limits
from banditd.engine.deciding.draw import Choice
from banditd.engine.deciding.layout import ONE_SLOT, layout_of
from banditd.engine.deciding.offer import Offer
from banditd.engine.deciding.predicted import Predicted
from banditd.engine.deciding.shares import Debts, ShareRules, Shares, constrained
from banditd.engine.deciding.slate import Filling, Plan, Slate
from banditd.engine.history.interest import Interest, Past
from banditd.engine.model.model import Model
from banditd.features.flatten import Features, flatten
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid, history_off
from banditd.records.events import Decision, Rule, Slot, candidates
from banditd.records.objective import PLAIN_OBJECTIVE
from banditd.records.requests import DecideRequest

_ARMS_A_BATCH, _MANY_ARMS = 8192, 32
# A share makes up for luck only between batches, so these are kept short.
_ROWS_A_HELD_BATCH = 128

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Work that yields wherever its caller may do something else, and returns its result."""


def at_once(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result


def plan(
    request: DecideRequest,
    setting: Setting,
    rng: np.random.Generator,
    offer: Offer | None = None,
    room: Mapping[Group, int] | None = None,
    past: Past | None = None,
) -> Plan:
    """This is the only stage that refuses a request. A caller who already has its `offer` may give it.

    `room` is how many more showings its unit's caps allow, for the groups of which it could get too many.
    """
    context, catalogue = flatten(request.context, setting.limits), setting.catalogue
    capped = [group for group, left in room.items() if left <= 0] if room else ()
    interest = None
    if setting.config.history:
        named = list(map(str, request.similar_to or ()))
        interest = Interest(setting.recommender, catalogue, past or Past(), named, context)
    elif request.similar_to:
        raise history_off('"similar_to"')
    if not (offer := offer or offer_for(request, context, setting, rng, capped, interest)).ids:
        if request.arms or (request.arms is None and setting.catalogue):
            raise Invalid(
                'No arm is left on offer: each is ruled out by its budget, dates, "enabled" or "when", by its campaign '
                'or a cap, or by the request\'s "where" or "without". Show your own default, or list an arm that has '
                "no rules.",
                "no_arms",
            )
        raise Invalid(
            f'There are no arms to choose from. Send some in "arms", or leave that field out and list them '
            f"with PATCH /bandits/{request.bandit}.",
            "no_arms",
        )
    if interest:
        offer = interest.described(offer, rng, explains=request.explain)
    layout = layout_of(request, offer, setting.catalogue.rows, setting.config.rollout, setting.limits, rng)
    if layout.slots > 1 and (request.max_per or room is not None or catalogue.campaigns):
        limits, rooms = slate_limits(request, offer, setting, room, layout.slots)
        layout = layout._replace(limits=limits, rooms=rooms)
    if setting.config.goal == "decide" and not offer.is_shortlist:
        first = [offer.ids[arm] for arm in candidates(len(offer.ids), [], layout.excluded)]
        offer = replace(offer, contenders=frozenset(setting.model.contests.to_sample(first)))
    return Plan(context, offer, layout)


def fill(model: Model, plans: Sequence[Plan], floor: float, rng: np.random.Generator) -> list[Slate]:
    return at_once(_fill_together(model, plans, floor, rng, None))


def fill_under_rules(
    setting: Setting, shares: Shares, plans: Sequence[Plan], rng: np.random.Generator
) -> Steps[list[Slate]]:
    model, floor, rules = setting.model, setting.config.min_exploration, setting.catalogue.shares
    holding = _Holding(shares, rules) if rules else None
    # A slate goes alone where its slots can share one dear prediction, or where each slot changes what shares need.
    if any(each.layout.slots > 1 and (rules or len(each.offer.ids) >= _MANY_ARMS) for each in plans):
        slates = []
        for planned in plans:
            slates.append((yield from _fill_alone(model, planned, floor, rng, holding)))
        return slates
    return (yield from _fill_together(model, plans, floor, rng, holding))


class _Holding(NamedTuple):
    shares: Shares
    rules: ShareRules

    def constrain(self, filling: Filling, predicted: Predicted, row: int) -> list[float]:
        """The probabilities for a filling's next slot, which is this row of the prediction."""
        offer, left = filling.offer, filling.left
        if not filling.slots:
            filling.debts = Debts(self.shares.of(offer.ids, self.rules))
        accounts = self.shares.of(offer.ids if len(left) == len(offer.ids) else offer.among(left).ids, self.rules)
        explored, worth = predicted.as_lists
        probabilities = constrained(
            accounts,
            explored[row],
            worth[row],
            partial(predicted.explore_among, row),
            is_last_slot=filling.is_last_slot,
        )
        filling.expect(probabilities)
        return probabilities


def _fill_alone(
    model: Model, planned: Plan, floor: float, rng: np.random.Generator, holding: _Holding | None
) -> Steps[Slate]:
    filling, whole = Filling(planned), Predicted(model, [planned.context], [planned.offer], rng)
    while filling.left:
        predicted = whole.among(filling.left)
        filling.place(predicted.drawn(floor, holding and [holding.constrain(filling, predicted, 0)])[0])
        yield
    return filling.slate


def _fill_together(
    model: Model, plans: Sequence[Plan], floor: float, rng: np.random.Generator, holding: _Holding | None
) -> Steps[list[Slate]]:
    """Chooses for the first slot of every plan, then for the second of those that have one, and so on."""
    if not holding and all(each.layout is ONE_SLOT for each in plans):
        choices = choose(model, [each.context for each in plans], [each.offer for each in plans], floor, rng)
        return [Slate([Slot(arm, chances[arm], trace)], chances, scores) for arm, chances, scores, trace in choices]
    fillings = list(map(Filling, plans))
    while unfilled := [filling for filling in fillings if filling.left]:
        offers = [filling.offer.among(filling.left) for filling in unfilled]
        contexts, most = [filling.context for filling in unfilled], _ROWS_A_HELD_BATCH if holding else _ARMS_A_BATCH
        for rows, predicted in _in_batches(model, contexts, offers, rng, most):
            held = holding and [holding.constrain(unfilled[row], predicted, at) for at, row in enumerate(rows)]
            for row, choice in zip(rows, predicted.drawn(floor, held), strict=True):
                unfilled[row].place(choice)
        yield
    return [filling.slate for filling in fillings]


def choose(
    model: Model, contexts: Sequence[Features], offers: Sequence[Offer], floor: float, rng: np.random.Generator
) -> list[Choice]:
    """One arm from each offer. `floor` is the share of decisions that is spread evenly over the arms."""
    choices: dict[int, Choice] = {}
    for rows, predicted in _in_batches(model, contexts, offers, rng):
        choices.update(zip(rows, predicted.drawn(floor, None), strict=True))
    return [choices[row] for row in range(len(offers))]


def _in_batches(
    model: Model,
    contexts: Sequence[Features],
    offers: Sequence[Offer],
    rng: np.random.Generator,
    most_rows: int = _ARMS_A_BATCH,
) -> Iterator[tuple[list[int], Predicted]]:
    """A policy takes requests with equally many arms together, in batches of bounded memory."""
    batches: dict[tuple[int, int, int], list[int]] = {}
    for row, offer in enumerate(offers):
        batches.setdefault((len(offer.ids), row * len(offer.ids) // _ARMS_A_BATCH, row // most_rows), []).append(row)
    for rows in batches.values():
        yield rows, Predicted(model, [contexts[row] for row in rows], [offers[row] for row in rows], rng)


def record(
    id: str,
    request: DecideRequest,
    context: bytes,
    planned: Plan,
    slate: Slate,
    model_version: int,
    config: BanditConfig,
    rule: Rule,
) -> Decision:
    _, offer, layout = planned
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    event = Decision(
        id,
        msgspec.Raw(context),
        offer.sent,
        slate.probabilities,
        slate.slots,
        model_version,
        digests,
        rule,
        request.deferred,
    )
    event.unit, event.is_shortlist = request.unit, offer.is_shortlist
    if config.objective != PLAIN_OBJECTIVE:
        event.objective = config.objective
    if offer.prices is not None:
        event.values, event.costs = offer.prices.tolist()
    if offer.signals is not None:
        event.signals = offer.signals.tolist()
    if layout is not ONE_SLOT:
        event.slot_names, event.rollout = request.slot_names or [], config.rollout
        _, event.excluded, event.baseline, _, event.by_baseline, event.key_group, event.forced, *_ = (
            slate.layout or layout
        )
    return event
