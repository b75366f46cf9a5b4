"""The store protocol, on SQLite and on a real Redis."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from banditd.records import events
from banditd.records.errors import NewerFormat
from banditd.store.base import MODEL, DecisionRules, DecisionWrite, FeedbackWrite, Fenced, Full, Stale, Verdict
from support.servers import eventually


def state(store, name="b"):
    return store.bandits.states([name])[name]


def decide(store, *ids, name="b", window_ms=60_000, many=False, receipt=b"", features=None):
    rules = DecisionRules(state(store, name).revision, window_ms, many)
    return store.index.log_decisions(
        name, rules, [DecisionWrite(id, f'"{id}"'.encode(), receipt) for id in ids], features or {}
    )


def reward(store, *ids, reward_id=None):
    return store.index.log_feedback("b", [FeedbackWrite(id, reward_id, b"1", clipped=False) for id in ids])


@pytest.fixture(autouse=True)
def created(store):
    store.bandits.configure("b", b"{}", revision=0, reset=True)


def test_the_log_holds_typed_events_in_order(store):
    decide(store, "x", "é{y}")
    reward(store, "é{y}")
    entries = store.log.read("b", 0, 10)
    assert [(entry.position, entry.kind, entry.body) for entry in entries] == [
        (1, events.CONFIGURED, b"{}"),
        (2, events.DECISION, b'"x"'),
        (3, events.DECISION, '"é{y}"'.encode()),
        (4, events.REWARD, b"1"),
    ]
    assert [entry.link for entry in entries] == [1, entries[1].time + 60_000, entries[1].time + 60_000, 3]
    assert store.log.read("b", 1, 2) == entries[1:3]
    assert store.log.fetch("b", [4, 2, 99]) == [entries[3], entries[1], None]
    assert (state(store).decisions, state(store).rewards) == (2, 1)


def test_bandits_do_not_see_each_other(store):
    store.bandits.configure("c", b"{}", revision=0, reset=True)
    decide(store, "x", name="c")
    assert reward(store, "x") == [Verdict.UNKNOWN]
    assert len(store.log.read("b", 0, 10)) == 1
    assert sorted(store.bandits.names()) == ["b", "c"]


def test_a_decision_takes_one_reward_even_within_a_batch(store):
    decide(store, "x")
    assert reward(store, "x", "x", "y") == [Verdict.ACCEPTED, Verdict.DUPLICATE, Verdict.UNKNOWN]
    assert reward(store, "x", reward_id="other") == [Verdict.DUPLICATE]


def test_open_decisions_are_found_by_any_id(store):
    ids = ["a", "a\0b", 'é"{}', *map(str, range(300))]
    decide(store, *ids)
    assert store.index.open_decisions("b", [*ids[1:], "absent"]) == {id: f'"{id}"'.encode() for id in ids[1:]}


def test_racing_rewards_are_accepted_once(store, open_store):
    ids = [str(number) for number in range(300)]
    decide(store, *ids)
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda own: [reward(own, id)[0] for id in ids], [open_store() for _ in range(4)])
        assert sum(own.count(Verdict.ACCEPTED) for own in verdicts) == len(ids) == state(store).rewards


def test_summed_rewards_are_told_apart_by_their_ids(store):
    decide(store, "x", "x1", many=True)
    assert reward(store, "x", "x") == [Verdict.ACCEPTED] * 2
    assert reward(store, "x", "x", reward_id="12") == [Verdict.ACCEPTED, Verdict.DUPLICATE]
    assert reward(store, "x1", reward_id="2") == [Verdict.ACCEPTED]


def test_an_open_id_gets_its_first_receipt(store):
    assert decide(store, "x", "x", receipt=b"first") == [None, b"first"]
    assert decide(store, "x", receipt=b"second") == [b"first"]
    assert state(store).decisions == 1


def test_after_its_window_a_decision_takes_no_reward_and_its_id_is_free(store):
    decide(store, "x", window_ms=1, receipt=b"first")
    eventually(lambda: state(store).now > store.log.read("b", 1, 1)[0].link)
    assert reward(store, "x") == [Verdict.CLOSED]
    assert decide(store, "x", receipt=b"second") == [None]
    assert reward(store, "x") == [Verdict.ACCEPTED]


def test_writes_under_an_outdated_configuration_are_refused(store):
    store.bandits.configure("b", b"{ }", revision=1, reset=False)
    with pytest.raises(Stale):
        store.bandits.configure("b", b"{}", revision=1, reset=False)
    with pytest.raises(Stale):
        store.index.log_decisions("b", DecisionRules(1, 1000, False), [DecisionWrite("x", b"1", b"")], {})
    assert state(store)[1:4] == (1, 2, b"{ }")


@pytest.mark.parametrize("how", ["reset", "delete"])
def test_a_new_generation_keeps_nothing_but_the_count_of_positions(store, how):
    decide(store, "x")
    lease = store.leases.acquire("b", 1, "one")
    store.leases.publish(lease, b"status", 2, b"model")
    if how == "delete":
        assert store.bandits.delete("b")
        assert (store.bandits.states(["b"]), store.log.read("b", 0, 9), store.bandits.delete("b")) == ({}, [], False)
    store.bandits.configure("b", b"{}", revision=int(how == "reset"), reset=True)
    assert (state(store).generation, state(store).decisions, state(store).status) == (3, 0, b"")
    assert (reward(store, "x"), store.blobs.get("b", MODEL)) == ([Verdict.UNKNOWN], None)
    with pytest.raises(Fenced):
        store.log.tick(lease)


@pytest.mark.slow
def test_a_lease_excludes_others_until_it_runs_out_and_is_then_fenced(store):
    old = store.leases.acquire("b", 1, "one")
    store.blobs.put(old, "key", b"old")
    assert store.leases.acquire("b", 1, "two") is None
    new = eventually(lambda: store.leases.acquire("b", 1, "two"))
    for write in (
        lambda: store.blobs.put(old, "key", b"late"),
        lambda: store.blobs.drop(old, ["key"]),
        lambda: store.leases.publish(old, b"late", 1, b"late"),
        lambda: store.log.trim(old, 2, 0),
        lambda: store.log.tick(old),
        lambda: store.leases.renew(old),
    ):
        with pytest.raises(Fenced):
            write()
    assert (store.blobs.keys("b", ""), store.blobs.get("b", "key"), state(store).position) == (["key"], b"old", 1)
    store.leases.renew(new, release=True)
    assert store.leases.acquire("b", 1, "three")


def test_trimming_drops_only_what_is_before(store):
    decide(store, *map(str, range(6000)))
    store.log.trim(store.leases.acquire("b", 1, "one"), 5900, 0)
    assert state(store).first == store.log.read("b", 0, 1)[0].position == 5900
    assert reward(store, "5999") == [Verdict.ACCEPTED]


def test_an_id_outlives_its_trimmed_entry_until_its_window_closes(store):
    decide(store, "x", receipt=b"first")
    reward(store, "x")
    store.log.trim(store.leases.acquire("b", 1, "one"), 4, 0)
    store.leases.heartbeat("one")
    assert (decide(store, "x", receipt=b"second"), reward(store, "x")) == ([b"first"], [Verdict.DUPLICATE])


def test_arm_features_are_kept_until_they_go_unused(store):
    decide(store, "x", features={"old": b"[1]", "both": '["é"]'.encode()})
    between = eventually(lambda: (now := state(store).now) > store.log.read("b", 1, 1)[0].time and now)
    decide(store, "y", features={"both": '["é"]'.encode()})
    assert store.log.arm_features("b", ["old", "never"]) == {"old": b"[1]"}
    store.log.trim(store.leases.acquire("b", 1, "one"), 3, between)
    assert store.log.arm_features("b", ["old", "both"]) == {"both": '["é"]'.encode()}


def test_a_full_backlog_refuses_traffic_until_the_learner_catches_up(open_store):
    store = open_store(max_backlog=2)
    decide(store, "x", "y")
    for write in (lambda: decide(store, "z"), lambda: reward(store, "x")):
        with pytest.raises(Full, match="max_backlog"):
            write()
    lease = store.leases.acquire("b", 1, "one")
    store.leases.publish(lease, b"", store.log.tick(lease), None)
    assert reward(store, "x") == [Verdict.ACCEPTED]


def test_a_newer_store_is_refused_by_name(location, open_store):
    if "data_dir" in location:
        with closing(sqlite3.connect(location["data_dir"] / "banditd.sqlite")) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        with redis.Redis.from_url(location["redis_url"]) as client:
            client.set("banditd:format", 99)
    with pytest.raises(NewerFormat, match="format 99"):
        open_store()


@pytest.mark.parametrize("ending", ["delete", "reset"])
def test_the_end_of_a_generation_frees_its_index(store, location, ending):
    for name in ("ending", "staying"):
        store.bandits.configure(name, b"{}", revision=0, reset=True)
        writes = [DecisionWrite(f"*{number}", b"{}", b"") for number in range(1200)]
        store.index.log_decisions(name, DecisionRules(1, 86_400_000, True), writes, {})
        store.index.log_feedback(name, [FeedbackWrite(write.id, "once", b"{}") for write in writes])
    if ending == "delete":
        store.bandits.delete("ending")
    else:
        store.bandits.configure("ending", b"{}", revision=1, reset=True)
    if "data_dir" in location:
        with closing(sqlite3.connect(location["data_dir"] / "banditd.sqlite")) as db:
            left = [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("decisions", "rewarded")]
    else:
        with redis.Redis.from_url(location["redis_url"]) as client:
            left = [len(client.keys(f"banditd:*:{kind}:*")) for kind in "dr"]
    assert left == [1200, 1200]
