"""The learner, stepped by hand against each real store."""

import sqlite3
from contextlib import closing, contextmanager

import msgspec
import numpy as np
import pytest
import redis

from banditd.records.config import BanditConfig
from banditd.records.events import Decision, Slot, encode_event
from banditd.records.state import is_finite, unpack
from banditd.service.admin.bandits import Bandits
from banditd.service.learning.learner import Learner
from banditd.service.learning.status import status_of
from banditd.service.settings import Settings
from banditd.store.base import MODEL, Full
from support.engines import assert_checkpoint_equals_a_clean_run
from support.service import MOST_STEPS, PacingClock
from support.stores import push_clock
from support.transactions import log_clicks, log_decisions


class Rig:
    def __init__(self, store, location):
        self.store, self.location, self.clock, self.count = store, location, PacingClock(), 0
        config = BanditConfig.from_fields({"policy": {"name": "neuralbandit1"}})
        Bandits(store, Settings()).create_missing({"b": config, "other": config})
        self.restart()

    def restart(self, **settings):
        self.learner = Learner(self.store, Settings(**settings), self.clock)

    def state(self, name="b"):
        return self.store.bandits.states([name])[name]

    def decide(self, name="b", body=None):
        self.count += 1
        event = Decision(str(self.count), {"x": self.count}, ["a", "b"], [0.5, 0.5], [Slot(self.count % 2, 0.5)], 0)
        return log_decisions(self.store, name, [body or encode_event(event)])[0]

    def reward(self, position, name="b"):
        log_clicks(self.store, name, [position])

    def step_until(self, holds, name="b"):
        for _ in range(MOST_STEPS):
            self.clock.seconds += 0.5
            push_clock(self.location, name, 0.5)
            self.learner.step()
            if holds(status := status_of(self.state(name))):
                return status
        pytest.fail(f"the condition never held: {status}")

    def learn(self, outcomes, name="b"):
        total = status_of(self.state(name)).learned + outcomes
        for _ in range(outcomes):
            self.reward(self.decide(name), name)
        return self.step_until(lambda status: status.learned == total, name)

    def hand_over(self, **settings):
        self.learner.shut_down()
        self.restart(**settings)

    def spoil(self, choose_key, change):
        lease = self.store.leases.acquire("b", 1, "editor")
        key = choose_key(sorted(self.store.blobs.keys("b", "")))
        self.store.blobs.put(lease, key, change(self.store.blobs.get("b", key)))
        self.store.leases.renew(lease, release=True)


@pytest.fixture
def rig(store, location):
    return Rig(store, location)


def newest(suffix):
    return lambda keys: [key for key in keys if key.endswith(suffix)][-1]


