"""What the routes that only read must show. Each function takes the model, the request and the product's answer."""

import math
from collections import Counter, defaultdict

from simulator.model.history import expect_likes
from simulator.model.verdicts import Disagreement, answered, expect

_STATS = ("decisions", "rewards", "events", "unmatched", "learned", "pending", "expired", "unseen", "skipped")


def spend(model, _request, spent):
    return _spend_of("arm", model.catalogue, spent)


def campaign_spend(model, _request, spent):
    return _spend_of("campaign", model.catalogue, spent)


def _spend_of(kind, catalogue, spent):
    budgets = {id: budget for id in catalogue.owners(kind) if (budget := catalogue.budget_of(kind, id))}
    expected = {id: round(catalogue.spent[budget], 6) for id, budget in budgets.items()}
    expect("the spend", {id: round(amount, 6) for id, amount in spent.items()}, expected)
    return "agreed"


def counts(model, _request, view):
    expect("the learner's error", view["learner_error"], None)
    totals = model.counts + Counter(slot.fate for _, _, slot in _slots(model))
    expect("the stats", {name: view["stats"][name] for name in _STATS}, {name: totals[name] for name in _STATS})
    expect("the names of metrics", sorted(view["metrics"]), sorted(model.metrics))
    rollout, events = model.rollout, [(event["kind"], event["rollout"]) for event in view["rollout_events"]]
    found = view["rollout"], view["ramping"], view["stopped"] is not None, events
    expect("the rollout", found, (rollout.value, rollout.is_ramping, rollout.is_stopped, rollout.events[-50:]))
    # The timeline starts again under a new objective.
    if not model.was_retrained:
        points = view["activity"]["reward_over_time"]
        found = Counter({side: sum(point[f"{side}_outcomes"] for point in points) for side in ("policy", "baseline")})
        sides = Counter(showing.source for showing, _, _ in _outcomes(model) if not showing.is_forced)
        expect("the timeline's sides", found, sides)
    return "agreed"


def export(model, _request, rows):
    _expect_rows("the export", map(_exported, rows), (_row(*outcome) for outcome in _outcomes(model)))
    return "agreed"


def polled(model, request, rows):
    """All that a follower has collected by its cursor, once every window has closed."""
    # A bandit with no metrics holds no row back, and a row that has left cannot be erased.
    fields = ["id", "slot", "arm", "reward", *["metrics"] * request["always_had_metrics"]]
    found, expected = map(_exported, rows), (_row(*outcome) for outcome in _outcomes(model))
    _expect_rows(
        "the polled rows", *(({name: row[name] for name in fields} for row in each) for each in (found, expected))
    )
    return "agreed"


def report(model, request, found):
    metric, values, weighted = request["metric"], defaultdict(list), defaultdict(list)
    for showing, number, slot in _outcomes(model):
        values[slot.arm].append(value := slot.reward if metric == "objective" else slot.metrics.get(metric, 0))
        if number == 0 and not showing.is_repeat:
            weighted[slot.arm].append((1 / slot.propensity, value))
    shown = {arm["arm"]: arm for arm in found["arms"] if arm["shown"]}
    expect(
        "the report's counts", {id: arm["shown"] for id, arm in shown.items()}, {id: len(values[id]) for id in values}
    )
    expect("the report's outcomes", found["outcomes"], sum(map(len, values.values())))
    if metric == "objective" and model.was_retrained:
        return "counts agreed"
    for id, arm in shown.items():
        _expect_near(f"the report's mean {metric} of {id}", arm["mean"], sum(values[id]) / len(values[id]))
        if weighted[id]:
            estimate = sum(weight * value for weight, value in weighted[id]) / sum(weight for weight, _ in weighted[id])
            _expect_near(f"the report's weighted {metric} of {id}", arm["if_always_shown"]["value"], estimate)
    return "agreed"


def look_up_decision(model, request, found):
    showing = model.open.get(request["decision_id"])
    state = "pending"
    if not showing:
        earlier = [each for each in model.closed.values() if each.id == request["decision_id"]]
        # An id of the caller's own may have named several, or have been forgotten.
        if not earlier or "." not in request["decision_id"]:
            return "not an open decision"
        showing, state = earlier[0], "expired"
    answered(found, "answered")
    expected = {
        "state": "voided" if showing.is_voided else "seen" if showing.is_seen else state,
        "unit": showing.unit,
        "source": showing.source,
        "rollout": showing.settings["rollout"],
        "forced": showing.is_forced,
        "repeat": showing.is_repeat,
    }
    expect("the decision", {name: found[name] for name in expected}, expected)
    return expected["state"]


def likes(model, request, found):
    unit = model.units.get(request["unit"])
    expect_likes(found, unit.likes if unit else {})
    return "agreed" if found else "none"


def _slots(model):
    showings = (*model.closed.values(), *model.open.values())
    return [(showing, number, slot) for showing in showings for number, slot in enumerate(showing.slots)]


def _outcomes(model):
    return [each for each in _slots(model) if each[2].fate == "learned"]


def _row(showing, number, slot):
    return {
        "id": showing.id,
        "slot": number,
        "arm": slot.arm,
        "arms": slot.offered,
        "propensity": float(slot.propensity),
        "has_probabilities": number == 0 and not showing.is_repeat,
        "reward": float(slot.reward),
        "metrics": _telling(slot.metrics, slot.reward),
        "unit": showing.unit,
        "context": showing.context,
        "source": showing.source,
        "rollout": float(showing.settings["rollout"]),
        "forced": showing.is_forced,
        "repeat": showing.is_repeat,
    }


def _exported(row):
    return {
        name: row.get(name) for name in ("id", "arm", "unit", "context", "source", "rollout", "forced", "repeat")
    } | {
        "slot": row.get("slot", 0),
        "arms": sorted(map(_id_of, row["arms"])),
        "propensity": round(row["propensity"], 6),
        "has_probabilities": bool(row.get("probabilities")),
        "reward": float(row["reward"]),
        "metrics": _telling(row.get("metrics") or {}, row["reward"]),
    }


def _id_of(arm):
    return arm["id"] if isinstance(arm, dict) else arm


def _telling(metrics, reward):
    """A row may leave out metrics that say no more than its reward does."""
    return [] if metrics == {"reward": reward} else sorted((name, float(value)) for name, value in metrics.items())


def _expect_rows(what, found, expected):
    found, expected = (sorted(rows, key=lambda row: (row["id"], row["slot"])) for rows in (found, expected))
    if found == expected:
        return
    unexpected = []
    for row in found:
        (expected.remove if row in expected else unexpected.append)(row)
    if unexpected and expected and unexpected[0]["id"] == expected[0]["id"]:
        differing = [name for name in expected[0] if unexpected[0][name] != expected[0][name]]
        what = f"{what}, in {' and '.join(differing)}"
    expect(what, unexpected[:2], expected[:2])


def _expect_near(what, found, expected):
    if not math.isclose(found, expected, rel_tol=1e-3, abs_tol=1e-4):
        raise Disagreement(f"{what}: found {found}, expected {expected}")
