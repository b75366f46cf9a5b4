"""The second release's decider and learner stay alive while today's code takes over their store."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support.calls import ARMS, Bandit, ok
from support.fleet import counted_bandit, lean_server
from support.servers import eventually
from support.stores import STORE_KINDS
from support.traffic import Traffic

UNIFORM = {"policy": {"name": "uniform"}}
HISTORY = {"rows": [{"key": "row", "outcome": {"format": 1, "arms": ARMS, "arm": "red", "reward": 1}}]}


@pytest.fixture(scope="module", params=STORE_KINDS)
def upgraded(request, released_code, tmp_path_factory):
    """Callers used both releases' addresses, from before the new process started until after it had taken over."""
    folder = tmp_path_factory.mktemp("rolling")
    with STORE_KINDS[request.param](folder) as store, ExitStack() as stack:
        flags = [*store.flags, "--checkpoint-seconds", 0.5]
        old, old_learner = (
            stack.enter_context(lean_server(folder, *flags, "--role", role, env=released_code))
            for role in ("decider", "learner")
        )
        new = lean_server(folder, *flags)
        busy = [counted_bandit(old) for _ in range(2)]
        quiet = Bandit(old).put(**UNIFORM, arms=[{"id": "ad", "budget": {"limit": 3}}], sticky_seconds=3600)
        stuck = quiet.decide(unit="known")

        with Traffic([old, new], *busy) as traffic:
            traffic.flow()
            eventually(lambda: all(bandit.stats()["learned"] for bandit in busy))
            stack.enter_context(new)
            traffic.wait_for("unlogged", 10)
            traffic.flow()
        yield SimpleNamespace(
            old=old,
            old_learner=old_learner,
            new=new,
            traffic=traffic,
            busy=[Bandit(new, bandit.name) for bandit in busy],
            quiet=Bandit(new, quiet.name),
            stuck=stuck,
        )


def test_each_acknowledged_decision_and_reward_counts_once(upgraded):
    upgraded.traffic.assert_each_reward_is_learned_once(*upgraded.busy)
    stats = [bandit.stats() for bandit in upgraded.busy]
    assert sum(each["decisions"] for each in stats) == upgraded.traffic.answers.count("logged")
    assert [each["pending"] for each in stats] == [0, 0]
    exported = [(bandit.name, row["arm"], row["reward"]) for bandit in upgraded.busy for row in bandit.outcomes()]
    assert sorted(exported) == sorted(upgraded.traffic.acknowledged)


def test_the_old_processes_stay_alive_and_say_that_they_have_halted(upgraded):
    for server in (upgraded.old, upgraded.old_learner):
        assert server.process.poll() is None
        eventually(lambda server=server: "cannot use the store" in server.log)
    assert "Traceback" not in upgraded.new.log


def test_the_old_decider_acknowledges_no_change_and_makes_none(upgraded):
    http, quiet, stuck = upgraded.old.http, upgraded.quiet, upgraded.stuck
    before = quiet.wait_for(pending=1)
    by_id = {"decision_id": stuck["decision_id"]}
    changes = [
        ("POST", "/reward", by_id | {"reward": 1}),
        ("POST", "/reward", {"bandit": quiet.name, "unit": "known", "metrics": {"revenue": 1}}),
        ("POST", "/activate", by_id),
        ("POST", "/void", by_id),
        ("POST", f"{quiet.path}/history", HISTORY),
        ("PATCH", quiet.path, {"rollout": 0.5}),
        ("PATCH", f"{quiet.path}/arms", {"upsert": [{"id": "other"}]}),
        ("PUT", quiet.path, UNIFORM | {"arms": ARMS}),
        ("DELETE", "/units/known", None),
        ("DELETE", quiet.path, None),
    ]
    statuses = [http.request(method, path, json=body).status_code for method, path, body in changes]
    assert statuses == [503] * len(changes)
    assert not ok(http.post("/decide", json={"bandit": quiet.name, "arms": ["house"], "unit": "known"}))["logged"]

    assert (quiet.stats(), quiet.view()["rollout"]) == (before, 1)
    assert {arm: each["spent"] for arm, each in quiet.arms().items()} == {"ad": 1}
    assert quiet.decide(unit="known") == stuck | {"repeat": True}
    assert quiet.report(unit="known", reward=1) == "accepted"
    quiet.wait_for(learned=1)
