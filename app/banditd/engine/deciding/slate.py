"""Fills a request's slots, one after another, from the policy or from the caller's baseline."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple, cast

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
    layout: Layout | None = None
    """The plan's, with what its limits came to exclude from each slot."""

    def discard(self) -> None:
        """It will not be shown as a new decision."""
        if self.debts:
            self.debts.take_back()


class Filling:
    def __init__(self, plan: Plan) -> None:
        self.context, self.offer, self._layout = _, offer, layout = plan
        self.slots: list[Slot] = []
        self.debts: Debts | None = None
        self.left = candidates(len(offer.ids), [], layout.excluded) if layout.excluded else list(range(len(offer.ids)))
        self._baseline_chance = 1 - layout.rollout
        """The chance that the baseline is the one choosing, given the slots so far. A propensity covers both."""

    @property
    def slate(self) -> Slate:
        """Once it is filled."""
        return Slate(self.slots, self._probabilities, self._scores, self.debts, self._layout)

    @property
    def is_last_slot(self) -> bool:
        return len(self.slots) + 1 == self._layout.slots

    def expect(self, probabilities: list[float]) -> None:
        """Those with which its next slot is about to be drawn."""
        if self.debts and self._layout.by_baseline and self.is_last_slot:
            self.debts.take_back()
        elif self.debts:
            self.debts.expect(self._of_all_arms(probabilities, 0.0))

    def _of_all_arms(self, values: Sequence[Any], otherwise: float | None) -> list[Any]:
        if len(values) == len(self.offer.ids):
            return cast(list[Any], values)
        by_arm = dict(zip(self.left, values, strict=True))
        return [by_arm.get(arm, otherwise) for arm in range(len(self.offer.ids))]

    def place(self, choice: Choice) -> None:
        layout, slots, chance = self._layout, self.slots, self._baseline_chance
        chosen, probabilities, trace = choice.arm, choice.probabilities, choice.trace
        if chance:
            baseline = self.left.index(self._baseline_arm())
            probabilities = [(1 - chance) * probability for probability in probabilities]
            probabilities[baseline] = min(probabilities[baseline] + chance, 1.0)
            if layout.by_baseline:
                chosen, trace = baseline, []
            self._baseline_chance = chance / probabilities[chosen] if chosen == baseline else 0.0
        if not slots:
            self._probabilities = self._of_all_arms(probabilities, 0.0)
            self._scores = self._of_all_arms(choice.scores, None)
        if self.debts:
            self.debts.shown(self.left[chosen])
        slots.append(Slot(self.left[chosen], probabilities[chosen], trace))
        if layout.limits and len(slots) < layout.slots:
            self._exclude_full_groups()
        self.left = candidates(len(self.offer.ids), slots, self._layout.excluded) if len(slots) < layout.slots else []
        if self.debts and layout.by_baseline and not self.left:
            self.debts.take_back()

    def _exclude_full_groups(self) -> None:
        """From the next slot. The log then has what each slot chose among, as with the caller's own exclusions."""
        layout, slot, shown = self._layout, len(self.slots), {each.arm for each in self.slots}
        if barred := {arm for arms, most in layout.limits if len(arms & shown) >= most for arm in arms}:
            excluded = layout.excluded + [[]] * (slot + 1 - len(layout.excluded))
            excluded[slot] = sorted(barred.union(excluded[slot]) - shown)
            # Where a baseline's arm is barred, those after it move up.
            rest = [arm for arm in layout.baseline[slot:] if arm not in barred]
            later = zip(rest, [*excluded[slot:], *[[]] * len(rest)], strict=False)
            rest = [arm for arm, _ in takewhile(lambda pair: pair[0] not in pair[1], later)]
            self._layout = layout._replace(excluded=excluded, baseline=layout.baseline[:slot] + rest)

    def _baseline_arm(self) -> int:
        """Past the end of the caller's baseline, arms follow in the order offered."""
        slot, baseline = len(self.slots), self._layout.baseline
        return baseline[slot] if slot < len(baseline) else self.left[0]
