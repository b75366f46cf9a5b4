"""The reference model: one bandit with the uniform policy, written from the docs and not from the product's code.

Each call has a method, which takes the request and the product's answer. It checks the answer, takes from it only what
the product is free to choose, such as an id or a drawn arm, and returns a word for what happened.
"""

import pickle
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import product

from simulator.model.arms import ON_OFFER, RESTING, SHOWINGS, Catalogue, Offer, View
from simulator.model.caps import Allowance, counted_by, counts_of
from simulator.model.history import DAY_SECONDS, TRIAL_SHARES, event_is_a_like, joined, reward_is_a_like
from simulator.model.rollout import Rollout
from simulator.model.showings import PENDING, SEEN, VOIDED, Showing, Slot
from simulator.model.verdicts import Disagreement, Undecided, answered, expect, expect_among

MOST_METRICS = 16
SIDES = ("policy", "baseline")


@dataclass
class Assignment:
    drawn_at: float
    slate: list
    """Each slot's arm and propensity."""
    model_version: int
    open_showings: list = field(default_factory=list)
    """Their ids, the newest last."""
    was_seen: bool = False
    """In a showing that is over."""
    may_be_gone: bool = False
    """It had lapsed before `sticky_seconds` was raised."""


@dataclass
class Unit:
    assignments: dict = field(default_factory=dict)
    showings: list = field(default_factory=list)
    """The ids of the open ones, the newest last."""
    reward_ids: set = field(default_factory=set)
    merged: set = field(default_factory=set)
    counts: list = field(default_factory=list)
    """For caps."""
    likes: dict = field(default_factory=dict)
    event_ids: set = field(default_factory=set)
    """Each with its arm."""


