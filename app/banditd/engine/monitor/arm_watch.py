"""How often each arm has lately been shown, of the decisions that offered it."""

import heapq

import msgspec

from banditd.records.events import Decision

_RECENT_OFFERS = 4000
_MOST_ARMS = 2000
ArmShares = dict[str, tuple[float, float]]
"""Each arm's fading counts of decisions: those that offered it, and those that showed it."""


class ArmWatch(msgspec.Struct):
    counts: ArmShares = {}

    def add(self, decision: Decision) -> None:
        counts, shown = self.counts, {slot.arm for slot in decision.slots}
        for at, arm in enumerate(map(str, decision.arms)):
            offers, shows = counts.get(arm) or (0.0, 0.0)
            kept = 0.5 if offers >= _RECENT_OFFERS else 1.0
            counts[arm] = kept * offers + 1, kept * shows + (at in shown)
        if len(counts) > 2 * _MOST_ARMS:  # Halved, so that arms that are long gone make way in the end.
            kept_arms = heapq.nlargest(_MOST_ARMS, counts.items(), key=lambda each: each[1])
            self.counts = {arm: (offers / 2, shows / 2) for arm, (offers, shows) in kept_arms}
