"""Two deciders and two learners under load, on each store. Whatever breaks, each reward is learned once."""

import json
import math
import os
import signal
import socket
import time
from contextlib import contextmanager

import pytest

from support.calls import ARMS, Bandit, ok, refusal
from support.fleet import MAX_BACKLOG, Fleet, metric
from support.servers import eventually, paused
from support.stores import STORE_KINDS
from support.traffic import HIGHEST_REWARD, Traffic


@pytest.fixture(scope="module", params=STORE_KINDS)
def shared_fleet(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with STORE_KINDS[request.param](folder) as store, Fleet(store, folder) as running:
        yield running


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.revive()
    shared_fleet.wait_until_learners_know_each_other()
    yield shared_fleet
    if shared_fleet.deciders[1].process.poll() is None:
        shared_fleet.delete_bandits()
    for alarm in ("Traceback", "No checkpoint of"):
        assert not [server.log for server in shared_fleet.servers if alarm in server.log]


@contextmanager
def load(fleet, *bandits):
    """Traffic before, during and after the block, and then the count."""
    with Traffic(fleet.deciders, *bandits) as traffic:
        traffic.flow()
        yield traffic
        traffic.flow()
    traffic.assert_each_reward_is_learned_once()


def wait_for_learning(bandit):
    rewards = bandit.stats()["rewards"]
    eventually(lambda: bandit.stats()["learned"] > rewards)


def test_every_decider_sees_new_bandits_settings_and_models(fleet):
    made = fleet.bandit(policy="linucb")
    seen = Bandit(fleet.deciders[0], made.name)
    assert seen.decide()["arm"] in ARMS
    decision = made.decide()
    assert [bandit.reward(decision, 1)["status"] for bandit in (seen, made)] == ["accepted", "duplicate"]
    made.wait_for(learned=1)
    eventually(lambda: seen.decide()["model_version"] == made.decide()["model_version"] > 0)
    ok(made.server.http.patch(made.path, json={"arms": ["only"]}))
    eventually(lambda: seen.decide()["arm"] == "only")
    ok(made.server.http.delete(made.path))
    eventually(lambda: seen.try_decide().status_code == 404)


def test_learners_share_out_the_bandits(fleet):
    # Learners draw their ids at random: all 24 fall to one of them once in 8 million runs.
    bandits = [fleet.bandit() for _ in range(24)]
    for bandit in bandits:
        bandit.reward(bandit.decide(), 1)
    for bandit in bandits:
        bandit.wait_for(learned=1)
    assert {fleet.holder_and_standby(bandit)[0] for bandit in bandits} == set(fleet.learners)


def test_a_lost_reply_and_its_retry_through_another_decider_count_once(fleet):
    summed = fleet.bandit(feedback={"aggregate": "sum", "window_seconds": 6})

    def post_and_lose_the_reply(path, request, counted):
        body = json.dumps(request)
        with socket.create_connection(("127.0.0.1", fleet.deciders[0].port)) as connection:
            connection.sendall(f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            summed.wait_for(**counted)
        return ok(summed.server.http.post(path, json=request))

    with load(fleet, fleet.bandit()):
        order = {"bandit": summed.name, "decision_id": "order"}
        post_and_lose_the_reply("/decide", order, {"decisions": 1})
        for count, value in enumerate((300, 45), 1):
            reward = order | {"reward": value, "reward_id": f"item-{count}"}
            assert post_and_lose_the_reply("/reward", reward, {"rewards": count}) == {"status": "duplicate"}
    assert summed.wait_for(decisions=1, rewards=2, learned=1)["mean_reward"] == 345


def test_a_learner_paused_past_its_lease_is_replaced_and_does_no_harm_on_waking(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit):
        holder, standby = fleet.holder_and_standby(bandit)
        with fleet.pausing(holder):
            wait_for_learning(bandit)
            assert standby in fleet.learners_of(bandit)
            # By now the standby has trimmed the log past the place where the sleeper will read on.
            seen = set(fleet.store.manifests(bandit.name))
            eventually(lambda: seen.update(fleet.store.manifests(bandit.name)) or len(seen) > 6)
        eventually(lambda: f"No longer learning {bandit.name}" in holder.log)
        wait_for_learning(bandit)
    assert f"Learning has stopped for {bandit.name}" not in holder.log


def assert_deciders_ride_it_out(fleet, traffic, bandit, code):
    traffic.wait_for(code)
    brisk, waits = Bandit(fleet.deciders[0], bandit.name), []
    for _ in range(10):
        started = time.monotonic()
        decision = brisk.decide()
        waits.append(time.monotonic() - started)
        assert decision["arm"] in ARMS and not decision["logged"]
    # A decider that waited for the store's own timeout would take 2 s over most of them.
    assert sorted(waits)[5] < 1
    assert brisk.server.http.get("/readyz").status_code == 200
    assert metric(brisk.server, "unlogged_decisions_total", bandit=bandit.name) >= 10


def test_a_hung_store(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit) as traffic, fleet.store.hung():
        assert_deciders_ride_it_out(fleet, traffic, bandit, "store_unavailable")


def test_a_full_store(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit) as traffic, fleet.store.full(fleet.servers) as code:
        assert_deciders_ride_it_out(fleet, traffic, bandit, code)


@pytest.mark.parametrize("shared_fleet", ["redis"], indirect=True)
def test_kill_9_of_redis(fleet):
    bandit, decider = fleet.bandit(), fleet.deciders[0]
    with load(fleet, bandit) as traffic:
        fleet.store.server.stop()
        try:
            assert_deciders_ride_it_out(fleet, traffic, bandit, "store_unavailable")
            assert decider.http.get("/readyz").json()["store_status"] == "down"
            assert metric(decider, "store_up") == 0
        finally:
            fleet.store.server.start()
    assert metric(decider, "store_up") == 1


def test_a_learner_that_falls_behind_shows_in_metrics_and_the_backlog_is_capped(fleet):
    bandit, decider = fleet.bandit(), fleet.deciders[1]
    with load(fleet, bandit) as traffic, fleet.pausing(*fleet.learners):
        for _ in range(2 * MAX_BACKLOG // 100):
            ok(decider.http.post("/decide/batch", json={"requests": [{"bandit": bandit.name}] * 100}))
        assert_deciders_ride_it_out(fleet, traffic, bandit, "store_full")
        assert MAX_BACKLOG <= metric(decider, "learner_lag_events", bandit=bandit.name) <= MAX_BACKLOG + 110
        assert metric(decider, "learner_lag_seconds", bandit=bandit.name) > 0
        assert fleet.bandit().decide()["logged"]
    eventually(lambda: metric(decider, "learner_lag_events", bandit=bandit.name) == 0)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit):
        eventually(lambda: len(fleet.store.manifests(bandit.name)) >= 2)
        holder, standby = fleet.holder_and_standby(bandit)
        with fleet.pausing(holder):
            chunk = fleet.store.manifests(bandit.name)[-1].replace("manifest", "0")
            fleet.store.put_blob(bandit.name, chunk, fleet.store.blob(bandit.name, chunk)[::-1])
            wait_for_learning(bandit)
        assert f"of {bandit.name} is damaged" in standby.log


def test_a_newer_checkpoint_is_left_untouched_and_stops_its_own_bandit_only(fleet):
    newer, store = fleet.bandit(), fleet.store

    def checkpoints():
        return {key: store.blob(newer.name, key) for key in store.checkpoint_parts(newer.name)}

    with load(fleet, fleet.bandit()):
        newer.reward(newer.decide(), 1)
        eventually(lambda: store.manifests(newer.name))
        with fleet.pausing(fleet.holder_and_standby(newer)[0]):
            key = store.manifests(newer.name)[-1]
            store.put_blob(
                newer.name, key, json.dumps(json.loads(store.blob(newer.name, key)) | {"format": 99}).encode()
            )
            before = checkpoints()
            assert newer.reward(newer.decide(), 1) == {"status": "accepted"}
            assert "format 99" in eventually(lambda: newer.view()["learner_error"])
    assert metric(newer.server, "learner_stopped", bandit=newer.name) == 1
    assert checkpoints() == before


def test_an_unreadable_event_stops_nothing(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit):
        fleet.store.log_unreadable_reward(bandit.name)
    assert any("unreadable" in learner.log for learner in fleet.learners)


def test_the_largest_numbers_leave_the_served_model_finite(fleet):
    bandit = fleet.bandit(policy="linucb")
    with load(fleet, bandit) as traffic:
        for value, extreme in enumerate((1e308, -1e308, 5e-324, 1e155), 1):
            decision = bandit.decide({"turn": extreme, "vector": [extreme, -extreme]})
            bandit.reward(decision, value)
            traffic.acknowledged.append((bandit.name, decision["arm"], value))
    bandit.wait_until_served()
    assert all(map(math.isfinite, bandit.decide({"turn": 1e308}, explain=True)["scores"].values()))


def test_a_change_of_settings_under_load_loses_nothing(fleet):
    bandit = fleet.bandit()
    with load(fleet, bandit) as traffic:
        for turn, decider in enumerate(fleet.deciders * 2):
            change = {"arms": ["red", f"arm-{turn}"], "feedback": {"window_seconds": 500 + turn}}
            ok(decider.http.patch(bandit.path, json=change))
            traffic.wait_for("accepted", 3)


@pytest.mark.parametrize("deleted", [True, False], ids=["delete", "reset"])
def test_outcomes_of_an_old_generation_do_not_reach_the_new(fleet, deleted):
    bandit, http = fleet.bandit(), fleet.deciders[0].http
    config = {"arms": ["new", "newer"], "policy": {"name": "linucb"}, "reward_range": [0, HIGHEST_REWARD]}
    with Traffic(fleet.deciders, bandit, resets=True) as traffic:
        traffic.flow()
        old = bandit.decide()
        if deleted:
            ok(http.delete(bandit.path))
        ok(http.put(bandit.path, json=config, params={"reset": not deleted}))
        traffic.flow()
    assert refusal(bandit.try_reward(old, 1))[:2] == (404, "unknown_decision")
    traffic.assert_each_reward_is_learned_once(arms=config["arms"])


def kill_in_mid_checkpoint(fleet, learner, bandit):
    give_up = time.monotonic() + 60
    while learner.process.poll() is None:
        assert time.monotonic() < give_up, "no checkpoint was caught half written"
        time.sleep(0.0005)
        if fleet.store.is_in_mid_checkpoint(bandit.name):
            with paused(learner):
                if fleet.store.is_in_mid_checkpoint(bandit.name):
                    learner.kill()


def test_kill_9_of_a_decider_and_of_the_learner_in_mid_checkpoint(fleet):
    # So many arms make a checkpoint of several chunks.
    bandit = fleet.bandit(policy="linucb", arms=list(range(20)))
    with load(fleet, bandit) as traffic:
        fleet.deciders[0].kill()
        traffic.wait_for("no answer")
        eventually(lambda: fleet.store.manifests(bandit.name))
        kill_in_mid_checkpoint(fleet, fleet.holder_and_standby(bandit)[0], bandit)
        wait_for_learning(bandit)
        fleet.revive()


def test_sigterm_finishes_the_requests_in_flight_and_hands_the_bandit_over(fleet):
    bandit = Bandit(fleet.deciders[0], fleet.bandit().name)
    leaving = fleet.deciders[1]
    with load(fleet, bandit) as traffic, socket.create_connection(("127.0.0.1", leaving.port), 30) as connection:
        decision = Bandit(leaving, bandit.name).decide()
        body = json.dumps({"decision_id": decision["decision_id"], "reward": 7})
        head = f"POST /reward HTTP/1.1\r\nhost: x\r\nexpect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode())
        assert b" 100 " in connection.recv(4096)
        os.kill(leaving.process.pid, signal.SIGTERM)
        eventually(lambda: "INFO Shutting down" in leaving.log_since_start)
        connection.sendall(body.encode())
        assert b" 200 " in connection.recv(4096)
        traffic.acknowledged.append((bandit.name, decision["arm"], 7))
        assert leaving.process.wait(10) == 0
        assert fleet.holder_and_standby(bandit)[0].stop() == 0
