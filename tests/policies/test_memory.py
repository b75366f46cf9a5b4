import numpy as np
import pytest

from banditd.features.rows import Rows, ragged
from banditd.policies import memory as memory_module
from banditd.policies.base import NEW_ARM, Outcomes
from banditd.policies.memory import Memory, memory_bytes
from support.problems import restored, saved


def rows_of(numbers, longest):
    """Outcome i has i % (longest + 1) entries, which all name it."""
    starts, columns = ragged([[number] * (number % (longest + 1)) for number in numbers], np.int32)
    return Rows(starts, columns, columns.astype(np.float32) / 2)


def add(memory, numbers, arm_features=True):
    numbers = np.array(numbers)
    features = rows_of(numbers, 2) if arm_features else None
    arms = (numbers % 3 + 1).astype(np.int32)
    memory.add(Outcomes(rows_of(numbers, 4), arms, features, *[None] * 5), numbers / 4, -numbers)


def assert_holds(memory, numbers):
    assert memory.size == len(numbers)
    order = np.random.default_rng(0).integers(len(numbers), size=3 * len(numbers))
    batch, expected = memory.recall(order), np.array(numbers)[order]
    np.testing.assert_equal(tuple(batch.context), tuple(rows_of(expected, 4)))
    np.testing.assert_equal(tuple(batch.arm_features), tuple(rows_of(expected, 2)))
    np.testing.assert_equal((batch.arm, batch.target, batch.tag), (expected % 3 + 1, expected / 4, -expected))


@pytest.mark.parametrize("batch", [1, 7, 50])
def test_it_holds_the_latest_outcomes(batch):
    memory = Memory(20)
    for end in range(batch, 200, batch):
        add(memory, range(end - batch, end))
        assert_holds(memory, range(max(end - 20, 0), end))


def test_wide_contexts_fill_it_early(monkeypatch):
    monkeypatch.setattr(memory_module, "MAX_ENTRIES", 19)
    memory = Memory(100)
    add(memory, range(30))
    assert_holds(memory, range(22, 30))


def test_it_can_be_cut_to_its_latest():
    memory = Memory(100)
    add(memory, range(30))
    memory.keep_latest(5)
    add(memory, [30])
    assert_holds(memory, range(25, 31))


def test_arm_features_are_optional():
    memory = Memory(10)
    add(memory, range(15), arm_features=False)
    assert memory.recall(np.arange(10)).arm_features.starts.tolist() == [0] * 11


def test_a_forgotten_arms_slot_starts_afresh():
    memory = Memory(10)
    add(memory, range(4))
    memory.forget_arms([1])
    add(memory, [6])
    assert memory.recall(np.arange(5)).arm.tolist() == [NEW_ARM, 2, 3, NEW_ARM, 1]


def test_a_checkpoint_continues_and_a_serving_model_carries_nothing():
    memory = Memory(20)
    add(memory, range(33))
    copy = restored(Memory(20), saved(memory))
    add(copy, range(33, 40))
    assert_holds(copy, range(20, 40))
    assert memory.state(full=False) == {}


def test_the_stated_bound_holds(monkeypatch):
    monkeypatch.setattr(memory_module, "MAX_ENTRIES", 2000)
    memory = Memory(1000)
    add(memory, range(5000))
    assert memory_bytes(1000, arm_features=True) / 2 < len(saved(memory)) <= memory_bytes(1000, arm_features=True)