@pytest.mark.parametrize("part", [".0", ".manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(rig, part):
    for _ in range(3):
        rig.learn(5)
        rig.hand_over(retention_seconds=0)
    assert rig.state().first > 1
    rig.spoil(newest(part), lambda data: data[:-9])
    assert rig.learn(5).learned == rig.state().rewards == 20


@pytest.mark.slow
def test_recovery_over_several_restarts_equals_a_clean_run(rig):
    for outcomes in (3, 300, 7):
        rig.learn(outcomes)
        rig.decide()
        rig.hand_over()
    assert_checkpoint_equals_a_clean_run(rig.store, "b")


def test_a_newer_checkpoint_is_refused_by_name_and_stops_no_other_bandit(rig):
    rig.learn(1)
    rig.hand_over()
    rig.spoil(newest(".manifest"), lambda data: msgspec.json.encode(msgspec.json.decode(data) | {"format": 99}))
    before = {key: rig.store.blobs.get("b", key) for key in rig.store.blobs.keys("b", "")}
    rig.reward(rig.decide())
    assert "format 99" in rig.step_until(lambda status: status.error is not None).error
    assert rig.learn(1, "other").learned == 1
    assert {key: rig.store.blobs.get("b", key) for key in rig.store.blobs.keys("b", "")} == before


def just_before_the_next_lease(rig, monkeypatch, happen):
    """Of the bandit `b`, whose state the learner has read by then."""
    acquire = rig.store.leases.acquire

    def acquire_late(name, *arguments):
        if name == "b":
            monkeypatch.undo()
            happen()
        return acquire(name, *arguments)

    monkeypatch.setattr(rig.store.leases, "acquire", acquire_late)


def test_a_learner_takes_over_from_one_that_trimmed_the_log_as_it_left(rig, monkeypatch, caplog):
    rig.restart(retention_seconds=0, checkpoint_seconds=0.01)
    rig.learn(1)
    rig.reward(rig.decide())

    def work_and_leave():
        rig.step_until(lambda status: status.learned == 2 and rig.state().first > rig.state().position)
        rig.learner.shut_down()

    just_before_the_next_lease(rig, monkeypatch, work_and_leave)
    successor = Learner(rig.store, Settings(), rig.clock)
    successor.step()
    status = status_of(rig.state())
    assert (status.error, status.learned) == (None, 2)
    rig.learner = successor
    assert rig.learn(1).learned == 3
    assert "ERROR" not in caplog.text


def test_an_unreadable_event_is_passed_over(rig):
    rig.reward(rig.decide(body=b'{"id": 3}'))
    assert rig.learn(2).skipped == 1


def test_a_non_finite_model_is_never_published(rig):
    rig.learn(4)
    rig.hand_over()
    rig.learn(1)
    rig.learner._trainers["b"].bandit.model.policy.networks.output[:] = np.nan
    rig.reward(rig.decide())
    status = rig.step_until(lambda status: status.rollbacks == 1)
    assert (status.learned, status.skipped) == (4, 2)
    served = unpack(rig.store.blobs.get("b", MODEL), "the model")
    assert is_finite(served) and len(served["model"]["arms"]["ids"]) == 2


def test_the_log_is_trimmed_but_never_past_an_open_decision(rig):
    rig.restart(retention_seconds=0, checkpoint_seconds=0.01)
    rig.learn(5)
    still_open = rig.decide()
    position = rig.state().position
    rig.learn(5)
    rig.step_until(lambda _: rig.state().first == position)
    rig.hand_over(retention_seconds=0, checkpoint_seconds=0.01)
    rig.reward(still_open)
    rig.step_until(lambda status: status.learned == 11 and rig.state().first > rig.state().position)
    assert rig.store.log.read("b", 0, 10) == []
    rig.hand_over()
    rig.spoil(newest(".0"), lambda data: data[1:])
    assert rig.learn(1).learned == 12


def test_failing_checkpoints_leave_no_litter_and_stop_no_learning(rig, monkeypatch):
    put_blob, refused = rig.store.blobs.put, []

    def refuse_manifests(lease, key, data):
        if key.endswith(".manifest"):
            refused.append(key)
            raise Full("No room.")
        put_blob(lease, key, data)

    monkeypatch.setattr(rig.store.blobs, "put", refuse_manifests)
    rig.restart(checkpoint_seconds=0.1)
    for _ in range(3):
        rig.learn(2)
    assert rig.learn(1, "other").learned == 1
    assert len(refused) >= 2
    assert set(rig.store.blobs.keys("b", "")) == {"model", "tally", "ledger", "arm-shares"}


def test_a_bandit_that_cannot_be_read_stops_no_other(rig):
    rig.store.bandits.configure("b", b'{"policy": {"name": "from-the-future"}}', revision=1, reset=True)
    rig.learner.warm_up()
    assert "from-the-future" in rig.step_until(lambda status: status.error is not None).error
    assert rig.learn(1, "other").learned == 1


def test_rewards_after_the_store_lost_its_last_writes_are_all_learned(rig, location):
    rig.learn(3)
    with restoring(location):
        rig.learn(5)
    for _ in range(20):
        rig.reward(rig.decide())
    assert rig.step_until(lambda status: status.position > 40 and status.learned == 23).skipped == 0


@contextmanager
def restoring(location):
    """Puts the store back as it was, like a failover to a replica that lagged."""
    if "data_dir" in location:
        path = location["data_dir"] / "banditd.sqlite"
        with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as copy:
            live.backup(copy)
            yield
            copy.backup(live)
    else:
        with redis.Redis.from_url(location["redis_url"]) as client:
            dumps = {key: client.dump(key) for key in client.scan_iter()}
            yield
            client.flushdb()
            for key, dump in dumps.items():
                client.restore(key, 0, dump)
