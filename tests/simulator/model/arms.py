"""A bandit's arms, campaigns and budgets, what they leave on offer, and the chances of a uniform draw from that."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from simulator.model.verdicts import expect, expect_among

IMPRESSIONS, SHOWINGS = "impressions", "showings"
ON_OFFER, RESTING, BARRED = "on offer", "resting", "barred"
MOST_SLOTS = 3


class Budget(NamedTuple):
    kind: str
    """Of its owner: an arm or a campaign."""
    owner: str
    per: str
    of: str


class View(NamedTuple):
    """What the rules allow everyone."""

    standings: dict
    rooms: dict
    """How many slots of a slate each campaign can pay for."""


@dataclass
class Catalogue:
    arms: dict = field(default_factory=dict)
    campaigns: dict = field(default_factory=dict)
    spent: Counter = field(default_factory=Counter)
    """By budget."""

    def owners(self, kind):
        return self.arms if kind == "arm" else self.campaigns

    def can_edit(self, kind, upsert=(), remove=()):
        merged = [self.owners(kind).get(fields["id"], {}) | fields for fields in upsert]
        return all(fields.get("budget") for fields in merged if "set_spent" in fields)

    def edit(self, kind, upsert=(), remove=()):
        owners = self.owners(kind)
        for fields in upsert:
            id = fields["id"]
            owners[id] = owners.get(id, {}) | fields
            if "set_spent" in fields:
                self.spent[self.budget_of(kind, id)] = owners[id].pop("set_spent")
        for id in remove:
            owners.pop(id, None)

    def budget_of(self, kind, owner):
        budget = self.owners(kind).get(owner, {}).get("budget")
        return budget and Budget(kind, owner, budget["per"], budget["of"])

    def _rulers(self, arm):
        return ("arm", arm), ("campaign", self.arms.get(arm, {}).get("campaign"))

    def budgets_of(self, arm):
        return [budget for ruler in self._rulers(arm) if (budget := self.budget_of(*ruler))]

    def groups_of(self, arm, by):
        fields = self.arms.get(arm, {})
        value = {"arm": arm, "campaign": fields.get("campaign"), **(fields.get("features") or {})}.get(by)
        return value if isinstance(value, list) else [value] * (value is not None)

    def has_feature(self, name):
        return any(name in (fields.get("features") or {}) for fields in self.arms.values())

    def charge(self, slot, *, is_impression):
        slot.charged = [
            each for each in slot.budgets if each.of == SHOWINGS or (each.of == IMPRESSIONS and is_impression)
        ]
        self.spent.update(slot.charged)

    def spend(self, slot, metrics):
        for budget in {*slot.budgets, *self.budgets_of(slot.arm)}:
            self.spent[budget] += metrics.get(budget.of, 0)

    def view(self):
        """A rule that takes an arm off the offer for everyone belongs here."""
        standings = {}
        for arm in self.arms:
            own = [self._standing(*ruler) for ruler in self._rulers(arm)]
            standings[arm] = next(each for each in (BARRED, RESTING, ON_OFFER) if each in own)
        return View(standings, {campaign: self._room(campaign) for campaign in self.campaigns})

    def _left(self, budget):
        return self.owners(budget.kind)[budget.owner]["budget"]["limit"] - self.spent[budget]

    def _room(self, campaign):
        budget = self.budget_of("campaign", campaign)
        is_counted = budget and budget.of in (IMPRESSIONS, SHOWINGS)
        return min(math.ceil(self._left(budget)), MOST_SLOTS) if is_counted else MOST_SLOTS

    def _standing(self, kind, owner):
        budget = self.budget_of(kind, owner)
        if not self.owners(kind).get(owner, {}).get("enabled", True) or (budget and self._left(budget) <= 0):
            return BARRED
        # A simulated daily budget is small and has only just started, so any spend is ahead of an even pace.
        return RESTING if budget and budget.per == "day" and self.spent[budget] > 0 else ON_OFFER


class Offer:
    """What one request may be shown. A rule that depends on the request or its unit belongs here."""

    def __init__(self, request, view, rollout, catalogue, allowance):
        standings, self._rooms = view
        self._catalogue, self._allowance, self._max_per = catalogue, allowance, request.get("max_per", {})
        listed, sent_baseline = request.get("arms", standings), request.get("baseline", [])[: request.get("slots", 1)]
        standing = {arm: standings.get(arm, ON_OFFER) for arm in listed if arm not in request.get("without", ())}
        standing |= {arm: BARRED for arm in standing if not allowance.admits([arm])}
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
        if not all(by in ("arm", "campaign") or catalogue.has_feature(by) for by in self._max_per):
            self.refusals.add("invalid_request")

    def _go_together(self, arms):
        def counts(by):
            return Counter(group for arm in arms for group in self._catalogue.groups_of(arm, by))

        return len(arms) == 1 or (
            self._allowance.admits(arms)
            and all(count <= most for by, most in self._max_per.items() for count in counts(by).values())
            and all(count <= max(self._rooms.get(id, count), 1) for id, count in counts("campaign").items())
        )

    def _next_after(self, arms):
        if len(arms) == self._slots:
            return []
        return [arm for arm in self.arms if arm not in (arms or self._not_first) and self._go_together([*arms, arm])]

    def allows_again(self, arms):
        if len(arms) > self._slots or arms[0] in self._not_first or not self._keepable.issuperset(arms):
            return False
        return self._go_together(arms) and (len(arms) >= len(self.arms) or not self._next_after(arms))

    def chances(self, arms, source, on_trial=None, trial_share=0):
        """Checks that these could have been drawn, and yields each one's propensity and the arms that it beat."""
        expect("the arms that could fill one more slot", self._next_after(arms), [])
        baseline_chance = 1 - self.policy_share
        for number, arm in enumerate(arms):
            left = self._next_after(arms[:number])
            expect_among("the arm", arm, left)
            baseline = next((each for each in self._baseline if each in left), left[0])
            if source == "baseline":
                expect("the baseline's arm", arm, baseline)
            by_baseline = baseline_chance * (arm == baseline)
            trial = trial_share * (on_trial in left)
            propensity = (1 - baseline_chance) * ((1 - trial) / len(left) + trial * (arm == on_trial)) + by_baseline
            baseline_chance = by_baseline / propensity
            yield propensity, sorted(left)
