"""Holds every state of the model that the answers so far allow.

There is more than one where calls overlapped, or where a failure left it open whether a call took effect. Later answers
rule out all but the true one, and the product is wrong once none is left.
"""

from typing import Any, NamedTuple

from simulator.model import audits
from simulator.model.bandit import MOST_METRICS, Model
from simulator.model.verdicts import Disagreement, Undecided, outcome_of

STORE_ERRORS = ("store_unavailable", "store_full")


class Event(NamedTuple):
    kind: str
    request: dict
    answer: Any
    store_failed: bool = False

    @property
    def is_in_doubt(self):
        if not self.store_failed or self.answer is None:
            return False
        if self.kind == "decide":
            # Without the store, a decider can neither find a first answer nor offer an arm that has a budget.
            return not self.answer.get("logged") and outcome_of(self.answer) != "internal_error"
        return outcome_of(self.answer) in STORE_ERRORS


class Judge:
    def __init__(self, setup):
        self.models = [Model.of(setup)]

    def take(self, calls):
        """Each call is a list of events in order, and the calls overlapped. Returns each event's kind and outcome."""
        self._disagreements, self._overlaps, survivors = [], len(calls) > 1, []
        for model in self.models:
            model.step += 1
            view = model.catalogue.view() if len(calls) > 1 or len(calls[0]) > 1 else None
            model.earlier_view = view
            for after, outcomes in self._orders(model, calls, view):
                after.earlier_view = None
                if after not in survivors:
                    survivors.append(after)
                    last_outcomes = outcomes
        if not survivors:
            raise Disagreement("\n  or ".join(list(dict.fromkeys(self._disagreements))[:4]))
        self.models = survivors
        return last_outcomes

    def _orders(self, model, calls, view):
        # Once a budget has run out under a batch, its remaining decisions may be made again in another order.
        may_reorder = view is not None and view != model.catalogue.view()
        turns = [
            (caller, row)
            for caller, events in enumerate(calls)
            for row, event in enumerate(events)
            if row == 0 or (event.kind == "decide" and (may_reorder or _may_overtake(model, event, events[:row])))
        ]
        if not turns:
            yield model, []
        for turn in turns:
            caller, row = turn
            rest = [events[:row] + events[row + 1 :] if at == caller else events for at, events in enumerate(calls)]
            event = calls[caller][row]
            for after, outcome in self._results(model if turn is turns[-1] else model.copy(), event, []):
                for last, outcomes in self._orders(after, rest, view):
                    yield last, [(event.kind, outcome), *outcomes]

    def _results(self, model, event, choices):
        model.choices = list(choices)
        try:
            return [(model, _apply(model, event, self._overlaps))]
        except Undecided:
            twin = model.copy()
            return self._results(twin, event, [*choices, True]) + self._results(model, event, [*choices, False])
        except Disagreement as disagreement:
            self._disagreements.append(f"{event.kind}: {disagreement}")
            return []


def _may_overtake(model, event, earlier):
    """With history, a batch's requests that have a unit wait for it to be read, apart from the others.

    One whose unit's caps have moved meanwhile is planned again, and so it waits once more.
    """
    has_unit, settings = "unit" in event.request, model.settings
    return settings["history"] and all(
        ("unit" in each.request) != has_unit or (has_unit and settings["caps"]) for each in earlier
    )


def _apply(model, event, overlaps):
    kind, request, answer, _ = event
    if not hasattr(Model, kind):
        return getattr(audits, kind)(model, request, answer)
    # A new name is stored just before its reward, which a failure or another call may then keep out.
    is_cut_short = kind == "reward" and (event.is_in_doubt or (overlaps and outcome_of(answer) != "accepted"))
    names = model.metrics | request.get("metrics", {}).keys() - {"reward"} if is_cut_short else ()
    leaves_names = len(model.metrics) < len(names) <= MOST_METRICS and model.either()
    model.store_failed = event.store_failed and not event.is_in_doubt
    outcome = _in_doubt(model, event) if event.is_in_doubt else getattr(model, kind)(request, answer)
    if leaves_names:
        model.metrics = names
    return outcome


def _in_doubt(model, event):
    kind, request, answer, _ = event
    if (kind != "decide" or "error" not in answer) and model.either():
        getattr(model, kind)(request, answer | {"logged": True} if kind == "decide" else None)
    return "in doubt"
