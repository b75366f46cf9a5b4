"""Makes up the steps of an episode. They are plain data and owe nothing to any answer, so each can be left out.

A decision has a `label`, by which later steps name it in `of`. `on` is the decider that gets a call.
"""

from datetime import UTC, datetime, timedelta

ARMS, UNITS = ["a", "b", "c", "d"], ["u1", "u2", "u3"]
OWN_IDS, REWARD_IDS, EVENT_IDS = ["k1", "k2", "k3", "k4"], ["r1", "r2"], ["e1", "e2"]
METRICS = ["click", "sale"]
CAMPAIGNS, GENRES = ["x", "y"], ["jazz", "folk", ["jazz", "folk"], ["folk", "punk"]]
MEASURES = [
    (of, by) for of in ("showings", "showings", "showings", "sale", "reward") for by in ("arm", "campaign", "genre")
]
MISSPELT_METRICS = ["clik", "slae", "sael", "Click"]
# Time passes by the hundred seconds and every edge is at an odd fifty, so the real time of an episode decides nothing.
WAITS = [100, 100, 200, 500, 1000, 3000]
SETTINGS = {
    "sticky_seconds": [0, 350, 1550, 100_050, 100_050],
    "window_seconds": [250, 50, 650, 2050],
    "rollout": [1, 1, 0, 0.3, 0.7],
    "ramp": [None, None, *({"steps": steps, "min_seconds": 350} for steps in ([0.3, 0.7, 1], [0.2, 0.5, 0.8]))],
    # No data can show a lift to be exactly 0, so this guardrail holds a ramp for good.
    "guardrails": [{}, {}, {}, {"sale": {"max_rise": 0, "max_fall": 0, "stop": False}}],
    "aggregate": ["first", "first", "sum", "max"],
    "on_silence": ["ignore", "ignore", 0, -1],
    "reward_activates": [True, True, True, False],
    "history": [False, True, True],
    "objective": [
        {"reward": 1},
        {"reward": 1},
        {"reward": -1},
        {"sale": 1},
        {"click": 1, "sale": 2},
        {"sale": 1, "click": -1},
    ],
}
# How often each kind of step comes. Each is a method of `Author`.
WEIGHTS = {
    "decide": 60,
    "retry": 10,
    "reward_by_id": 26,
    "reward_by_unit": 30,
    "record": 16,
    "likes": 4,
    "activate": 8,
    "void": 12,
    "batch": 8,
    "merge": 3,
    "erase": 2,
    "edit": 6,
    "edit_campaigns": 4,
    "configure": 5,
    "set_caps": 2,
    "stop": 0.6,
    "resume": 2,
    "campaign_spend": 2,
    "wait": 10,
    "learn": 1,
    "spend": 2,
    "look_up_decision": 2,
    "poll": 0.5,
    "audit": 0.3,
    "together": 5,
    "overtaken": 8,
    "fault": 8,
    "move": 4,
    "restart": 0.03,
}
IN_PROCESS_KINDS = (
    "decide",
    "retry",
    "reward_by_id",
    "reward_by_unit",
    "record",
    "likes",
    "batch",
    "merge",
    "edit",
    "edit_campaigns",
    "configure",
    "set_caps",
    "campaign_spend",
    "wait",
    "spend",
)
_TRAFFIC = ["decide", "decide", "retry", "reward_by_id", "reward_by_unit", "reward_by_unit", "activate", "void"]
_ANY_CALL = [
    *_TRAFFIC,
    *_TRAFFIC,
    "record",
    "record",
    "batch",
    "batch",
    "merge",
    "erase",
    "edit",
    "edit_campaigns",
    "configure",
    "set_caps",
    "resume",
    "learn",
]


def dated(event):
    """An event's body as it is sent. A step has `days_ago`, so that it plays the same on any day."""
    body = dict(event)
    if days := body.pop("days_ago", None):
        body["time"] = (datetime.now(UTC) - timedelta(days)).isoformat()
    return body


