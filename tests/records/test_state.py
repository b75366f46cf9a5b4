import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.records import migrations
from banditd.records import state as state_module
from banditd.records.errors import Damaged, NewerFormat
from banditd.records.state import Stateful, is_finite, pack, unpack
from support.problems import restored, saved

texts = st.sampled_from(["$array", "0", "json", "format", '"$array"', "\ud800"]) | st.text(max_size=4)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


class Part(Stateful):
    serving = ("weights",)
    training = ("rng", "parts")

    def __init__(self, seed, parts=()):
        self.rng = np.random.default_rng(seed)
        self.weights = self.rng.random(3)
        self.parts = list(parts)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3).T,
        np.arange(10)[::-3],
        np.zeros((2, 0, 3), np.int8),
        np.array([True, False]),
        np.array(2.5),
    ],
    ids=["transposed", "strided", "empty", "bool", "scalar"],
)
def test_an_array_comes_back_equal_and_writable(array):
    (back,) = unpack(pack({"outer": {"inner": [array]}}), "It")["outer"]["inner"]
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(documents)
def test_any_json_comes_back_beside_arrays(document):
    back = unpack(pack({"document": document, "array": np.arange(2)}), "It")
    assert back["document"] == document
    assert back["array"].tolist() == [0, 1]


def test_every_changed_byte_and_every_truncation_is_noticed():
    data = pack({"weights": np.arange(4.0), "count": 3})
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(Damaged, match="The model is damaged"):
                unpack(damaged, "The model")


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(state_module, "FORMAT", 99)
        data = pack({})
    with pytest.raises(NewerFormat, match="The model has format 99"):
        unpack(data, "The model")


@pytest.mark.parametrize(("written", "steps"), [(1, [1, 2, 3]), (3, [3]), (4, [])])
def test_an_older_format_takes_each_later_migration_step_in_order(monkeypatch, written, steps):
    monkeypatch.setattr(state_module, "FORMAT", written)
    data = pack({"steps": []})
    monkeypatch.setattr(state_module, "FORMAT", 4)
    for version in (3, 1, 4, 2):
        monkeypatch.setitem(migrations.STATE_STEPS, version, lambda state, at=version: state["steps"].append(at))
    assert unpack(data, "It") == {"steps": steps}


def test_the_full_state_restores_generators_and_parts_in_place():
    original, copy = Part(0, [Part(1)]), Part(2, [Part(3)])
    shared_rng = copy.rng
    restored(copy, saved(original))
    assert shared_rng.random() == original.rng.random()
    assert np.array_equal(copy.parts[0].weights, original.parts[0].weights)


def test_the_serving_state_leaves_training_out():
    assert list(Part(0, [Part(1)]).state(full=False)) == ["weights"]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_non_finite_weight_is_found_at_any_depth(poison):
    whole = Part(0, [Part(1), Part(2)])
    assert is_finite(whole.state(full=True))
    whole.parts[1].weights[2] = poison
    assert not is_finite(whole.state(full=True))
