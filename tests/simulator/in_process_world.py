"""`Bandit`, with its answers put in the service's form so that one model judges both."""

import time
from contextlib import ExitStack
from unittest import mock

from banditd import Bandit
from banditd.in_process.bandit import _digest
from simulator.judge import Event
from simulator.model.verdicts import SOME_REFUSAL
from simulator.steps import IN_PROCESS_KINDS, UNITS, dated

_REFUSED = {"error": {"code": SOME_REFUSAL}}


class InProcessWorld:
    is_in_process, has_stalled, kinds = True, False, IN_PROCESS_KINDS

    def close(self):
        pass

    def begin(self, setup):
        fields = {name: setup["settings"][name] for name in ("sticky_seconds", "objective", "caps", "history")} | {
            "campaigns": setup["campaigns"]
        }
        fields |= {"policy": {"name": "uniform"}, "reward_range": [-1000, 1000], "metrics": setup["metrics"]}
        self._bandit, self._decisions, self._seconds = Bandit(setup["arms"], seed=0, **fields), {}, 0

    def play(self, step, _models):
        if step["do"] == "audit":
            audits = [("spend", {}), ("campaign_spend", {}), *(("likes", {"unit": unit}) for unit in UNITS)]
            return [[[self._event({"do": kind, "body": body})]] for kind, body in audits]
        calls = [call for call in step.get("calls", [step]) if "of" not in call or call["of"] in self._decisions]
        if not calls:
            return []
        with self._later():
            if calls[0]["do"] == "decide":
                return [[self._decide(calls)]]
            return [[[self._event(call) for call in calls]]]

    def finish(self, models):
        return self.play({"do": "audit"}, models)

    def _later(self):
        stack = ExitStack()
        for name, unit in (("time", 1), ("monotonic", 1), ("time_ns", 10**9), ("monotonic_ns", 10**9)):
            clock = getattr(time, name)
            stack.callback(setattr, time, name, clock)
            setattr(time, name, lambda clock=clock, lead=self._seconds * unit: clock() + lead)
        return stack

    def _decide(self, calls):
        # Each decision is known by its label, as if that were an id of the caller's own.
        requests = [call["body"] | {"decision_id": f"label {call['label']}"} for call in calls]
        try:
            decisions = self._bandit.decide_many([call["body"] for call in calls])
        except ValueError:
            # One bad request refuses them all, and changes nothing.
            return [Event("decide", requests[0], _REFUSED)] if len(calls) == 1 else []
        self._decisions |= {call["label"]: decision for call, decision in zip(calls, decisions, strict=True)}
        return [Event("decide", *pair) for pair in zip(requests, map(_answer, requests, decisions), strict=True)]

    def _event(self, step):
        request = step["body"] | ({"decision_id": f"label {step['of']}"} if "of" in step else {})
        try:
            return Event(step["do"], request, self._call(step))
        except ValueError:
            return Event(step["do"], request, _REFUSED)

    def _call(self, step):
        body = step["body"]
        match step["do"]:
            case "reward":
                return {"status": self._bandit.reward(self._decisions.get(step.get("of")), **body)}
            case "record":
                return {"status": self._bandit.record(**dated(body))}
            case "likes":
                # The class has no look-up of a unit.
                return list(self._bandit._books.unit(_digest(body["unit"])).liked)[::-1]
            case "spend":
                return self._bandit.spent()
            case "campaign_spend":
                return self._bandit.spent(campaigns=True)
            case "edit_campaigns":
                self._bandit.edit_campaigns(**body)
            case "merge":
                self._bandit.merge(body["unit"], body["from"])
            case "edit":
                self._bandit.edit_arms(**body)
            case "configure":
                self._bandit.retrain(**body)
            case "wait":
                self._seconds += body["seconds"]
        return {}


def _answer(request, decision):
    answer = {"decision_id": mock.ANY, "model_version": 0, "source": "policy", "logged": True}
    answer |= {"arm": decision.arm, "propensity": decision.propensity}
    if "slots" in request:
        answer["slate"] = [{"arm": arm, "propensity": propensity} for arm, propensity in decision.slate]
    return answer | ({"repeat": decision.repeat} if "unit" in request else {})