class Author:
    """`dice` has `pick(options)` and `chance(share)`. The first option and false are always the simplest."""

    def __init__(self, dice, *, in_process):
        self._dice, self._is_served = dice, not in_process
        self._decisions, self._retriable = [], []
        self._changeable = list(SETTINGS) if self._is_served else ["sticky_seconds", "objective", "history"]
        # Each episode has its own mix, since some faults show only when most calls are of one sort.
        self._units = UNITS[: dice.pick([1, 2, 3])]
        self._deferred_share = dice.pick([0, 0.3, 0.7]) * self._is_served
        self._slate_share = dice.pick([0, 0.2, 0.9])
        self._budget_share = dice.pick([0, 0.4, 0.8])
        self._campaign_share = dice.pick([0, 0.5, 0.9])
        self._cap_share = dice.pick([0, 0.6, 0.9])
        self._variety_share = dice.pick([0, 0.3, 0.9])
        # Whether a unit still has counts that no cap needed for a while is left open. So the spans of a measure never
        # change, and one that has lost its caps gets no more.
        self._spans, self._capped = {}, []

    def setup(self):
        settings = {name: options[0] for name, options in SETTINGS.items()}
        settings |= {name: self._dice.pick(SETTINGS[name]) for name in self._changeable}
        if not self._is_served:
            settings["window_seconds"] = 10**9
        arms = [{"id": arm} | self._maybe(self._budget_share, budget=self._budget) | self._groups(1) for arm in ARMS]
        listed = [id for id in CAMPAIGNS if self._dice.chance(self._campaign_share)]
        campaigns = [{"id": id} | self._maybe(0.8, budget=self._budget) for id in listed]
        self._caps()
        settings["caps"] = self._caps()
        metrics = [f"m{number}" for number in range(self._dice.pick([0, 0, 1, 13]))]
        return {"settings": settings, "arms": arms, "campaigns": campaigns, "metrics": metrics}

    def step(self, kind):
        return getattr(self, kind)()

    def _maybe(self, share, **field):
        """The field's value is a list to pick from, or a function."""
        if not self._dice.chance(share):
            return {}
        return {name: value() if callable(value) else self._dice.pick(value) for name, value in field.items()}

    def _call(self, kind, body, **more):
        return {"do": kind, "body": body, **more} | self._maybe(0.4 * self._is_served, on=[1])

    def _recent(self):
        """A decision's label, or an id of the caller's own."""
        if self._is_served and self._dice.chance(0.15):
            return {"decision_id": self._dice.pick(OWN_IDS)}, {}
        back = self._dice.pick([1, 1, 1, 2, 2, 3, 4, 6, 12])
        return {}, {"of": max(len(self._decisions) - back, 0)}

    def _budget(self):
        of = self._dice.pick(["impressions", "impressions", "impressions", "showings", "showings", "sale", "reward"])
        if self._is_served and self._dice.chance(0.2):
            return {"limit": 20, "per": "day", "of": of}
        per = "month" if self._is_served and self._dice.chance(0.2) else "total"
        return {"limit": self._dice.pick([1, 2, 4, 8, 30]), "per": per, "of": of}

    def _groups(self, share):
        features = self._maybe(0.8 * share, features=[{"genre": genre} for genre in GENRES])
        return self._maybe(self._campaign_share * share, campaign=CAMPAIGNS) | features

    def _caps(self):
        pick = self._dice.pick
        if self._capped and self._dice.chance(0.3):
            self._capped.remove(pick(self._capped))
        if self._dice.chance(self._cap_share) and (measure := pick(MEASURES)) not in self._spans:
            self._spans[measure] = pick([[None], [250], [1550], [250, 1550], [250, None]])
            self._capped.append(measure)
        return [
            {"limit": pick([1, 2, 3, 5] if seconds else [1, 3, 8, 20]), "of": of, "by": by}
            | ({"seconds": seconds} if seconds else {})
            for of, by in self._capped
            for seconds in self._spans[of, by]
        ]

    def decide(self):
        label = len(self._decisions)
        body = self._maybe(0.75, unit=self._units) | self._maybe(0.5, context=[{"n": label}])
        body |= self._maybe(self._slate_share, slots=[2, 2, 2, 3, 1]) | self._maybe(
            self._deferred_share, deferred=[True]
        )
        most = [{"campaign": 1}, {"genre": 1}, {"campaign": 2}, {"campaign": 1, "genre": 2}]
        body |= self._maybe(self._variety_share if "slots" in body else 0.02, max_per=most)
        body |= self._maybe(0.08, without=[[arm] for arm in ARMS])
        if self._is_served:
            body |= self._maybe(0.25, decision_id=OWN_IDS)
            body |= self._maybe(0.9, baseline=[["a"], ["a"], ["b"], *[["b", "a"]] * (body.get("slots", 1) > 1)])
        body |= self._maybe(0.06, exclude=[[["c"]], [["d"]]])
        self._decisions.append(body)
        if "decision_id" in body:
            self._retriable.append(body)
        return self._call("decide", body, label=label)

    def retry(self):
        if not (earlier := self._retriable or self._decisions):
            return self.decide()
        self._decisions.append(self._dice.pick(earlier[:-4:-1]))
        return self._call("decide", self._decisions[-1], label=len(self._decisions) - 1)

    def _reward(self):
        def value():
            return self._dice.pick([1, 1, 0, 3, 10])

        if not self._dice.chance(0.55):
            body = {"reward": value()}
        else:
            names = self._dice.pick([["click"], ["click"], ["sale"], ["sale"], METRICS, ["sale", "reward"]])
            names = [*names, self._dice.pick(MISSPELT_METRICS)] if self._dice.chance(0.1) else names
            body = {"metrics": {name: value() for name in names}}
        return body | self._maybe(0.35, reward_id=REWARD_IDS)

    def _slot(self, arm_share):
        slot = self._maybe(0.05 + 0.7 * self._slate_share, slot=[0, 1, 0, 1, 2])
        return self._maybe(arm_share, arm=ARMS) or slot

    def reward_by_id(self):
        named, of = self._recent()
        return self._call("reward", named | self._reward() | self._slot(0.1) | self._maybe(0.01, after=METRICS), **of)

    def reward_by_unit(self):
        after = self._maybe(0.25, after=["click", "click", "reward"])
        return self._call("reward", {"unit": self._dice.pick(self._units)} | self._reward() | self._slot(0.3) | after)

    def record(self):
        body = {"unit": self._dice.pick(self._units), "arm": self._dice.pick([*ARMS, "unlisted"])}
        body |= self._maybe(0.5, metrics=[{"sale": 3}, {"click": 1}, {"click": 1, "sale": 0}, {"click": 1, "sale": 1}])
        body |= self._maybe(0.5 * ("metrics" not in body), reward=[1, 0, -1])
        return self._call("record", body | self._maybe(0.5, event_id=EVENT_IDS) | self._maybe(0.3, days_ago=[30, 60]))

    def likes(self):
        return self._call("likes", {"unit": self._dice.pick(UNITS)})

    def activate(self):
        named, of = self._recent()
        return self._call("activate", named | self._maybe(0.1 + self._slate_share / 2, slots=[[0], [1], [0, 1]]), **of)

    def void(self):
        named, of = self._recent()
        return self._call("void", named, **of)

    def batch(self):
        kinds = self._dice.pick(
            [["decide", "decide", "retry"], *[["reward_by_id", "reward_by_unit"], ["record"]] * self._is_served]
        )
        return {"do": "batch", "calls": [self.step(self._dice.pick(kinds)) for _ in range(self._dice.pick([2, 3, 4]))]}

    def merge(self):
        return self._call("merge", {"unit": self._dice.pick(UNITS), "from": self._dice.pick(self._units[::-1])})

    def erase(self):
        return self._call("erase", {"unit": self._dice.pick(UNITS)})

    def edit(self):
        moves = self._groups(0.5) or self._maybe(0.1, campaign=[None])
        return self._edit("edit", self._dice.pick(ARMS), self._budget_share, moves)

    def edit_campaigns(self):
        return self._edit("edit_campaigns", self._dice.pick(CAMPAIGNS), 0.6, {})

    def _edit(self, kind, id, budget_share, fields):
        if self._dice.chance(0.12):
            return self._call(kind, {"remove": [id]})
        fields |= self._maybe(budget_share, budget=self._budget) or self._maybe(0.3, budget=[None])
        fields |= self._maybe(0.3 if fields.get("budget") else 0.1, set_spent=[0, 0, 1, 3, 7])
        return self._call(kind, {"upsert": [{"id": id, "enabled": not self._dice.chance(0.2), **fields}]})

    def set_caps(self):
        return self._call("configure", {"caps": self._caps()})

    def campaign_spend(self):
        return self._call("campaign_spend", {})

    def configure(self):
        name = self._dice.pick(["sticky_seconds", *self._changeable])
        return self._call("configure", {name: self._dice.pick(SETTINGS[name])})

    def stop(self):
        return {"do": "stop", "body": {}}

    def resume(self):
        return self._call("resume", {})

    def wait(self):
        return {"do": "wait", "body": {"seconds": self._dice.pick(WAITS)}}

    def learn(self):
        return {"do": "learn", "body": {}}

    def spend(self):
        return self._call("spend", {})

    def look_up_decision(self):
        named, of = self._recent()
        return self._call("look_up_decision", named, **of)

    def poll(self):
        return self._call("poll", {"limit": self._dice.pick([1000, 1, 3])})

    def audit(self):
        return {"do": "audit"}

    def together(self):
        """One decider gets these at once."""
        calls = [self.step(self._dice.pick([*_TRAFFIC, "record"])) for _ in range(self._dice.pick([2, 2, 3]))]
        return {"do": "together", "calls": calls}

    def overtaken(self):
        """Another process does all of the second call, after the first has used the store `at` times."""
        first = self._dice.pick(_ANY_CALL)
        second = self._dice.pick([kind for kind in (*_ANY_CALL, "wait", "wait") if kind != first or kind != "learn"])
        calls = [self.step(first), self.step(second)]
        # What is spent during a correction is added on top of it, which matches neither order of the two calls.
        for fields in calls[0].get("body", {}).get("upsert", ()):
            fields.pop("set_spent", None)
        return {"do": "overtaken", "calls": calls, "at": self._moment(first)}

    def fault(self):
        """After the call has used the store `at` times, the store fails: that once, or for the rest of the call."""
        kind = self._dice.pick(_ANY_CALL)
        step = {"do": "fault", "calls": [self.step(kind)], "at": self._moment(kind)}
        step |= self._maybe(0.5, takes_effect=[True]) | self._maybe(0.5, lasts=[True])
        return step | self._maybe(0.6 if kind == "learn" else 0.005, dies=[True])

    def move(self):
        """After the call has used the store `at` times, the bandit moves: for a few uses, or for the rest of it."""
        if self._dice.chance(0.4):
            kind = self._dice.pick(_ANY_CALL)
            return {"do": "fault", "calls": [self.step(kind)], "at": self._moment(kind), "lasts": True, "moves": True}
        call = self.step(self._dice.pick([*_TRAFFIC, "record", "batch", "batch", "together"]))
        return {"do": "move", "calls": [call], "at": self._dice.pick([0, 1, 1, 2]), "uses": self._dice.pick([1, 2, 4])}

    def _moment(self, kind):
        return self._dice.pick(range(24) if kind == "learn" else [0, 1, 0, 1, 1, 2, 3])

    def restart(self):
        return self._call("restart", {})
