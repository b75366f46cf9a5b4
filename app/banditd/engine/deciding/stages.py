"""The stages of a decision, in order.

    plan      the context's features, the arms on offer, and the slots to fill
    then, for each slot:
      encode    features and arm ids to the model's indices
      predict   each arm's reward
      explore   from predictions to a probability for each arm
      draw      one arm, and its propensity
    record    the decision as the log keeps it

Replay calls `choose`, which is the four stages of one slot.
"""

from collections.abc import Generator, Sequence
from typing import TypeVar

import msgspec
import numpy as np

from banditd.engine.deciding.draw import Choice, draw
from banditd.engine.deciding.layout import ONE_SLOT, layout_of
from banditd.engine.deciding.offer import Offer, make_offer
from banditd.engine.deciding.slate import Filling, Plan, Slate
from banditd.engine.model.model import Model
from banditd.features.flatten import Features, flatten
from banditd.records.errors import Invalid
from banditd.records.events import Decision, Rule, Slot
from banditd.records.limits import Limits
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


def plan(request: DecideRequest, listed: Offer, rollout: float, limits: Limits, rng: np.random.Generator) -> Plan:
    """`listed` is the bandit's own arms. This is the only stage that refuses a request."""
    offer = listed if request.arms is None else make_offer(request.arms, limits, listed)
    if not offer.ids:
        raise Invalid(
            f'There are no arms to choose from. Send some in "arms", or leave that field out and list them '
            f"with PATCH /bandits/{request.bandit}.",
            "no_arms",
        )
    return Plan(flatten(request.context, limits), offer, layout_of(request, offer, rollout, limits, rng))


def fill(model: Model, plans: Sequence[Plan], floor: float, rng: np.random.Generator) -> list[Slate]:
    return at_once(fill_in_steps(model, plans, floor, rng))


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
        prediction = model.policy.predict(batch, rng)
        probabilities = model.policy.explore(batch, prediction, rng)
        probabilities, chosen, by_floor = draw(probabilities, floor, rng)
        traces = model.policy.trace(batch, prediction, chosen, rng)
        for at in np.flatnonzero(by_floor):
            traces[at] = []
        made = map(Choice, chosen.tolist(), probabilities.tolist(), model.as_rewards(prediction.mean).tolist(), traces)
        choices.update(zip(rows, made, strict=True))
    return [choices[row] for row in range(len(offers))]


def record(id: str, request: DecideRequest, planned: Plan, slate: Slate, model_version: int, rule: Rule) -> Decision:
    _, offer, layout = planned
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    (slots, chances, _), context = slate, msgspec.Raw(msgspec.json.encode(request.context))
    event = Decision(id, context, offer.sent, chances, slots, model_version, digests, rule, request.deferred)
    event.unit = request.unit
    if layout is not ONE_SLOT:
        event.slot_names = request.slot_names or []
        _, event.excluded, event.baseline, event.rollout, event.by_baseline, event.key_group = layout
    return event
