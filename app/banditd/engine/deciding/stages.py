"""The stages of a decision, in order.

    plan      the context's features, the arms that the rules allow, a shortlist if they are many, and the slots
    then, for each slot:
      encode      features and arm ids to the model's indices
      predict     each arm's reward
      explore     from each arm's worth, which is its value times that less its cost, to its probability
      constrain   those probabilities, to the arms' minimum and maximum shares
      draw        one arm, and its propensity
    record    the decision as the log keeps it

Replay calls `choose`, which is the stages of one slot.
"""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np

from banditd.engine.catalogue.offering import Setting, offer_for
from banditd.engine.deciding.draw import Choice, draw
from banditd.engine.deciding.layout import ONE_SLOT, layout_of
from banditd.engine.deciding.offer import Offer
from banditd.engine.deciding.shares import ShareRules, Shares
from banditd.engine.deciding.slate import Filling, Plan, Slate
from banditd.engine.model.model import Model
from banditd.features.flatten import Features, flatten
from banditd.records.errors import Invalid
from banditd.records.events import Decision, Rule, Slot
from banditd.records.requests import DecideRequest

_ARMS_A_BATCH = 8192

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


def plan(request: DecideRequest, setting: Setting, rng: np.random.Generator, offer: Offer | None = None) -> Plan:
    """This is the only stage that refuses a request. A caller who already has its `offer` may give it."""
    context = flatten(request.context, setting.limits)
    if not (offer := offer or offer_for(request, context, setting, rng)).ids:
        if request.arms or (request.arms is None and setting.catalogue):
            raise Invalid(
                'No arm is left on offer: each is ruled out by its budget, dates, "enabled" or "when", or by the '
                'request\'s "where" or "without". Show your own default, or list an arm that has no rules.',
                "no_arms",
            )
        raise Invalid(
            f'There are no arms to choose from. Send some in "arms", or leave that field out and list them '
            f"with PATCH /bandits/{request.bandit}.",
            "no_arms",
        )
    layout = layout_of(request, offer, setting.catalogue.rows, setting.config.rollout, setting.limits, rng)
    return Plan(context, offer, layout)


def fill(model: Model, plans: Sequence[Plan], floor: float, rng: np.random.Generator) -> list[Slate]:
    return at_once(fill_in_steps(model, plans, floor, rng))


def fill_under_rules(
    setting: Setting, shares: Shares, plans: Sequence[Plan], rng: np.random.Generator
) -> Steps[list[Slate]]:
    model, floor, rules = setting.model, setting.config.min_exploration, setting.catalogue.shares
    if not rules:
        return (yield from fill_in_steps(model, plans, floor, rng))
    slates = []
    for planned in plans:  # One by one, since each decision changes what the shares need of the next.
        shares.offered(planned.offer, rules)
        filling = Filling(planned)
        while filling.left:
            filling.place(_choose_within_shares(model, filling, shares, rules, floor, rng))
            yield
        slates.append(filling.slate)
    return slates


def _choose_within_shares(
    model: Model, filling: Filling, shares: Shares, rules: ShareRules, floor: float, rng: np.random.Generator
) -> Choice:
    offer = filling.offer.among(filling.left)

    def explore_among(arms: list[int]) -> np.ndarray:
        batch = model.encode([filling.context], [offer.among(arms)])
        probabilities: np.ndarray = model.policy.explore(batch, model.policy.predict(batch, rng), rng)[0]
        return probabilities

    constrain = partial(shares.constrain, offer, rules, filling.is_last_slot, explore_among, floor)
    return choose(model, [filling.context], [offer], floor, rng, constrain)[0]


def fill_in_steps(model: Model, plans: Sequence[Plan], floor: float, rng: np.random.Generator) -> Steps[list[Slate]]:
    """Chooses for the first slot of every plan, then for the second of those that have one, and so on."""
    if all(each.layout is ONE_SLOT for each in plans):
        choices = choose(model, [each.context for each in plans], [each.offer for each in plans], floor, rng)
        return [Slate([Slot(arm, chances[arm], trace)], chances, scores) for arm, chances, scores, trace in choices]
    fillings = list(map(Filling, plans))
    while unfilled := [filling for filling in fillings if filling.left]:
        offers = [filling.offer.among(filling.left) for filling in unfilled]
        choices = choose(model, [filling.context for filling in unfilled], offers, floor, rng)
        for filling, choice in zip(unfilled, choices, strict=True):
            filling.place(choice)
        yield
    return [filling.slate for filling in fillings]


def choose(
    model: Model,
    contexts: Sequence[Features],
    offers: Sequence[Offer],
    floor: float,
    rng: np.random.Generator,
    constrain: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> list[Choice]:
    """One arm from each offer. `floor` is the share of decisions that is spread evenly over the arms.

    `constrain` takes an offer's probabilities and worths, and gives other probabilities.
    """
    # A policy takes requests with equally many arms together, in batches of bounded memory.
    batches: dict[tuple[int, int], list[int]] = {}
    for row, offer in enumerate(offers):
        batches.setdefault((len(offer.ids), row * len(offer.ids) // _ARMS_A_BATCH), []).append(row)
    choices: dict[int, Choice] = {}
    for rows in batches.values():
        batch = model.encode([contexts[row] for row in rows], [offers[row] for row in rows])
        prediction = model.policy.predict(batch, rng)
        probabilities = model.policy.explore(batch, prediction, rng)
        is_moved: np.ndarray | bool = False
        if constrain:
            worth = prediction.mean if batch.prices is None else batch.prices[0] * prediction.mean - batch.prices[1]
            own, probabilities = probabilities, np.array(list(map(constrain, probabilities, worth)))
            is_moved = (probabilities != own).any(axis=1)
        probabilities, chosen, by_floor = draw(probabilities, floor, rng)
        traces = model.policy.trace(batch, prediction, chosen, rng)
        for at in np.flatnonzero(by_floor | is_moved):  # The policy's own account of the choice would be untrue.
            traces[at] = []
        made = map(Choice, chosen.tolist(), probabilities.tolist(), model.as_rewards(prediction.mean).tolist(), traces)
        choices.update(zip(rows, made, strict=True))
    return [choices[row] for row in range(len(offers))]


def record(id: str, request: DecideRequest, planned: Plan, slate: Slate, model_version: int, rule: Rule) -> Decision:
    _, offer, layout = planned
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    (slots, chances, _), context = slate, msgspec.Raw(msgspec.json.encode(request.context))
    event = Decision(id, context, offer.sent, chances, slots, model_version, digests, rule, request.deferred)
    event.unit, event.is_shortlist = request.unit, offer.is_shortlist
    if offer.prices is not None:
        event.values, event.costs = offer.prices.tolist()
    if layout is not ONE_SLOT:
        event.slot_names = request.slot_names or []
        _, event.excluded, event.baseline, event.rollout, event.by_baseline, event.key_group = layout
    return event
