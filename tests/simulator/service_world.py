"""Two deciders and a learner on a real store.

`play` yields what happened, for the judge: a list of calls that overlapped, each a list of events, or a word to count.
"""

import time
from datetime import UTC, datetime

from banditd.store.base import PATIENCE_SECONDS
from simulator.judge import STORE_ERRORS, Event
from simulator.model.verdicts import Disagreement, outcome_of
from simulator.processes import NAME, DeciderProcess, LearnerProcess
from simulator.steps import SETTINGS, UNITS, WEIGHTS
from support.stores import push_clock

_FEEDBACK_SETTINGS = ("window_seconds", "aggregate", "on_silence")
_DAY_SECONDS, _SECONDS_CLEAR_OF_MIDNIGHT = 86_400, 1200
# A belief that only a decision would act on. None is one that feedback would act on too, as after an edit.
_OUTDATED = []
_SAFE_TO_SEND_AGAIN = ("merge", "erase", "edit", "edit_campaigns", "configure", "resume")


class ServiceWorld:
    is_in_process, kinds = False, list(WEIGHTS)

    def __init__(self, location):
        self._location, self._learner = location, LearnerProcess(location)
        self._deciders = [DeciderProcess(location), DeciderProcess(location)]

    def close(self):
        for process in (*self._deciders, self._learner):
            process.close()

    @property
    def has_stalled(self):
        """Whether the machine held up a call of this episode until the product may have given up on the store."""
        return any(decider.longest_call > PATIENCE_SECONDS for decider in self._deciders)

    def begin(self, setup):
        for decider in self._deciders:
            decider.longest_call = 0.0
        # Days go by the machine's clock, which cannot be pushed. So no episode may meet the end of one.
        if (left := -time.time() % _DAY_SECONDS) < _SECONDS_CLEAR_OF_MIDNIGHT:
            time.sleep(left + 2)
        self._start = datetime.fromtimestamp(time.time() - 2, UTC).isoformat()
        self._ids, self._polled, self._beliefs = {}, [], [None, None]
        self._always_had_metrics = bool(setup["metrics"])
        config = _config(setup["settings"]) | {"arms": self._dated(setup["arms"]), "metrics": setup["metrics"]}
        config["campaigns"] = self._dated(setup["campaigns"])
        created = self._deciders[0].ask(
            "create", config | {"policy": {"name": "uniform"}, "reward_range": [-1000, 1000]}
        )
        assert "error" not in created, created
        self._learner.restart()

    def _dated(self, arms):
        """Pacing counts from an arm's or a campaign's start, so with this it is the same at any time of day."""
        return [arm | {"starts": self._start} if (arm.get("budget") or {}).get("per") == "day" else arm for arm in arms]

    def play(self, step, models):
        self._truth = [(each.catalogue.view(), each.rollout.share < 1) for each in models]
        # A decider may have seen an arm run out, though it has come back since.
        self._beliefs = [_OUTDATED if belief not in (None, self._truth) else belief for belief in self._beliefs]
        if step["do"] in ("together", "overtaken", "fault", "move", "audit", "poll", "restart"):
            return getattr(self, f"_{step['do']}")(step)
        on = _decider_of(step)
        if step.get("calls", [step])[0]["do"] == "decide" or self._beliefs[on] is None:
            self._inform(on)
        return [[self._events(step, on)]]

    def finish(self, models):
        yield from self.play({"do": "wait", "body": {"seconds": 2 * max(SETTINGS["window_seconds"]) + 100}}, models)
        yield from self._audit({})
        while self._poll({"body": {"limit": 1000}}) != ["poll: empty"]:
            pass
        yield [[Event("polled", {"always_had_metrics": self._always_had_metrics}, self._polled)]]

    def _inform(self, on):
        """A decider learns of arms, and of the need for a baseline, only by polling. Of all else it must find out."""
        beliefs = self._truth
        if beliefs != self._beliefs[on] or beliefs.count(beliefs[0]) < len(beliefs):
            self._deciders[on].catch_up()
            self._beliefs[on] = beliefs

    def _events(self, step, on):
        """Makes one call, which is several events if it is a batch."""
        if step["do"] == "wait":
            push_clock(self._location, NAME, step["body"]["seconds"])
            return [Event("wait", step["body"], None)]
        if step["do"] == "learn":
            self._learner.catch_up()
            return [Event("learn", {}, None)]
        if step["do"] == "stop":
            self._learner.stop()
            return [Event("stop", {}, None)]
        if not (rows := self._resolved(step.get("calls", [step]))):
            return []
        answers = self._deciders[on].ask_many(rows[0]["do"], list(map(self._body, rows)))
        return list(map(self._event, rows, answers))

    def _resolved(self, steps):
        """A step that names a decision which was refused, or has been left out, is passed over."""
        return [
            step | {"body": step["body"] | {"decision_id": self._ids[step["of"]]}} if "of" in step else step
            for step in steps
            if "of" not in step or step["of"] in self._ids
        ]

    def _body(self, step):
        body = step["body"]
        if step["do"] in ("edit", "edit_campaigns"):
            self._beliefs = [None, None]
            return body | {"upsert": self._dated(body.get("upsert", []))}
        return _config(body) if step["do"] == "configure" else body

    def _event(self, step, answer):
        if "label" in step and "decision_id" in answer:
            self._ids[step["label"]] = answer["decision_id"]
        return Event(step["do"], step["body"], answer)

    def _together(self, step):
        self._inform(on := _decider_of(step))
        if calls := self._at_once(step, on):
            yield calls
            yield "calls at once"
        self._beliefs[on] = None

    def _at_once(self, step, on):
        calls = self._resolved(step["calls"])
        answers = self._deciders[on].ask_at_once([(call["do"], call["body"]) for call in calls]) if calls else []
        return [[self._event(call, answer)] for call, answer in zip(calls, answers, strict=True)]

    def _wire(self, step, on):
        return self._learner.wire if step["do"] == "learn" else self._deciders[on].wire

    def _overtaken(self, step):
        (first, second), on, calls = step["calls"], _decider_of(step), []
        self._inform(0)
        self._inform(1)

        def overtake():
            if calls:  # The first call ended before its moment came, so the two do not overlap.
                self._deciders[1 - on].catch_up()
            calls.append(self._events(second, 1 - on))

        with self._wire(first, on).pausing(step["at"], overtake) as ran:
            calls.append(self._events(first, on))
        self._beliefs = [None, None]
        if ran:
            # The learner goes on after the other call, and so may move the ramp both before it and after.
            calls[1] *= 1 + (first["do"] == "learn")
            yield calls
            yield f"overtaken: {first['do']}"
        else:
            yield from ([events] for events in calls)

    def _fault(self, step):
        (call,), on, dies = step["calls"], _decider_of(step), step.get("dies", False)
        self._inform(on)
        how = {"takes_effect": step.get("takes_effect", False), "lasts": dies or step.get("lasts", False)}
        wire, moves = self._wire(call, on), step.get("moves", False)
        with wire.moving(step["at"]) if moves else wire.failing(step["at"], **how) as failures:
            events = self._events(call, on)
        if not failures:
            yield [events]
            return
        process = "learner" if call["do"] == "learn" else "decider"
        what = "meets a long move" if moves else "dies" if dies else "loses the store"
        yield f"fault: the {process} {what}" + " after a use" * how["takes_effect"]
        if call["do"] == "learn":
            if dies:
                self._learner.restart()
            yield [self._events(call, on)]
            return
        if dies:
            self._restart({"on": on})
        if call["do"] in _SAFE_TO_SEND_AGAIN and outcome_of(events[0].answer) in STORE_ERRORS:
            # These may stop half done, and a caller then sends them again. Their counts are of what was left to do.
            (again,) = self._events(call, on)
            events = [again if "error" in again.answer else again._replace(answer=None)]
        yield [[event._replace(store_failed=True) for event in events]]
        # A decider withholds budgets until one of its decisions is logged, so it gets one whose arm has no rules.
        self._beliefs[on] = None
        yield [self._events({"do": "decide", "body": {"arms": ["house"], "baseline": ["house"]}}, on)]

    def _move(self, step):
        """The answers are judged as if nothing had happened."""
        (call,), on = step["calls"], _decider_of(step)
        # A decider that finds itself out of date during a move does not wait for it.
        self._deciders[on].catch_up()
        with self._deciders[on].wire.moving(step["at"], step["uses"]) as failures:
            calls = self._at_once(call, on) if call["do"] == "together" else [self._events(call, on)]
        self._beliefs[on] = None
        return [calls, "move: waited for"] if failures else [calls]

    def _restart(self, step):
        on = step.get("on", 0)
        self._deciders[on].close()
        self._deciders[on] = DeciderProcess(self._location)
        self._learner.restart()
        return ["restart"]

    def _rows(self, on, **extent):
        if "error" in (rows := self._deciders[on].ask("export", extent)):
            raise Disagreement(f"export: {rows}")
        return rows

    def _poll(self, step):
        after = self._polled[-1]["cursor"] if self._polled else None
        rows = self._rows(_decider_of(step), final=True, limit=step["body"]["limit"], after=after)
        self._polled += rows
        return ["poll: rows" if rows else "poll: empty"]

    def _audit(self, _step):
        ask = self._deciders[0].ask
        yield [self._events({"do": "learn"}, 0)]
        yield [[Event("export", {}, self._rows(0))]]
        yield [[Event("spend", {}, ask("spend", {}))]]
        yield [[Event("campaign_spend", {}, ask("campaign_spend", {}))]]
        for body in ({"unit": unit} for unit in UNITS):
            yield [[Event("likes", body, ask("likes", body))]]
        yield [[Event("counts", {}, ask("counts", {}))]]
        yield [[Event("report", {"metric": "objective"}, found := ask("report", {}))]]
        if "sale" in found["metrics"]:
            yield [[Event("report", {"metric": "sale"}, ask("report", {"metric": "sale"}))]]


def _decider_of(step):
    return _decider_of(step["calls"][0]) if "calls" in step else step.get("on", 0)


def _config(settings):
    feedback = {name: value for name, value in settings.items() if name in _FEEDBACK_SETTINGS}
    return {name: value for name, value in settings.items() if name not in feedback} | {"feedback": feedback}
