"""A short run of the simulator on each store, and proof that it can fail."""

from contextlib import closing

import pytest

from banditd.engine.books.unit import UnitRecord
from banditd.engine.catalogue.budgets import Charge
from banditd.records.transaction import Amount
from simulator.episode import failure_of, run, shrunk, written
from simulator.in_process_world import InProcessWorld
from simulator.model.verdicts import Disagreement
from simulator.service_world import ServiceWorld

pytestmark = pytest.mark.slow


def outcomes_of(world, steps):
    *_, (_, outcomes) = run(world, steps, seed=0)
    return outcomes.keys()


def test_the_service_agrees_with_the_model(location):
    with closing(ServiceWorld(location)) as world:
        outcomes = outcomes_of(world, 1600)
    assert outcomes >= {"decide: retry", "decide: repeat in a new window", "reward: in doubt", "erase: erased"}
    assert outcomes >= {"learn: stepped", "resume: answered, lifted"}
    assert outcomes >= {"move: waited for", "fault: the decider meets a long move"}
    assert outcomes >= {"record: accepted, a like", "record: duplicate", "likes: agreed"}


def test_a_bandit_in_process_agrees_with_the_model():
    outcomes = outcomes_of(InProcessWorld(), 4000)
    assert outcomes >= {"decide: repeat", "reward: accepted, by unit", "merge: merged"}
    assert outcomes >= {"record: accepted, a like", "record: duplicate", "likes: agreed"}


def test_a_unit_that_forgets_its_likes_is_found(monkeypatch):
    monkeypatch.setattr(UnitRecord, "like", lambda *_: None)
    with pytest.raises(Disagreement, match=r"the likes: found \[\]"):
        outcomes_of(InProcessWorld(), 4000)


def test_a_unit_that_forgets_its_reward_ids_is_found_and_shrunk_to_a_few_steps(monkeypatch):
    monkeypatch.setattr(UnitRecord, "remember", lambda *_: None)
    with pytest.raises(Disagreement, match=r"expected one of \['duplicate'\]") as found:
        outcomes_of(InProcessWorld(), 4000)
    assert str(found.value).count("{'do': ") <= 5


def test_a_refund_that_never_reaches_the_store_is_found_and_shrunk(monkeypatch, tmp_path):
    monkeypatch.setattr(Charge, "refund", property(lambda charge: Amount(charge.counter, charge.period, 0.0)))
    with closing(ServiceWorld({"data_dir": tmp_path})) as world:
        arms = [{"id": "a", "budget": {"limit": 9, "per": "total", "of": "impressions"}}]
        setup = written(0, world)[0] | {"arms": arms}
        needed = [{"do": "decide", "body": {"baseline": ["a"]}, "label": 0}, {"do": "void", "body": {}, "of": 0}]
        steps = [{"do": "erase", "body": {"unit": "u1"}}, *needed, {"do": "wait", "body": {"seconds": 100}}]
        fewest, failure = shrunk(world, setup, steps, failure_of(world, setup, steps))
    assert [step["do"] for step in fewest] == ["decide", "void"]
    assert failure == "spend: the spend: found {'a': 1.0}, expected {'a': 0}"
