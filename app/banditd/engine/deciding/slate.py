"""Fills a request's slots, one after another, from the policy or from the caller's baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from banditd.engine.deciding.draw import Choice
from banditd.engine.deciding.layout import Layout
from banditd.engine.deciding.offer import Offer
from banditd.engine.deciding.shares import Debts
from banditd.features.flatten import Features
from banditd.records.events import Slot, candidates


class Plan(NamedTuple):
    context: Features
    offer: Offer
    layout: Layout


class Slate(NamedTuple):
    slots: list[Slot]
    probabilities: list[float]
    """Of each offered arm, for the first slot."""
    scores: Sequence[float | None]
    """Likewise; None for an excluded arm."""
    debts: Debts | None = None

    def discard(self) -> None:
        """It will not be shown as a new decision."""
        if self.debts:
            self.debts.take_back()


class Filling:
    def __init__(self, plan: Plan) -> None:
        self.context, self.offer, self._layout = _, offer, layout = plan
        self._scores: list[float | None] = [None] * len(offer.ids)
        self.slate = Slate([], [0.0] * len(offer.ids), self._scores)
        self.left = candidates(len(offer.ids), [], layout.excluded)
        self._baseline_chance = 1 - layout.rollout
        """The chance that the baseline is the one choosing, given the slots so far. A propensity covers both."""

    @property
    def is_last_slot(self) -> bool:
        return len(self.slate.slots) + 1 == self._layout.slots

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
