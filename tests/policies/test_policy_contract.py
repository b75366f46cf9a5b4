"""What every registered policy must do. A policy's vector may vary from call to call, as win shares do."""

import functools
import itertools

import numpy as np
import pytest

from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.features.flatten import flatten
from banditd.policies.base import Parameters
from banditd.policies.registry import POLICIES
from banditd.records.fields import DescribedArm
from banditd.records.state import is_finite
from support.problems import ARMS, colours, decide, new_model, outcome_of, play, restored, saved

pytestmark = pytest.mark.parametrize("policy", POLICIES)

VISITOR = {"likes": "green", "age": 35, "member": True}
# Bounds low enough for a short run to reach. Each policy gets those that it has.
TIGHT_BOUNDS = {"tracked_arms": 4, "max_inputs": 32, "memory_size": 32, "max_terms": 64}


@functools.cache
def checkpoint_after(policy, rounds):
    model = new_model(policy)
    play(model, colours, rounds, seed=1)
    return saved(model)


def trained(policy, rounds=160):
    return restored(new_model(policy, seed=99), checkpoint_after(policy, rounds))


def assert_valid(choices, arms, floor=0.0):
    for choice in choices:
        assert len(choice.probabilities) == len(choice.scores) == arms
        assert sum(choice.probabilities) == pytest.approx(1)
        assert min(choice.probabilities) >= floor / arms
        assert choice.probabilities[choice.arm] > 0
        assert np.isfinite([*choice.scores, *choice.trace]).all()


def mean_probabilities(model, context, arms, rng, calls=150):
    """By position: the mean over separate calls, and its standard error."""
    vectors = np.array([decide(model, context, arms, rng)[0].probabilities for _ in range(calls)])
    return vectors.mean(axis=0), vectors.std(axis=0) / np.sqrt(calls)


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [0, 160])
@pytest.mark.parametrize("floor", [0.0, 0.05])
def test_distributions_are_valid(policy, rounds, floor):
    model, rng = trained(policy, rounds), np.random.default_rng(0)
    for arms in (["red"], ARMS, [*ARMS, *range(40)], [DescribedArm(id="red", features={"price": 3}), "new"]):
        assert_valid(decide(model, VISITOR, arms, rng, times=5, floor=floor), len(arms), floor)


def test_a_batch_may_mix_offers_of_different_sizes(policy):
    offers = [make_offer(ARMS[:size]) for size in (3, 1, 2, 3, 1)]
    choices = choose(trained(policy), [flatten(VISITOR)] * 5, offers, 0.0, np.random.default_rng(0))
    for choice, offer in zip(choices, offers, strict=True):
        assert_valid([choice], len(offer.ids))


@pytest.mark.slow
@pytest.mark.parametrize("floor", [0.0, 0.2])
def test_arms_are_served_as_often_as_their_propensities_say(policy, floor):
    model, rng, arms = trained(policy), np.random.default_rng(2), [*ARMS, "new"]
    choices = [choice for _ in range(60) for choice in decide(model, VISITOR, arms, rng, 100, floor)]
    vectors = np.array([choice.probabilities for choice in choices])
    served = np.bincount([choice.arm for choice in choices], minlength=len(arms))
    deviation = np.sqrt((vectors * (1 - vectors)).sum(axis=0))
    assert (abs(served - vectors.sum(axis=0)) <= 4 * deviation + 1).all()


@pytest.mark.parametrize("context", [{}, VISITOR], ids=["empty", "visitor"])
def test_unseen_arms_are_equally_likely(policy, context):
    mean, error = mean_probabilities(new_model(policy), context, ARMS, np.random.default_rng(3))
    assert (abs(mean - 1 / 3) <= 4 * error + 1e-6).all()


def test_an_arms_position_does_not_matter(policy):
    model, rng, arms = trained(policy), np.random.default_rng(4), [*ARMS, "new", "newer"]
    forwards, error = mean_probabilities(model, VISITOR, arms, rng)
    backwards, other_error = mean_probabilities(model, VISITOR, arms[::-1], rng)
    assert (abs(forwards - backwards[::-1]) <= 4 * np.hypot(error, other_error[::-1]) + 1e-6).all()


