"""What rules promise in aggregate: true propensities, paced budgets, and floors that cost little.

A service in process learns only when it is told to, so after `trained` its model is frozen.
"""

import json
import math
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from banditd.records import events
from banditd.service.serving.follower import Follower
from support.calls import Bandit, ok
from support.service import InProcessService

RATES = {
    "north": {"a": 0.8, "b": 0.5, "c": 0.3, "sponsor": 0.1},
    "south": {"a": 0.4, "b": 0.8, "c": 0.5, "sponsor": 0.1},
    "east": {"a": 0.7, "b": 0.2, "c": 0.4, "sponsor": 0.55},
}
KINDS = list(RATES["north"])
BATCH = 250
DECISIONS = 1500
STANDARD_ERRORS = 4

RULES = {
    "value": {"c": {"value": 3}},
    "cost": {"a": {"cost": 0.5}},
    "min_share": {"sponsor": {"min_share": 0.4}},
    "max_share": {"a": {"max_share": 0.25}},
    "dates": {"a": {"ends": "2001-01-01T00:00:00Z"}, "b": {"starts": "2201-01-01T00:00:00Z"}},
    "enabled": {"a": {"enabled": False}},
    "when": {"a": {"when": {"region": ["south", "east"]}}},
    "impressions": {"a": {"budget": {"limit": 300, "per": "total"}}},
    "daily": {"a": {"budget": {"limit": 300, "per": "day"}}},
    "metric": {"a": {"budget": {"limit": 150, "per": "total", "of": "spend"}}},
    "together": {
        "a": {"max_share": 0.4, "when": {"region": ["south", "east"]}},
        "b": {"cost": 0.1, "budget": {"limit": 300, "per": "total"}},
        "c": {"value": 1.5},
        "sponsor": {"min_share": 0.4},
    },
}
# Each is a bandit's configuration, and the fields of its requests.
LAYOUTS = {
    "single": ({}, {}),
    "slate": ({}, {"slots": 2}),
    "rollout": ({"rollout": 0.6}, {"baseline": "a"}),
    "shortlist": ({"shortlist": 8}, {}),
}
CASES = [(rule, "single") for rule in RULES]
CASES += [(rule, layout) for rule in ("min_share", "max_share", "together") for layout in list(LAYOUTS)[1:]]


@pytest.fixture(scope="module")
def module_location(empty_location):
    """The draws do not depend on the store."""
    with empty_location("sqlite") as fields:
        yield fields


def id_of(arm):
    return arm["id"] if isinstance(arm, dict) else arm


def rate(context, arm):
    return RATES[context["region"]][id_of(arm).partition("-")[0]]


def edit(bandit, rules):
    bandit.edit(*({"id": arm, **fields} for arm, fields in rules.items()))


def visitors(rng):
    return [{"region": region} for region in rng.choice(list(RATES), BATCH).tolist()]


