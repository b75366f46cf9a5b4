"""A bandit's arms and budgets, what they leave on offer, and the chances of a uniform draw from that."""

from collections import Counter
from dataclasses import dataclass, field

from simulator.model.verdicts import expect, expect_among

IMPRESSIONS = "impressions"
ON_OFFER, RESTING, BARRED = "on offer", "resting", "barred"


@dataclass
class Catalogue:
    arms: dict = field(default_factory=dict)
    spent: Counter = field(default_factory=Counter)
    """By budget, which is an arm, a period and a measure."""

    def edit(self, upsert=(), remove=()):
        for fields in upsert:
            self.arms[fields["id"]] = self.arms.get(fields["id"], {}) | fields
        for arm in remove:
            self.arms.pop(arm, None)

    def budget_of(self, arm):
        budget = self.arms.get(arm, {}).get("budget")
        return budget and (arm, budget["per"], budget["of"])

    def charge(self, slot):
        if slot.budget and slot.budget[2] == IMPRESSIONS:
            self.spent[slot.budget] += 1
            slot.is_charged = True

    def spend(self, slot, metrics):
        for budget in {slot.budget, self.budget_of(slot.arm)} - {None}:
            self.spent[budget] += metrics.get(budget[2], 0)

    def standings(self):
        """A rule that takes an arm off the offer for everyone belongs here."""
        return {arm: self._standing(arm, fields) for arm, fields in self.arms.items()}

    def _standing(self, arm, fields):
        budget, spent = fields.get("budget"), self.spent[self.budget_of(arm)]
        if not fields.get("enabled", True) or (budget and spent >= budget["limit"]):
            return BARRED
        # A simulated daily budget is small and has only just started, so any spend is ahead of an even pace.
        return RESTING if budget and budget["per"] == "day" and spent else ON_OFFER


class Offer:
    """What one request may be shown. A rule that depends on the request or its unit belongs here."""

    def __init__(self, request, standings, rollout):
        listed, sent_baseline = request.get("arms", standings), request.get("baseline", [])[: request.get("slots", 1)]
        standing = {arm: standings.get(arm, ON_OFFER) for arm in listed if arm not in request.get("without", ())}
        self.arms = [arm for arm in standing if standing[arm] == ON_OFFER]
        self._keepable = {arm for arm in standing if standing[arm] != BARRED}
        self._not_first = request.get("exclude", [[]])[0]
        self._slots, self._rollout = request.get("slots", 1), rollout
        self._baseline = [arm for arm in sent_baseline if arm in self.arms]
        self.is_forced = rollout < 1 and bool(sent_baseline) and not self._baseline
        self.policy_share = 1 if self.is_forced and rollout else rollout
        self.refusals = set()
        if not set(self.arms) - set(self._not_first):
            self.refusals.add("no_arms")
        if any(arm not in listed for arm in sent_baseline):
            self.refusals.add("invalid_request")
        if rollout < 1 and not sent_baseline:
            self.refusals.add("baseline_required")

    def allows_again(self, arms):
        fits = min(self._slots, len(self.arms)) <= len(arms) <= self._slots
        return fits and arms[0] not in self._not_first and self._keepable.issuperset(arms)

    def chances(self, arms, source):
        """Checks that these could have been drawn, and yields each one's propensity and the arms that it beat."""
        expect("the number of slots", len(arms), min(self._slots, len(self.arms)))
        baseline_chance = 1 - self.policy_share
        for number, arm in enumerate(arms):
            left = [each for each in self.arms if each not in (arms[:number] or self._not_first)]
            expect_among("the arm", arm, left)
            baseline = self._baseline[number] if number < len(self._baseline) else left[0]
            if source == "baseline":
                expect("the baseline's arm", arm, baseline)
            by_baseline = baseline_chance * (arm == baseline)
            propensity = (1 - baseline_chance) / len(left) + by_baseline
            baseline_chance = by_baseline / propensity
            yield propensity, sorted(left)