def test_deciding_changes_no_learned_state(policy):
    model = trained(policy)
    before = saved(model)
    decide(model, {**VISITOR, "unseen": "value", "size": 7}, [*ARMS, "new"], np.random.default_rng(5), 20)
    assert saved(model) == before


def test_the_same_seed_gives_the_same_run(policy):
    first, second = new_model(policy, seed=6), new_model(policy, seed=6)
    assert play(first, colours, 160, seed=7) == play(second, colours, 160, seed=7)
    assert saved(first) == saved(second)


def test_a_checkpoint_continues_exactly(policy):
    def with_news(rng):
        context, arms, wanted = colours(rng)
        return {**context, "height": float(rng.random())}, [*arms, "violet"], wanted

    original = new_model(policy)
    play(original, colours, 160, seed=8)
    copy = restored(new_model(policy, seed=99), saved(original))
    assert play(copy, with_news, 160, seed=9) == play(original, with_news, 160, seed=9)
    assert saved(copy) == saved(original)


def test_the_serving_state_decides_as_the_learner_does(policy):
    learner, decider = new_model(policy), new_model(policy, seed=99)
    for seed in (10, 11):
        play(learner, colours, 80, seed)
        restored(decider, saved(learner, full=False))
        expected, served = (
            decide(model, VISITOR, [*ARMS, "new"], np.random.default_rng(12), 20) for model in (learner, decider)
        )
        assert served == expected


@pytest.mark.slow
def test_memory_is_bounded_under_endless_new_arms_and_features(policy, monkeypatch):
    monkeypatch.setattr(Parameters, "remembered_outcomes", 32)
    serial = itertools.count(10**6)

    def never_the_same(rng):
        context = {f"flag{next(serial)}": "on" for _ in range(90)}
        context |= {f"number{next(serial)}": float(rng.random()), "visitor": str(next(serial))}
        arms = [f"arm{next(serial)}" for _ in range(3)]
        return context, arms, arms[0]

    fields = POLICIES[policy].parameters_type.model_fields
    model = new_model(policy, **{name: bound for name, bound in TIGHT_BOUNDS.items() if name in fields})
    play(model, never_the_same, 256, seed=13)  # Enough to fill the list of features that were seen once.
    full = len(saved(model))
    play(model, never_the_same, 256, seed=14)
    assert len(saved(model)) <= full + 1024  # Counters gain digits.


def test_arms_come_and_go(policy):
    def shifting(rng):
        context, _, wanted = colours(rng)
        return context, [str(arm) for arm in rng.permutation([*ARMS, *"abcde"])[: rng.integers(1, 6)]], wanted

    model = new_model(policy, tracked_arms=4)
    for choice in play(model, shifting, 160, seed=15)[0]:
        assert_valid([choice], len(choice.probabilities), floor=0.1)
    assert is_finite(model.state(full=True))


def test_no_finite_number_poisons_the_model(policy):
    model, rng, offer = trained(policy), np.random.default_rng(16), make_offer(ARMS)
    for huge in (1e155, -1.7e308, 10**400, 5e-324, 0):
        context = flatten({**VISITOR, "age": huge, "fresh": huge, "vector": [huge, 1.0] * 40})
        choices = choose(model, [context] * 16, [offer] * 16, 0.1, rng)
        assert_valid(choices, 3)
        model.learn([outcome_of(context, offer, choice, 1e308 * (-1) ** choice.arm) for choice in choices])
    assert is_finite(model.state(full=True))
    assert_valid(decide(model, VISITOR, ARMS, rng), 3)


@pytest.mark.slow
def test_it_learns_with_an_empty_context(policy):
    choices, rewards = play(new_model(policy), lambda rng: ({}, ARMS, "blue"), 800, seed=17)
    assert_valid(choices, 3)
    assert policy == "uniform" or np.mean(rewards[-200:]) > 0.7


@pytest.mark.slow
def test_it_learns_which_arm_the_context_asks_for(policy):
    _, rewards = play(trained(policy, 2000), colours, 320, seed=18, floor=0.0)
    if policy in ("uniform", "thompson"):
        assert np.mean(rewards) == pytest.approx(1 / 3, abs=0.1)
    else:
        assert np.mean(rewards) > 0.7
