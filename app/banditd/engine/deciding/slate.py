"""Fills a request's slots, one after another, from the policy or from the caller's baseline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banditd.engine.deciding.offer import Choice, Offer
from banditd.engine.model.model import Model
from banditd.features.flatten import Features
from banditd.records.events import Slot, candidates


class Layout(NamedTuple):
    """Arms are indices into the offer."""

    slots: int = 1
    excluded: list[list[int]] = []
    baseline: list[int] = []
    rollout: float = 1.0
    by_baseline: bool = False
    """The side of the rollout that the request fell on."""
    key_group: int | None = None


ONE_SLOT = Layout()


class Slate(NamedTuple):
    slots: list[Slot]
    probabilities: list[float]
    """Of each offered arm, for the first slot."""
    scores: Sequence[float | None]
    """Likewise; None for an excluded arm."""


def fill(
    model: Model,
    contexts: Sequence[Features],
    offers: Sequence[Offer],
    layouts: Sequence[Layout],
    floor: float,
    rng: np.random.Generator,
) -> list[Slate]:
    if all(layout is ONE_SLOT for layout in layouts):
        return [
            Slate([Slot(arm, probabilities[arm], trace)], probabilities, scores)
            for arm, probabilities, scores, trace in model.decide(contexts, offers, floor, rng)
        ]
    fillings = list(map(_Filling, contexts, offers, layouts))
    while unfilled := [filling for filling in fillings if filling.left]:
        offered = [filling.offer.among(filling.left) for filling in unfilled]
        choices = model.decide([filling.context for filling in unfilled], offered, floor, rng)
        for filling, choice in zip(unfilled, choices, strict=True):
            filling.place(choice)
    return [filling.slate for filling in fillings]


class _Filling:
    def __init__(self, context: Features, offer: Offer, layout: Layout) -> None:
        self.context, self.offer, self._layout = context, offer, layout
        self._scores: list[float | None] = [None] * len(offer.ids)
        self.slate = Slate([], [0.0] * len(offer.ids), self._scores)
        self.left = candidates(len(offer.ids), [], layout.excluded)
        self._baseline_chance = 1 - layout.rollout
        """That the baseline is choosing, given the slots so far. It makes a propensity cover both sides."""

    def place(self, choice: Choice) -> None:
        layout, slots, chance = self._layout, self.slate.slots, self._baseline_chance
        chosen, probabilities, trace = choice.arm, choice.probabilities, choice.trace
        if chance:
            baseline = self.left.index(self._baseline_arm())
            probabilities = [(1 - chance) * probability for probability in probabilities]
            probabilities[baseline] = min(probabilities[baseline] + chance, 1.0)
            if layout.by_baseline:
                chosen, trace = baseline, []
            self._baseline_chance = chance / probabilities[chosen] if chosen == baseline else 0.0
        if not slots:
            for arm, probability, score in zip(self.left, probabilities, choice.scores, strict=True):
                self.slate.probabilities[arm], self._scores[arm] = probability, score
        slots.append(Slot(self.left[chosen], probabilities[chosen], trace))
        self.left = candidates(len(self.offer.ids), slots, layout.excluded) if len(slots) < layout.slots else []

    def _baseline_arm(self) -> int:
        """Past the end of the caller's baseline, arms follow in the order offered."""
        slot, baseline = len(self.slate.slots), self._layout.baseline
        return baseline[slot] if slot < len(baseline) else self.left[0]
