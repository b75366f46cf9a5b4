import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.features.encoder import Encoder
from banditd.features.flatten import flatten
from banditd.features.views import BinnedView
from banditd.features.vocabulary import MAX_FEATURES, UNKNOWN
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from banditd.records.state import is_finite
from support.problems import restored, saved

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
names = st.sampled_from(["a", "b", "c", "0", "", "é"])
numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**400), 10**400)
long_vectors = st.lists(numbers, min_size=1, max_size=3).map(lambda start: start + [0, 1] * 35)
values = st.recursive(
    st.none() | st.booleans() | numbers | names | long_vectors,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
contexts = st.dictionaries(names, values, max_size=4)
histories = st.lists(contexts, min_size=1, max_size=5)


def named(context):
    return dict(zip(*flatten(context), strict=True))


def learned(history, encoder=None):
    encoder = encoder or Encoder()
    encoder.learn([flatten(context) for context in history])
    return encoder


def inputs(view, context):
    _, columns, weights = view(view.encoder.encode([flatten(context)]))
    return sorted(zip(columns.tolist(), weights.tolist(), strict=True))


def bins_of(encoder, numbers):
    return BinnedView(encoder, 512)(encoder.encode([flatten({"x": x}) for x in numbers])).columns


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({}, {}),
        ({"gone": None}, {}),
        ({"country": "FR", "age": 31}, {("country", "FR"): 1, ("age", None): 31}),
        ({"member": False}, {("member", "false"): 1}),
        ({"tags": ["a", "b", "a", None]}, {("tags", "a"): 1, ("tags", "b"): 1}),
        ({"device": {"os": "ios"}}, {("device", "os", "ios"): 1}),
        ([0, None, 2.5], {(0, None): 0, (2, None): 2.5}),
        ({"image": [0] * 64 + [7]}, {("image", 64): 7}),
        ({"big": -(10**400)}, {("big", None): -1e30}),
    ],
)
def test_how_json_becomes_features(context, expected):
    assert named(context) == expected


def test_lookalike_features_stay_apart():
    lookalikes = [
        {"a": {"b": "c"}},
        {"a.b": "c"},
        {"a": "b.c"},
        {"a": "1"},
        {"a": 1},
        {"a": [1]},
        {"a": {"0": 1}},
    ]
    assert len({key for context in lookalikes for key in named(context)}) == len(lookalikes)


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"a": {"b": math.nan}}, r"context\.a\.b.*NaN"),
        ({"a": [0] * 70 + [math.inf]}, r"context\.a\.70.*infinite"),
        ({"a": {"b": {"c": {}}}}, "max_nesting"),
        ([0] * 101, "max_features"),
        ({"a": b"bytes"}, "JSON has no form"),
    ],
)
def test_a_bad_context_is_refused_with_its_cause(context, cause):
    with pytest.raises(Invalid, match=cause):
        flatten(context, Limits(max_nesting=3, max_features=100))


def test_a_context_at_the_limits_passes():
    assert len(flatten({"a": {"b": [1] * 100}}, Limits(max_nesting=3, max_features=100)).keys) == 100


@pytest.mark.slow
@seeded
@given(histories, contexts, st.integers(1, 40))
def test_any_json_gives_bounded_inputs_inside_the_width(history, context, width):
    view = BinnedView(learned(history), width)
    assert is_finite(view.encoder.state(full=True))
    for seen in (*history, context):
        assert all(0 <= column < view.width <= width and abs(value) <= 10 for column, value in inputs(view, seen))


@pytest.mark.slow
@seeded
@given(histories, contexts)
def test_encoding_learns_nothing_and_ignores_key_order(history, context):
    view = BinnedView(learned([*history, context]), 512)
    before = saved(view.encoder)
    assert inputs(view, context | {"unseen": "x"}) == inputs(view, dict(reversed(context.items())))
    assert saved(view.encoder) == before