@dataclass
class Model:
    settings: dict
    catalogue: Catalogue = field(default_factory=Catalogue)
    rollout: Rollout = field(default_factory=Rollout)
    now: float = 0
    step: int = 0
    metrics: set = field(default_factory=set)
    counts: Counter = field(default_factory=Counter)
    units: dict = field(default_factory=lambda: defaultdict(Unit))
    percentiles: dict = field(default_factory=dict)
    """The bounds that each unit's answers so far put on its place in the rollout."""
    first_answers: dict = field(default_factory=dict)
    """The request and the answer, by the caller's own id."""
    to_give_back: Counter = field(default_factory=Counter)
    was_retrained: bool = False
    open: dict = field(default_factory=dict)
    closed: dict = field(default_factory=dict)
    """By id and deadline. Copies of the model share these, so one is replaced and never changed."""
    earlier_view: View | None = None
    """During a batch, or calls that overlap: the arms as they stood before, which a decider may still believe."""
    store_failed: bool = field(default=False, compare=False)
    """Earlier in this call, after which a decider withholds the arms that have a budget."""
    choices: list = field(default_factory=list, compare=False)

    @classmethod
    def of(cls, setup):
        settings = setup["settings"]
        model = cls(settings, metrics={*setup["metrics"], *settings["objective"], *settings["guardrails"]} - {"reward"})
        model.rollout.configure(settings, 0)
        model.catalogue.edit("arm", setup["arms"])
        model.catalogue.edit("campaign", setup["campaigns"])
        return model

    def copy(self):
        twin = pickle.loads(pickle.dumps(replace(self, closed=None), pickle.HIGHEST_PROTOCOL))
        twin.closed = dict(self.closed)
        return twin

    def either(self):
        """True on one copy of the model and false on another. A method must ask before it changes anything."""
        if not self.choices:
            raise Undecided
        return self.choices.pop(0)

    def decide(self, request, answer):
        own_id = request.get("decision_id")
        first_request, first_answer = self.first_answers.get(own_id, (None, None))
        if request == first_request:
            expect("the answer to a retry", _rounded(answer), first_answer)
            return "retry"
        view = self._believed_view(request, answer)
        offer = self._offer(request, view)
        if first_request:
            return answered(answer, "decision_id_in_use", *offer.refusals)
        if RESTING in view.standings.values() and (offer.refusals or offer.is_forced):
            offer = self._unpaced(request, answer, view) or offer
        if offer.refusals:
            return answered(answer, *offer.refusals)
        answered(answer, "answered")
        unit, source = request.get("unit"), answer["source"]
        kept = self._live_assignment(unit, source)
        self._check_side(unit, source, offer)
        if not kept or not offer.allows_again([arm for arm, _ in kept.slate]):
            outcome, kept = "forced draw" if offer.is_forced else "draw", self._draw(request, answer, offer)
        elif self._is_counted(kept):
            outcome = "repeat that is counted"
            self._log(kept, request, answer, offer, None)
        elif kept.open_showings:
            outcome = "repeat"
            self._show_again(self.open[kept.open_showings[-1]], request)
        else:
            outcome = "repeat in a new window"
            self._log(kept, request, answer, offer, None)
        kept.may_be_gone = False
        expected = _answer(request, kept, source, is_repeat=outcome.startswith("repeat"))
        expect(f"the answer to a {outcome}", _rounded(answer), expected)
        if own_id:
            self.first_answers[own_id] = request, expected
        return outcome + ", short" * (len(kept.slate) < min(request.get("slots", 1), len(offer.arms)))

    def _offer(self, request, view):
        caps, unit = self.settings["caps"] if "unit" in request else [], self.units.get(request.get("unit"), Unit())
        allowance = Allowance(caps, self.catalogue, unit.counts, self.now)
        return Offer(request, view, self.rollout.share, self.catalogue, allowance)

    def _is_counted(self, assignment):
        return any(
            any(budget.of == SHOWINGS for budget in self.catalogue.budgets_of(arm)) or self._counts_of(SHOWINGS, arm)
            for arm, _ in assignment.slate
        )

    def _counts_of(self, of, arm, slot=None, time=None):
        return counts_of(self.settings["caps"], self.catalogue, of, arm, self.now if time is None else time, slot)

    def _uncount(self, showing, number):
        for unit in self.units.values():
            unit.counts = [count for count in unit.counts if count.slot != (showing.id, showing.deadline, number)]

    def _has_been_seen(self, assignment):
        return assignment.was_seen or any(self.open[id].is_seen for id in assignment.open_showings)

    def _unpaced(self, request, answer, view):
        """The offer under which a unit keeps a resting arm, where pacing leaves no arm or no baseline for a draw."""
        standings = {arm: ON_OFFER if standing == RESTING else standing for arm, standing in view.standings.items()}
        unit, offer = request.get("unit"), self._offer(request, view._replace(standings=standings))
        if offer.refusals or not self.units.get(unit, Unit()).assignments:
            return None
        kept = self._live_assignment(unit, side := SIDES[self.either()])
        self._check_side(unit, side, offer)
        if not (kept and offer.allows_again([arm for arm, _ in kept.slate])):
            return None
        expect("the source of a repeat", answer.get("source"), side)
        return offer

    def _believed_view(self, request, answer):
        view, earlier = self.catalogue.view(), self.earlier_view
        standings, rooms = view
        if self.store_failed and self.either():
            budgeted = [arm for arm in standings if self.catalogue.budgets_of(arm) and standings[arm] == ON_OFFER]
            return View(standings | dict.fromkeys(budgeted, RESTING), rooms)
        if earlier in (None, view):
            return view
        # Two first requests at once make one decision, even if that uses up its arm's budget. The repeat must be free.
        kept = answer.get("repeat") and self.units.get(request["unit"], Unit()).assignments.get(answer["source"])
        if kept and (kept.open_showings or kept.was_seen) and not self._is_counted(kept) and self.either():
            return earlier
        returned = {arm: was for arm, was in earlier.standings.items() if arm in standings and was != ON_OFFER}
        narrower = View(standings | returned, {id: min(now, earlier.rooms.get(id, now)) for id, now in rooms.items()})
        return narrower if narrower != view and self.either() else view

    def _is_live(self, assignment):
        return self.now < assignment.drawn_at + self.settings["sticky_seconds"]

    def _live_assignment(self, unit, side):
        assignment = self.units[unit].assignments.get(side) if unit in self.units else None
        if assignment and self._is_live(assignment) and not (assignment.may_be_gone and self.either()):
            return assignment
        return None

    def _check_side(self, unit, source, offer):
        low, high = self.percentiles.get(unit, (0, 1))
        share = offer.policy_share
        low, high = (low, min(high, share)) if source == "policy" else (max(low, share), high)
        if low >= high:
            raise Disagreement(f"the source: found {source!r}, where the policy's share is {share}")
        if unit:
            self.percentiles[unit] = low, high

    def _draw(self, request, answer, offer):
        expect("repeat", answer.get("repeat", False), False)
        arms, stated = zip(*[(slot["arm"], slot["propensity"]) for slot in answer.get("slate", [answer])], strict=True)
        # With history, the product may put any one arm on trial for the whole slate.
        for trial in [*product(offer.arms if self.settings["history"] else (), TRIAL_SHARES), ()]:
            propensities, offered = zip(*offer.chances(list(arms), answer["source"], *trial), strict=True)
            if all(abs(one - other) < 1e-6 for one, other in zip(stated, propensities, strict=True)):
                propensities = stated
                break
        slate = [(arm, round(propensity, 6)) for arm, propensity in zip(arms, propensities, strict=True)]
        assignment = Assignment(self.now, slate, answer["model_version"])
        self._log(assignment, request, answer, offer, offered)
        if unit := request.get("unit"):
            assignments = self.units[unit].assignments
            if self.settings["sticky_seconds"]:
                assignments[answer["source"]] = assignment
            else:
                assignments.clear()
        return assignment

    def _log(self, assignment, request, answer, offer, offered):
        """`offered` has each slot's arms, or is None for a repeat."""
        id, unit = request.get("decision_id") or answer["decision_id"], request.get("unit")
        if "decision_id" not in request and (id in self.open or any(id == used for used, _ in self.closed)):
            raise Disagreement(f"a new showing has the id of an earlier one, in {answer!r}")
        sight, shown = PENDING if request.get("deferred") else SEEN, [arm for arm, _ in assignment.slate]
        offers = offered or [sorted(shown[number:]) for number in range(len(shown))]
        slots = [
            Slot(arm, propensity, offers[number], sight, self.catalogue.budgets_of(arm))
            for number, (arm, propensity) in enumerate(assignment.slate)
        ]
        is_impression = not self._has_been_seen(assignment)
        self.open[id] = showing = Showing(
            id=id,
            deadline=self.now + self.settings["window_seconds"],
            slots=slots,
            settings=self.settings | {"rollout": self.rollout.share},
            unit=unit,
            context=request.get("context"),
            source=answer["source"],
            is_forced=offer.is_forced,
            is_repeat=not offered,
            newest_since=self.step,
        )
        assignment.open_showings.append(id)
        self.counts["decisions"] += 1
        for slot in slots:
            self.catalogue.charge(slot, is_impression=is_impression)
        if unit:
            for number, arm in enumerate(shown):
                self.units[unit].counts += self._counts_of(SHOWINGS, arm, (id, showing.deadline, number))
            self.units[unit].showings.append(id)

    def _show_again(self, showing, request):
        showing.repeat_to_void = "accepted" if request.get("deferred") or showing.is_seen else None
        if not request.get("deferred"):
            showing.activate(None)
        held = self.units[request["unit"]].showings
        if [id for id in held if not self.open[id].is_voided][-1] != showing.id:
            showing.newest_since = self.step
            held.remove(showing.id)
            held.append(showing.id)

    def _named(self, request):
        """The open showing that feedback names, if there is one, and the errors that may refuse it."""
        id = request["decision_id"]
        if id in self.first_answers:
            id = self.first_answers[id][1]["decision_id"]
        if showing := self.open.get(id):
            return showing, self._slot_refusals(showing, request) | (
                {"decision_voided"} if showing.is_voided else set()
            )
        earlier = [showing for showing in self.closed.values() if showing.id == id]
        refusals = {"window_closed"} | {"decision_voided" for showing in earlier if showing.is_voided}
        refusals = refusals.union(*(self._slot_refusals(showing, request) for showing in earlier))
        # The service's own ids hold their deadline, so only others may be forgotten.
        return None, refusals if earlier and "." in id else refusals | {"unknown_decision"}

    def _slot_refusals(self, showing, request):
        if not request.keys() & {"reward", "metrics"}:
            return {"unknown_slot"} if max(request.get("slots", [0])) >= len(showing.slots) else set()
        if not (slots := _slots_meant(showing, request)):
            return {"unknown_slot"}
        if len(slots) == 1 or "after" in request:
            return set()
        owed = {"reward", *(name for name, weight in self.settings["objective"].items() if weight > 0)}
        owed |= {budget.of for slot in slots for budget in slot.budgets} | {cap["of"] for cap in self.settings["caps"]}
        return set() if owed.isdisjoint(request.get("metrics", ["reward"])) else {"slot_required"}

    def activate(self, request, answer):
        (showing, refusals), numbers = self._named(request), request.get("slots")
        if refusals:
            return answered(answer, *refusals)
        named, before = set(numbers or ["all"]), [slot.is_seen for slot in showing.slots]
        is_a_retry = named <= showing.activations
        showing.activations |= named
        showing.activate(numbers)
        if before != [slot.is_seen for slot in showing.slots]:
            return answered(answer, "accepted")
        return answered(answer, "duplicate") if is_a_retry else answered(answer, "accepted", "duplicate")

    def void(self, request, answer):
        showing, refusals = self._named(request)
        if not showing:
            return answered(answer, *refusals)
        if showing.is_voided:
            return answered(answer, "duplicate")
        if status := showing.repeat_to_void:
            showing.repeat_to_void = "duplicate"
            return f"{answered(answer, status)}, of a repeat"
        showing.is_voided = True
        for number, slot in enumerate(showing.slots):
            if not (slot.metrics and slot.is_seen):
                self._uncount(showing, number)
            if not slot.metrics:
                self.catalogue.spent.subtract(slot.charged)
                slot.sight, slot.fate, slot.charged = VOIDED, "unseen", []
        for unit, side, assignment in self._assignments():
            if showing.id in assignment.open_showings:
                assignment.open_showings.remove(showing.id)
                if not (assignment.was_seen or assignment.open_showings):
                    del unit.assignments[side]
        return answered(answer, "accepted")

    def _assignments(self):
        return [(unit, *each) for unit in self.units.values() for each in unit.assignments.items()]

    def reward(self, request, answer):
        metrics, reward_id = request.get("metrics") or {"reward": request["reward"]}, request.get("reward_id")
        marks = {name: (reward_id, name, request.get("arm"), request.get("slot")) for name in metrics}
        if "unit" in request:
            holder = self.units.get(request["unit"], Unit())
            metrics = {name: value for name, value in metrics.items() if marks[name] not in holder.reward_ids}
            if not metrics:
                return f"{answered(answer, 'duplicate')}, as the unit remembers"
            if not (showing := self._credited(holder, request)):
                self.counts["unmatched"] += 1
                return answered(answer, "unmatched")
            refusals = self._slot_refusals(showing, request | {"metrics": metrics})
        elif "after" in request:
            return answered(answer, "invalid_request")
        else:
            showing, refusals = self._named(request)
            if not showing:
                return answered(answer, *refusals)
            holder = next((unit for unit in self.units.values() if showing.id in unit.showings), Unit())
        if refusals:
            return answered(answer, *refusals)
        slots = _slots_meant(showing, request)[: 1 if "after" in request else None]
        fresh = showing.fresh_metrics(slots, metrics, reward_id)
        if len(names := self.metrics | fresh.keys() - {"reward"}) > MOST_METRICS:
            return answered(answer, "too_many_metrics")
        if reward_id:
            holder.reward_ids.update(marks.values())
        if not fresh:
            return answered(answer, "duplicate")
        self.metrics = names
        self.counts["rewards"] += 1
        sharing = [slot for slot in slots if slot.is_seen] or slots
        shares = {name: value / len(sharing) for name, value in fresh.items()}
        for slot in sharing:
            self.catalogue.spend(slot, shares)
            showing.reward(slot, shares, reward_id, self.settings["objective"])
            for name in (name for name, value in shares.items() if value > 0):
                holder.counts += self._counts_of(name, slot.arm)
            if self.settings["history"] and reward_is_a_like(shares, self.settings["objective"]):
                holder.likes[slot.arm] = self.now
        ways = {"by unit": "unit" in request, "after": "after" in request, "for a slate": len(slots) > 1}
        return ", ".join([answered(answer, "accepted"), *filter(ways.get, ways)])

    def _credited(self, unit, request):
        showings = [self.open[id] for id in reversed(unit.showings) if not self.open[id].is_voided]
        if "arm" in request or "after" in request:
            showings = [showing for showing in showings if _slots_meant(showing, request)]
        for showing in showings:
            if _slots_meant(showing, request)[0].is_seen if "arm" in request else showing.is_seen:
                return showing
        return showings[0] if showings else None

    def record(self, request, answer):
        if not self.settings["history"] and all(cap["of"] == SHOWINGS for cap in self.settings["caps"]):
            return answered(answer, "history_off")
        unit, arm = self.units[request["unit"]], request["arm"]
        if (request.get("event_id"), arm) in unit.event_ids:
            return answered(answer, "duplicate")
        if "event_id" in request:
            unit.event_ids.add((request["event_id"], arm))
        metrics = request.get("metrics") or {"reward": request.get("reward", 1)}
        time = -DAY_SECONDS * request["days_ago"] if "days_ago" in request else self.now
        for name in (name for name, value in metrics.items() if value > 0):
            unit.counts += self._counts_of(name, arm, time=time)
        if is_a_like := self.settings["history"] and event_is_a_like(metrics, self.settings["objective"]):
            unit.likes = joined(unit.likes, {arm: time})
        self.counts["events"] += 1
        return answered(answer, "accepted") + ", a like" * is_a_like

    def merge(self, request, answer):
        name, other_name = request["unit"], request["from"]
        if name == other_name:
            return answered(answer, "invalid_request")
        unit, other = self.units.get(name, Unit()), self.units.get(other_name, Unit())
        theirs = {side: self._live_assignment(other_name, side) for side in SIDES}
        assignments = {side: self._merged_assignment(name, other, side, theirs[side]) for side in SIDES}
        showings = self._interleaved(unit.showings, other.showings)
        had_any = any(theirs.values()) or any(not self.open[id].is_voided for id in other.showings)
        had_any |= any(counted_by(cap, other.counts, self.now) for cap in self.settings["caps"]) or bool(other.likes)
        if answer:
            answered(answer, "answered")
            expect_among(
                "the bandits merged", answer["bandits"], {had_any, had_any or any([other.showings, other.counts])}
            )
        self.units[name] = Unit(
            {side: assignment for side, assignment in assignments.items() if assignment},
            showings,
            unit.reward_ids | other.reward_ids,
            (unit.merged | other.merged | {other_name}) - {name},
            sorted(unit.counts + other.counts, key=repr),
            joined(unit.likes, other.likes),
            unit.event_ids | other.event_ids,
        )
        self.units[other_name] = Unit(reward_ids=other.reward_ids, merged=other.merged, event_ids=other.event_ids)
        return "merged" if had_any else "nothing to merge"

    def _interleaved(self, ours, theirs):
        if not (ours and theirs):
            return ours + theirs
        lead = self.open[theirs[0]].newest_since - self.open[ours[0]].newest_since
        # Of two that were shown in one step, either may be the newer.
        older, newer = (ours, theirs) if lead > 0 or (lead == 0 and self.either()) else (theirs, ours)
        return [older[0], *self._interleaved(older[1:], newer)]

    def _merged_assignment(self, name, other, side, theirs):
        if live := self._live_assignment(name, side) or theirs:
            return live
        held = (each.assignments.get(side) for each in (self.units.get(name, Unit()), other))
        lapsed = [assignment for assignment in held if assignment and not self._is_live(assignment)]
        return lapsed[len(lapsed) > 1 and self.either()] if lapsed else None

    def erase(self, request, answer):
        surely_held = any(
            self._is_live(assignment) and not assignment.may_be_gone
            for assignment in self.units[request["unit"]].assignments.values()
        )
        erased, waiting, maybe_held = set(), [request["unit"]], False
        while waiting:
            erased.add(name := waiting.pop())
            unit = self.units.pop(name, Unit())
            waiting += unit.merged
            maybe_held |= bool(unit.assignments)
        entries = 0
        for showings in (self.open, self.closed):
            for key, showing in showings.items():
                if showing.unit in erased:
                    showings[key] = replace(showing, unit=None, context=None)
                    entries += 1
        if answer:
            answered(answer, "answered")
            expect("the entries erased", answer["entries"], entries)
            expect_among("sticky_decisions", answer["sticky_decisions"], {surely_held, maybe_held})
        return "erased" if entries else "nothing to erase"

    def edit(self, request, answer):
        return self._edit("arm", request, answer)

    def edit_campaigns(self, request, answer):
        return self._edit("campaign", request, answer)

    def _edit(self, kind, request, answer):
        if not self.catalogue.can_edit(kind, **request):
            return answered(answer, "invalid_request")
        self.catalogue.edit(kind, **request)
        return answered(answer, "answered")

    def configure(self, changes, answer):
        named = {*changes.get("objective", ()), *changes.get("guardrails", ())}
        if len(names := self.metrics | named - {"reward"}) > MOST_METRICS:
            return answered(answer, "too_many_metrics")
        for _, _, assignment in self._assignments():
            assignment.may_be_gone |= not self._is_live(assignment)
        settings = self.settings | changes
        self.was_retrained |= settings["objective"] != self.settings["objective"]
        self.settings, self.metrics = settings, names
        self.rollout.configure(changes, self.now)
        return answered(answer, "answered")

    def stop(self, _request, _answer):
        self.rollout.is_stopped = True
        return "stopped"

    def resume(self, _request, answer):
        was_stopped = self.rollout.is_stopped
        self.rollout.resume(self.now)
        return answered(answer, "answered") + ", lifted" * was_stopped

    def wait(self, request, _answer):
        self.now += request["seconds"]
        closing = [showing for showing in self.open.values() if showing.deadline < self.now]
        for showing in closing:
            self._close(showing)
        return "windows closed" if closing else "none closed"

    def _close(self, showing):
        self.closed[showing.id, showing.deadline] = self.open.pop(showing.id)
        for number, slot in enumerate(showing.slots):
            showing.settle(slot, self.settings["objective"])
            if not slot.is_seen:
                self.to_give_back.update(slot.charged)
                self._uncount(showing, number)
        for _, _, assignment in self._assignments():
            if showing.id in assignment.open_showings:
                assignment.open_showings.remove(showing.id)
                assignment.was_seen |= showing.is_seen
        for unit in self.units.values():
            unit.showings = [id for id in unit.showings if id != showing.id]
        self.first_answers = {
            id: each for id, each in self.first_answers.items() if each[1]["decision_id"] != showing.id
        }

    def learn(self, _request, _answer):
        owed, self.to_give_back = self.to_give_back, Counter()
        self.catalogue.spent.subtract(owed)
        if not self.settings["guardrails"] and self.rollout.step_if_due(self.now):
            return "stepped"
        return "gave back" if owed else "caught up"


def _slots_meant(showing, request):
    return [
        slot
        for number, slot in enumerate(showing.slots)
        if request.get("slot", number) == number
        and request.get("arm", slot.arm) == slot.arm
        and ("after" not in request or request["after"] in slot.above_zero)
    ]


def _answer(request, assignment, source, *, is_repeat):
    slate = [{"arm": arm, "propensity": propensity} for arm, propensity in assignment.slate]
    answer = {"decision_id": assignment.open_showings[-1], "model_version": assignment.model_version, "source": source}
    answer |= {"logged": True, **slate[0]}
    return (
        answer | ({"repeat": is_repeat} if "unit" in request else {}) | ({"slate": slate} if "slots" in request else {})
    )


def _rounded(answer):
    if "propensity" not in answer:
        return answer
    slate = {"slate": list(map(_rounded, answer["slate"]))} if "slate" in answer else {}
    return answer | slate | {"propensity": round(answer["propensity"], 6)}