def play(bandit, rng, count, **fields):
    """The decisions' ids. A click costs 1 in the metric `spend`."""
    ids = set()
    for _ in range(count // BATCH):
        contexts, rewards = visitors(rng), []
        for context, decision in zip(contexts, bandit.decide_many(contexts, **fields), strict=True):
            ids.add(decision["decision_id"])
            for slot, placed in enumerate(decision.get("slate", [decision])):
                click = int(rng.random() < rate(context, placed["arm"]))
                metrics = {"reward": click, "spend": click}
                rewards.append({"decision_id": decision["decision_id"], "slot": slot, "metrics": metrics})
        ok(bandit.server.http.post("/reward/batch", json={"requests": rewards}))
        bandit.server._follow()
    return ids


def trained(service, rng, rounds, copies=0, **config):
    """`copies` adds that many arms of each kind."""
    ids = KINDS + [f"{kind}-{copy}" for kind in KINDS for copy in range(copies)]
    arms = [{"id": arm, "features": {"kind": arm.partition("-")[0]}} for arm in ids]
    bandit = Bandit(service, "ruled").put(arms=arms, **config)
    play(bandit, rng, rounds)
    service.learn()
    return bandit


def assert_frequencies_match(rows):
    """Counted apart where an arm was likely and where it was not, so that errors of opposite sign cannot cancel."""
    surplus, variance = Counter(), Counter()
    for row in rows:
        chances = dict(zip(map(id_of, row["arms"]), row["probabilities"], strict=True))
        assert math.isclose(sum(chances.values()), 1, abs_tol=1e-4)
        assert math.isclose(chances[row["arm"]], row["propensity"], abs_tol=1e-4)
        for arm, chance in chances.items():
            group = arm if arm in KINDS else "copies", chance > 0.4
            surplus[group] += (arm == row["arm"]) - chance
            variance[group] += chance * (1 - chance)
    for group, excess in surplus.items():
        assert abs(excess) <= STANDARD_ERRORS * math.sqrt(variance[group]) + 1, group


def assert_ips_recovers_the_truth(rows):
    """For the policies that show the best arm on offer, the worst, and any at random."""
    for choose in (max, min, None):
        errors = []
        for row in rows:
            rates = {id_of(arm): rate(row["context"], arm) for arm in row["arms"]}
            chosen = [arm for arm in rates if not choose or rates[arm] == choose(rates.values())]
            estimate = (row["arm"] in chosen) / len(chosen) / row["propensity"] * row["reward"]
            errors.append(estimate - sum(map(rates.get, chosen)) / len(chosen))
        standard_error = np.std(errors) / math.sqrt(len(errors))
        assert standard_error < 0.07, "the weights are too wild for the log to tell anything"
        assert abs(np.mean(errors)) < STANDARD_ERRORS * standard_error, choose


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "layout"), CASES)
def test_propensities_are_true_under_a_rule(service, rule, layout):
    rng, (config, fields) = np.random.default_rng(0), LAYOUTS[layout]
    bandit = trained(service, rng, BATCH, copies=5 * (layout == "shortlist"), min_exploration=0.4)
    bandit.patch(**config)
    edit(bandit, RULES[rule])
    ids = play(bandit, rng, DECISIONS, **fields)

    rows = [row for row in bandit.outcomes() if row["id"] in ids]
    assert len(rows) == DECISIONS * fields.get("slots", 1)
    assert len({row["model_version"] for row in rows}) == 1
    # An arm with a minimum share is added to a shortlist that lacks it.
    assert max(len(row["arms"]) for row in rows) <= config.get("shortlist", len(KINDS)) + 1
    slots = [[row for row in rows if row.get("slot", 0) == slot] for slot in range(fields.get("slots", 1))]
    assert_frequencies_match(slots[0])
    for of_slot in slots:
        assert_ips_recovers_the_truth(of_slot)


@pytest.mark.slow
def test_a_floor_loses_less_than_a_flat_lottery(service):
    rng = np.random.default_rng(0)
    bandit = trained(service, rng, 3000, min_exploration=0.02)

    def reward_and_share():
        contexts = [visitors(rng) for _ in range(12)]
        shown = [pair for batch in contexts for pair in zip(batch, bandit.decide_many(batch), strict=True)]
        return np.mean([(rate(context, made["arm"]), made["arm"] == "sponsor") for context, made in shown], axis=0)

    free, own_share = reward_and_share()
    edit(bandit, {"sponsor": {"min_share": 0.25}})
    floored, share = reward_and_share()

    tickets = (share - own_share) / (1 - own_share)
    lottery = (1 - tickets) * free + tickets * np.mean([rates["sponsor"] for rates in RATES.values()])
    assert share == pytest.approx(0.25, abs=0.01)
    assert free - floored < 0.6 * (free - lottery)


@pytest.mark.slow
def test_a_daily_budget_is_spread_over_the_day(location, monkeypatch):
    """Traffic at noon is three times that at midnight, when the day begins. One decider stops at noon."""
    limit, steps, periods = 960, 96, 8
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    now = midnight
    monkeypatch.setattr(Follower, "now", lambda _: int(now.timestamp() * 1000))
    with ExitStack() as stack:
        deciders = [Bandit(stack.enter_context(InProcessService(location, seed=seed)), "paced") for seed in range(3)]
        deciders[0].put(arms=[{"id": "ad", "budget": {"limit": limit, "per": "day"}}, "b"], policy={"name": "uniform"})
        shown = np.zeros(steps)
        for step in range(steps):
            living = deciders if step < steps // 2 else deciders[:2]
            requests = 72 - 36 * math.cos(2 * math.pi * step / steps)
            for turn, bandit in enumerate(living):
                now = midnight + timedelta(days=(step + (turn + 0.5) / len(living)) / steps)
                bandit.server._follow()
                decisions = bandit.decide_many([None] * round(requests / len(living)))
                shown[step] += sum(decision["arm"] == "ad" for decision in decisions)

        assert 0.97 * limit <= shown.sum() < 1.01 * limit
        assert shown.reshape(periods, -1).sum(axis=1) == pytest.approx([limit / periods] * periods, rel=0.1)
        now = midnight + timedelta(days=1, hours=1)
        deciders[0].server._follow()
        assert any(decision["arm"] == "ad" for decision in deciders[0].decide_many([None] * 100))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["min_share", "max_share"])