@pytest.mark.slow
@seeded
@given(histories, histories)
def test_new_features_never_move_old_slots(history, later):
    encoder, rows = learned(history), [flatten(context) for context in history]
    before = encoder.encode(rows).columns
    assert UNKNOWN not in before
    assert np.array_equal(learned(later, encoder).encode(rows).columns, before)


@pytest.mark.slow
@seeded
@given(histories, histories)
def test_a_restored_encoder_continues_exactly(history, later):
    original = learned(history)
    copy = restored(Encoder(), saved(original))
    assert saved(learned(later, copy)) == saved(learned(later, original))


def test_a_view_follows_its_encoder_through_a_restore():
    view, other = BinnedView(learned([{"a": "x", "b": 1}]), 512), learned([{"b": 1, "a": "x"}])
    inputs(view, {"a": "x"})
    restored(view.encoder, saved(other))
    assert inputs(view, {"a": "x"}) == inputs(BinnedView(other, 512), {"a": "x"})


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_bins_are_equally_frequent_in_any_unit(unit):
    sample = (np.random.default_rng(0).lognormal(0, 2, 5000) * unit).tolist()
    bins = bins_of(learned({"x": x} for x in sample), sorted(sample))
    assert (np.diff(bins) >= 0).all()
    assert np.bincount(bins) / len(sample) == pytest.approx([0.2] * 5, abs=0.04)


@pytest.mark.parametrize("ones", [1, 100, 500, 999])
def test_both_values_of_a_lopsided_flag_get_a_bin(ones):
    zero, one = bins_of(learned({"x": int(at < ones)} for at in range(1000)), [0, 1])
    assert zero < one


@pytest.mark.slow
def test_quantiles_hold_still_until_the_values_really_move():
    rng, encoder = np.random.default_rng(0), Encoder()

    def quantiles_after(count, mean):
        for batch in rng.normal(mean, 1, (count // 500, 500)).tolist():
            learned(({"x": x} for x in batch), encoder)
        return encoder.scales.quantiles[0].copy()

    settled = quantiles_after(5000, mean=0)
    assert np.array_equal(quantiles_after(10_000, mean=0), settled)
    assert np.median(quantiles_after(60_000, mean=10)) > 8


def test_ids_that_never_repeat_take_no_room_and_one_that_returns_does():
    encoder = learned({"visitor": str(serial)} for serial in range(5000))
    assert len(encoder.vocabulary.keys) == 48
    assert learned([{"visitor": "4999"}], encoder).vocabulary.keys[48:] == [("visitor", "4999")]


@pytest.mark.slow
def test_a_crowded_vocabulary_hashes_values_and_keeps_room_for_new_features():
    encoder = learned({"visitor": str(serial // 2)} for serial in range(20_000))
    assert len(encoder.vocabulary.keys) == 4096 + 512
    assert encoder.encode([flatten({"visitor": "stranger"})]).columns[0] >= 4096
    assert learned([{"price": 3}] * 2, encoder).vocabulary.keys[-1] == ("price", None)
    assert len(learned(({str(name // 2): "on"} for name in range(18_000)), encoder).vocabulary.keys) == MAX_FEATURES


@pytest.mark.parametrize("seals", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_a_name_with_dots_is_the_nested_feature(seals, step):
    first, second = [{"user.plan": "pro", "user.age": 3}, {"user": {"plan": "pro", "age": 3}}][::step]
    encoder, restored = learned([first], Encoder(seals=seals)), Encoder(seals=seals)
    restored.restore(encoder.state(full=False))
    assert restored.encode([flatten(second)]).columns.tolist() == [0, 1]
    assert len(learned([second], encoder).vocabulary.keys) == 2


def test_a_stored_model_that_has_both_spellings_keeps_them_apart():
    encoder = Encoder()
    encoder.vocabulary.restore({"keys": [["a.b", "c"], ["a", "b", "c"]], "overflow": -1})
    assert encoder.encode([flatten({"a.b": "c"}), flatten({"a": {"b": "c"}})]).columns.tolist() == [0, 1]
