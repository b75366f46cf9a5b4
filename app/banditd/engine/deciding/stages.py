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
from banditd.engine.deciding.shares import Shares
from banditd.engine.deciding.slate import Filling, Plan, Slate
from banditd.engine.model.model import Model
from banditd.features.flatten import Features, flatten
from banditd.policies.base import Offers, Prediction
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid
from banditd.records.events import Decision, Rule, Slot
from banditd.records.objective import PLAIN_OBJECTIVE
from banditd.records.requests import DecideRequest

_ARMS_A_BATCH, _MANY_ARMS = 8192, 32
Predictor = Callable[[list[int]], tuple[Offers, Prediction]]
"""Predicts for some arms of one plan's offer."""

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
    if not rules and all(each.layout.slots == 1 or len(each.offer.ids) < _MANY_ARMS for each in plans):
        return (yield from fill_in_steps(model, plans, floor, rng))
    slates = []
    # One by one: each decision changes what the shares need of the next, and a slate's slots share one prediction.
    for planned in plans:
        filling, offer = Filling(planned), planned.offer
        predicted_for = _predictor(model, planned, rng)
        debts = shares.offered(offer, rules)
        while left := filling.left:

            def explore_among(
                arms: list[int], left: list[int] = left, predict: Predictor = predicted_for
            ) -> np.ndarray:
                return np.ravel(model.policy.explore(*predict([left[arm] for arm in arms]), rng))

            constrain = partial(shares.constrain, offer.among(left), rules, filling.is_last_slot, explore_among)
            filling.place(_drawn(model, *predicted_for(left), floor, rng, constrain if rules else None)[0])
            shares.shown(offer.ids[filling.slate.slots[-1].arm], rules, debts)
            yield
        if planned.layout.by_baseline:
            debts.take_back()
        slates.append(filling.slate._replace(debts=debts))
    return slates


def _predictor(model: Model, planned: Plan, rng: np.random.Generator) -> Predictor:
    whole = model.encode([planned.context], [planned.offer])
    of_all = model.policy.predict(whole, rng)

    def predicted_for(arms: list[int]) -> tuple[Offers, Prediction]:
        if len(arms) == len(planned.offer.ids):
            return whole, of_all
        if prediction := model.policy.narrowed(of_all, arms):
            prices = None if whole.prices is None else whole.prices[:, :, arms]
            return Offers(whole.context, whole.arms[:, arms], None, prices=prices), prediction
        batch = model.encode([planned.context], [planned.offer.among(arms)])
        return batch, model.policy.predict(batch, rng)

    return predicted_for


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
    model: Model, contexts: Sequence[Features], offers: Sequence[Offer], floor: float, rng: np.random.Generator
) -> list[Choice]:
    """One arm from each offer. `floor` is the share of decisions that is spread evenly over the arms."""
    # A policy takes requests with equally many arms together, in batches of bounded memory.
    batches: dict[tuple[int, int], list[int]] = {}
    for row, offer in enumerate(offers):
        batches.setdefault((len(offer.ids), row * len(offer.ids) // _ARMS_A_BATCH), []).append(row)
    choices: dict[int, Choice] = {}
    for rows in batches.values():
        batch = model.encode([contexts[row] for row in rows], [offers[row] for row in rows])
        choices.update(zip(rows, _drawn(model, batch, model.policy.predict(batch, rng), floor, rng), strict=True))
    return [choices[row] for row in range(len(offers))]


def _drawn(
    model: Model,
    batch: Offers,
    prediction: Prediction,
    floor: float,
    rng: np.random.Generator,
    constrain: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> list[Choice]:
    """`constrain` takes an offer's probabilities and worths, and gives other probabilities."""
    probabilities = explored = model.policy.explore(batch, prediction, rng)
    if constrain:
        worth = prediction.mean if batch.prices is None else batch.prices[0] * prediction.mean - batch.prices[1]
        probabilities = np.array(list(map(constrain, explored, worth)))
    mixed, chosen, by_floor = draw(probabilities, floor, rng)
    traces = model.policy.trace(batch, prediction, chosen, rng)
    # Where the floor or a rule had a hand, the policy's own account of the choice would be untrue.
    for at in np.flatnonzero(by_floor | (probabilities != explored).any(axis=1) if constrain else by_floor):
        traces[at] = []
    return list(map(Choice, chosen.tolist(), mixed.tolist(), model.as_rewards(prediction.mean).tolist(), traces))


def record(
    id: str, request: DecideRequest, planned: Plan, slate: Slate, model_version: int, config: BanditConfig, rule: Rule
) -> Decision:
    _, offer, layout = planned
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    (slots, chances, *_), context = slate, msgspec.Raw(msgspec.json.encode(request.context))
    event = Decision(id, context, offer.sent, chances, slots, model_version, digests, rule, request.deferred)
    event.unit, event.is_shortlist = request.unit, offer.is_shortlist
    if config.objective != PLAIN_OBJECTIVE:
        event.objective = config.objective
    if offer.prices is not None:
        event.values, event.costs = offer.prices.tolist()
    if layout is not ONE_SLOT:
        event.slot_names, event.rollout = request.slot_names or [], config.rollout
        _, event.excluded, event.baseline, _, event.by_baseline, event.key_group, event.forced = layout
    return event
