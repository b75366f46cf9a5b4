"""The store protocol, on SQLite and on a real Redis."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from banditd.records import events
from banditd.records.errors import NewerFormat
from banditd.records.transaction import ABSENT, END_OF_TIME, Amount, Append, Count, Put, Record
from banditd.store.base import MODEL, Fenced, Full, Stale
from support.servers import eventually
from support.transactions import commit, log_decisions

LATER = END_OF_TIME // 2


def state(store, name="b"):
    return store.bandits.states([name])[name]


def decide(store, *ids, features=None):
    return commit(store, appends=[Append(events.DECISION, 0, id.encode()) for id in ids], features=features or {})


def values(store, *keys, name="b"):
    return {key: record.value for key, record in store.records.read(name, keys).records.items()}


@pytest.fixture(autouse=True)
def created(store):
    store.bandits.configure("b", b"{}", revision=0, reset=True)


def test_the_log_holds_typed_events_in_order(store):
    appends = [
        Append(events.DECISION, 77, b"x"),
        Append(events.DECISION, 78, "é{y}\0".encode(), "unit"),
        Append(events.REWARD, -1, b"1"),
        Append(events.VOID, 2, b""),
    ]
    commit(store, appends=appends, stats={"decisions": 2, "rewards": 1})
    entries = store.log.read("b", 0, 10)
    assert [(entry.position, entry.kind, entry.link, entry.body) for entry in entries] == [
        (1, events.CONFIGURED, 1, b"{}"),
        (2, events.DECISION, 77, b"x"),
        (3, events.DECISION, 78, "é{y}\0".encode()),
        (4, events.REWARD, 3, b"1"),
        (5, events.VOID, 2, b""),
    ]
    assert store.log.read("b", 1, 3) == entries[1:4]
    assert store.log.fetch("b", [4, 2, 99]) == [entries[3], entries[1], None]
    assert store.log.of_unit("b", "unit", 9) == [entries[2]]
    assert (state(store).decisions, state(store).rewards) == (2, 1)


def test_any_entry_of_a_large_transaction_can_be_read_alone(store):
    decide(store, *map(str, range(500)))
    assert [entry.body for entry in store.log.read("b", 130, 3)] == [b"129", b"130", b"131"]
    assert [entry.body for entry in store.log.fetch("b", [501, 65, 66, 2])] == [b"499", b"63", b"64", b"0"]


def test_bandits_do_not_see_each_other(store):
    store.bandits.configure("c", b"{}", revision=0, reset=True)
    log_decisions(store, "c", [b"x"])
    commit(store, "c", puts=[Put("bx", b"1", LATER)], increments=[Amount("n", 0, 1)])
    assert (values(store, "bx"), store.records.counts("b", 0), len(store.log.read("b", 0, 10))) == ({}, [], 1)
    assert sorted(store.bandits.names()) == ["b", "c"]


@pytest.mark.slow
def test_a_record_has_the_number_of_its_transaction_and_the_position_before_it(store):
    keys = ["ba", 'lé"{}', *(f"t{number}" for number in range(3000))]
    decide(store, "x")
    commit(store, appends=[Append(events.DECISION, 0, b"y")], puts=[Put(key, b"\0\xff", LATER) for key in keys])
    assert store.records.read("b", [*keys, "babsent"]).records == dict.fromkeys(keys, Record(b"\0\xff", 2, 2))
    commit(store, puts=[Put("ba", b"")])
    assert values(store, "ba") == {}


@pytest.mark.parametrize(
    "guard",
    [
        {"revision": 7},
        {"earliest": LATER},
        {"latest": 1},
        {"versions": {"bthere": ABSENT}},
        {"versions": {"bthere": 2}},
        {"versions": {"babsent": 1}},
        {"ceilings": [Amount("n", 5, 2.9)]},
        {"ceilings": [Amount("n", 4, 100)]},
    ],
    ids=str,
)
def test_a_transaction_whose_guard_fails_changes_nothing(store, guard):
    commit(store, puts=[Put("bthere", b"old", LATER)], increments=[Amount("n", 5, 3)])
    before = state(store)._replace(clock=None), store.records.counts("b", 0)
    writes = {
        "appends": [Append(events.DECISION, 0, b"x")] * 2000,
        "puts": [Put("bthere", b"new", LATER)],
        "increments": [Amount("n", 5, 1)],
        "stats": {"decisions": 2000},
    }
    assert not commit(store, **writes, **guard).is_applied
    assert (state(store)._replace(clock=None), store.records.counts("b", 0)) == before
    assert values(store, "bthere") == {"bthere": b"old"}
    holding = {"versions": {"bthere": 1, "babsent": ABSENT}, "ceilings": [Amount("n", 5, 3), Amount("n", 6, 0)]}
    assert commit(store, **writes, **holding).counts == [Count("n", 5, 4, 2)]


def test_a_counter_starts_afresh_in_a_later_period_and_ignores_an_earlier_one(store):
    for period, amount, expected in ((3, 2.5, (3, 2.5)), (3, -1, (3, 1.5)), (4, 7, (4, 7)), (3, -1, (4, 7))):
        commit(store, increments=[Amount("n", period, amount)])
        assert [count[1:3] for count in store.records.counts("b", 0)] == [expected]
    assert store.records.counts("b", 3) == []


def test_a_timed_record_falls_due_and_stays_until_it_is_deleted(store):
    now = state(store).now
    commit(store, puts=[Put("tdue", b"1", now - 5), Put("tlater", b"1", now + 60_000)])
    store.leases.heartbeat("sweeper")
    assert (state(store).due, store.records.due("b", 9)) == (now - 5, ["tdue"])
    commit(store, puts=[Put("tdue", b"")])
    assert (state(store).due, store.records.due("b", 9)) == (now + 60_000, [])


@pytest.mark.slow
def test_of_racing_transactions_under_one_guard_one_is_applied(store, open_store):
    def claim(own, key):
        return commit(own, versions={key: ABSENT}, puts=[Put(key, b"1", LATER)], stats={"rewards": 1}).is_applied

    keys = [f"b{number}" for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        applied = pool.map(lambda own: sum(claim(own, key) for key in keys), [open_store() for _ in range(4)])
        assert sum(applied) == len(keys) == state(store).rewards


def test_a_configuration_over_an_outdated_one_is_refused(store):
    store.bandits.configure("b", b"{ }", revision=1, reset=False)
    with pytest.raises(Stale):
        store.bandits.configure("b", b"{}", revision=1, reset=False)
    assert state(store)[1:4] == (1, 2, b"{ }")


@pytest.mark.parametrize("how", ["reset", "delete"])
def test_a_new_generation_keeps_its_positions_and_a_reset_its_counters_and_timed_records(store, how):
    log_decisions(store, "b", [b"x"])
    commit(store, puts=[Put(f"{shelf}x", b"1", LATER) for shelf in "blt"], increments=[Amount("n", 0, 1)])
    lease = store.leases.acquire("b", 1, "one")
    store.leases.publish(lease, b"status", 2, b"model")
    if how == "delete":
        assert store.bandits.delete("b")
        assert (store.bandits.states(["b"]), store.log.read("b", 0, 9), store.bandits.delete("b")) == ({}, [], False)
    store.bandits.configure("b", b"{}", revision=int(how == "reset"), reset=True)
    assert (state(store).generation, state(store).decisions, state(store).status) == (3, 0, b"")
    kept = list(values(store, "bx", "lx", "tx")), len(store.records.counts("b", 0)), store.blobs.get("b", MODEL)
    assert kept == ((["tx"], 1, None) if how == "reset" else ([], 0, None))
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
    assert [entry and entry.body for entry in store.log.fetch("b", [5899, 5900])] == [None, b"5898"]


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
    with pytest.raises(Full, match="max_backlog"):
        decide(store, "z")
    assert commit(store, puts=[Put("lx", b"")], frees_room=True).is_applied
    lease = store.leases.acquire("b", 1, "one")
    store.leases.publish(lease, b"", store.log.tick(lease), None)
    assert decide(store, "z").is_applied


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
def test_the_end_of_a_generation_frees_its_records(store, location, ending):
    for name in ("ending", "staying"):
        store.bandits.configure(name, b"{}", revision=0, reset=True)
        commit(store, name, puts=[Put(f"{shelf}*{number}", b"1", LATER) for shelf in "bl" for number in range(600)])
    if ending == "delete":
        store.bandits.delete("ending")
    else:
        store.bandits.configure("ending", b"{}", revision=1, reset=True)
    if "data_dir" in location:
        with closing(sqlite3.connect(location["data_dir"] / "banditd.sqlite")) as db:
            left = db.execute("SELECT count(*) FROM records").fetchone()[0]
    else:
        with redis.Redis.from_url(location["redis_url"]) as client:
            left = sum(map(client.hlen, client.keys("banditd:*:records:*")))
    assert left == 1200
