"""States that the folder v2 lacks. The second release's code writes them, and today's goes on from them."""

from types import SimpleNamespace

import pytest

from support.calls import ARMS, Bandit, ok, refusal
from support.fleet import lean_server
from support.servers import eventually
from support.stores import STORE_KINDS

UNIFORM = {"policy": {"name": "uniform"}}
STICKY = UNIFORM | {"sticky_seconds": 3600}
ODD_IDS = ["a}:d:b", "nul\0inside", "zoë 🙂", "=first", "odd~like-a-client's", "line\nbreak"]


def void(bandit, decision):
    ok(bandit.server.http.post("/void", json={"decision_id": decision["decision_id"]}))


def leave_trimmed(bandit):
    """Their windows are open, but they were learned whole and have left the log."""
    bandit.put(**STICKY)
    made = {"sticky": bandit.decide(unit="known"), "voided": bandit.decide()}
    made |= {"slate": bandit.decide(slots=2), "own": bandit.decide(slots=2, decision_id="own")}
    void(bandit, made["voided"])
    assert bandit.report(unit="known", metrics={"reward": 1, "visit": 1}) == "accepted"
    for kind in ("slate", "own"):
        for slot in (0, 1):
            bandit.reward(made[kind], 1, bandit=bandit.name, slot=slot)
    bandit.wait_for(learned=5)
    # The release keeps the log of a bandit with metrics for one window, as that is set now.
    bandit.patch(feedback={"window_seconds": 1})
    eventually(lambda: not bandit.outcomes())
    bandit.patch(feedback={"window_seconds": 600})
    return made


def leave_toggled(bandit):
    bandit.put(**STICKY)
    made = {unit: bandit.decide(unit=unit) for unit in ("kept", "voided", "superseded")}
    bandit.patch(sticky_seconds=0)
    eventually(lambda: not bandit.decide(unit="superseded")["repeat"])
    void(bandit, made["voided"])
    bandit.patch(sticky_seconds=3600)
    return made


def leave_orders(bandit):
    bandit.put(**UNIFORM, feedback={"aggregate": "sum"})
    for unit, arm in [("plain", None), ("by-arm", "red")]:
        bandit.decide(unit=unit, arms=["red"])
        assert bandit.report(unit=unit, arm=arm, metrics={"revenue": 59}, reward_id="order-1") == "accepted"
        bandit.decide(unit=unit, arms=["red"])


def leave_ended(bandit, end):
    made = bandit.put(**STICKY).decide(unit="known", decision_id="own")
    end(bandit)
    return made


def leave_odd_ids(bandit):
    bandit.put(**STICKY)
    return {id: bandit.decide(unit=id, decision_id=id) for id in ODD_IDS}


WRITERS = {
    "trimmed": leave_trimmed,
    "toggled": leave_toggled,
    "orders": leave_orders,
    "reset": lambda bandit: leave_ended(bandit, lambda _: bandit.patch("?reset=true", policy={"name": "thompson"})),
    "deleted": lambda bandit: leave_ended(bandit, lambda _: ok(bandit.server.http.delete(bandit.path))),
    "odd": leave_odd_ids,
}


@pytest.fixture(scope="module", params=STORE_KINDS)
def upgraded(request, released_code, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corners")
    with STORE_KINDS[request.param](folder) as store:
        flags = [*store.flags, "--checkpoint-seconds", 0.5, "--retention-seconds", 0, "--drain-seconds", 0]
        with lean_server(folder, *flags, env=released_code) as old:
            made = {name: write(Bandit(old, name)) for name, write in WRITERS.items()}
        with lean_server(folder, *store.flags) as new:
            yield SimpleNamespace(made=made, bandits={name: Bandit(new, name) for name in WRITERS})


def test_a_trimmed_decision_takes_no_reward_twice(upgraded):
    bandit, made = upgraded.bandits["trimmed"], upgraded.made["trimmed"]
    retries = [
        {"decision_id": made["sticky"]["decision_id"], "metrics": {"reward": 1, "visit": 1}},
        {"decision_id": made["slate"]["decision_id"], "slot": 1, "reward": 1},
        {"decision_id": "own", "arm": made["own"]["slate"][1]["arm"], "reward": 1},
    ]
    assert [bandit.report(**retry) for retry in retries] == ["duplicate"] * 3
    assert refusal(bandit.try_reward(made["voided"], 1))[:2] == (410, "decision_voided")
    assert bandit.decide(slots=2, decision_id="own") == made["own"]


def test_a_trimmed_decision_is_repeated_within_its_own_window(upgraded):
    bandit, first = upgraded.bandits["trimmed"], upgraded.made["trimmed"]["sticky"]
    assert bandit.decide(unit="known") == first | {"repeat": True}
    assert bandit.report(unit="known", reward=1) == "duplicate"


def test_a_draw_that_ended_while_nothing_stuck_is_not_revived(upgraded):
    bandit = upgraded.bandits["toggled"]
    repeats = {unit: bandit.decide(unit=unit)["repeat"] for unit in upgraded.made["toggled"]}
    assert repeats == {"kept": True, "voided": False, "superseded": False}


@pytest.mark.parametrize(("unit", "arm"), [("plain", None), ("by-arm", "red")])
def test_an_order_that_the_release_counted_is_not_counted_for_a_later_decision(upgraded, unit, arm):
    bandit = upgraded.bandits["orders"]
    statuses = [bandit.report(unit=unit, arm=arm, metrics={"revenue": 59}, reward_id=id) for id in ("order-1", "other")]
    assert statuses == ["duplicate", "accepted"]


@pytest.mark.parametrize("name", ["reset", "deleted"])
def test_an_ended_generation_leaves_nothing(upgraded, name):
    bandit = upgraded.bandits[name]
    if name == "deleted":
        assert bandit.server.http.get(bandit.path).status_code == 404
        bandit.put(**STICKY)
    assert refusal(bandit.try_report(decision_id="own", reward=1))[:2] == (404, "unknown_decision")
    assert not bandit.decide(unit="known", decision_id="own", arms=ARMS)["repeat"]
    assert bandit.report(unit="known", reward=1) == "accepted"
    bandit.wait_for(decisions=1, learned=1)


@pytest.mark.parametrize("id", ODD_IDS)
def test_an_id_of_any_characters_keeps_its_decision(upgraded, id):
    bandit, first = upgraded.bandits["odd"], upgraded.made["odd"][id]
    assert bandit.decide(unit=id, decision_id=id) == first
    assert bandit.decide(unit=id) == first | {"repeat": True}
    assert [bandit.report(unit=id, reward=1), bandit.report(decision_id=id, reward=1)] == ["accepted", "duplicate"]