def test_a_share_counts_the_policys_side_of_a_rollout_alone(service, rule):
    sponsor = {"id": "sponsor", rule: 0.3, "cost": 1 if rule == "min_share" else 0}
    others = [{"id": at, "cost": 0.5} for at in range(8)]
    bandit = Bandit(service, "ruled").put(arms=[sponsor, *others], rollout=0.3)
    made = [each for _ in range(12) for each in bandit.decide_many([None] * BATCH, slots=3, baseline=["sponsor", 0, 1])]
    slates = [[slot["arm"] for slot in each["slate"]] for each in made if each["source"] == "policy"]
    assert np.mean(["sponsor" in slate for slate in slates]) == pytest.approx(0.3, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "first_cost", "later_cost"), [("min_share", 3, 1), ("max_share", -3, -1)])
def test_a_share_does_not_count_sticky_repeats(service, rule, first_cost, later_cost):
    """Each visitor's later pages are where the rule would be cheapest to meet."""
    bandit = Bandit(service, "ruled").put(arms=[{"id": "sponsor", rule: 0.4}, "house"], sticky_seconds=600)
    rng, firsts = np.random.default_rng(0), []
    for start in range(0, 1000, 10):
        requests = [
            {
                "bandit": bandit.name,
                "unit": unit,
                "arms": [{"id": "sponsor", "cost": cost + rng.random() / 10}, "house"],
            }
            for unit in range(start, start + 10)
            for cost in [first_cost] + [later_cost] * 4
        ]
        firsts += ok(service.http.post("/decide/batch", json={"requests": requests}))["results"][::5]
    assert np.mean([each["arm"] == "sponsor" for each in firsts[200:]]) == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_propensities_are_true_under_caps_campaigns_and_variety(service):
    """Each slot's offer is worked out here from the rules, and the export must agree."""
    rng, slots, cap, budget = np.random.default_rng(0), 3, 3, 500
    bandit = trained(service, rng, BATCH, copies=1, min_exploration=0.5)
    ids = KINDS + [f"{kind}-0" for kind in KINDS]
    campaign = {arm: "spring" if arm in ("a", "a-0", "b") else "fall" if arm[0] in "bc" else "house" for arm in ids}
    edit(bandit, {arm: {"campaign": campaign[arm]} for arm in ids})
    caps = [{"limit": cap, "by": "campaign"}, {"limit": 2}]
    bandit.patch(caps=caps, campaigns=[{"id": "spring", "budget": {"limit": budget}}])

    offers, had, spent = {}, Counter(), 0
    for _ in range(DECISIONS // BATCH):
        # A unit comes about three times, often within one batch.
        asked = list(
            zip(visitors(rng), (len(offers) // 1000 * 1000 + rng.integers(120, size=BATCH)).tolist(), strict=True)
        )
        fields = {"bandit": bandit.name, "slots": slots, "max_per": {"kind": 1, "campaign": 2}}
        requests = [{"context": context, "unit": unit, **fields} for context, unit in asked]
        results, rewards = ok(service.http.post("/decide/batch", json={"requests": requests}))["results"], []
        for (context, unit), made in zip(asked, results, strict=True):
            for slot, placed in enumerate(made.get("slate", ())):
                offers[made["decision_id"], slot] = unit
                click = int(rng.random() < rate(context, placed["arm"]))
                rewards.append({"decision_id": made["decision_id"], "slot": slot, "reward": click})
        ok(service.http.post("/reward/batch", json={"requests": rewards}))

    rows, slate = [row for row in bandit.outcomes() if (row["id"], row.setdefault("slot", 0)) in offers], []
    assert len(rows) == len(offers)
    # A request that is planned again is decided after later ones of its batch, and rules hold in the log's order.
    entries = service.store.log.read(bandit.name, 0, 100_000)
    positions = {json.loads(each.body)["id"]: each.position for each in entries if each.kind == events.DECISION}
    rows.sort(key=lambda row: (positions[row["id"]], row["slot"]))
    for row in rows:
        unit, slate = offers[row["id"], row["slot"]], slate if row["slot"] else []
        assert set(map(id_of, row["arms"])) == {
            arm
            for arm in ids
            if had[unit, arm] < 2
            and had[unit, campaign[arm]] < cap
            and (campaign[arm] != "spring" or spent < budget)
            and all(arm[0] != other[0] for other in slate)
            and sum(campaign[arm] == campaign[other] for other in slate) < 2
        }
        slate.append(row["arm"])
        had.update([(unit, row["arm"]), (unit, campaign[row["arm"]])])
        spent += campaign[row["arm"]] == "spring"
    assert spent == budget
    assert_frequencies_match([row for row in rows if row["slot"] == 0])
    for slot in range(slots):
        assert_ips_recovers_the_truth([row for row in rows if row["slot"] == slot])
