"""The mathematics of NeuralBandit1, 2 and 3 and of EXP3."""

import itertools
import json
import math
from collections import Counter, deque

import numpy as np
import pytest
import torch

from banditd.engine.deciding.draw import InvalidDistribution, draw
from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.policies.base import Offers
from banditd.policies.neuralbandit.exp3 import Exp3
from banditd.policies.registry import spelled_out
from banditd.records.config import PolicyChoice
from banditd.records.errors import Invalid
from support.problems import ARMS, colours, decide, new_model, outcome_of, play, saved

# Enough inputs for the kernel's blocks of four and its remainder, not all of them 1.
CONTEXT = flatten({"likes": "red", "age": 30, "tags": ["a", "b"], "vector": [0.5, -2.0, 3.0] + [0] * 70})


def red_outcome(propensity=1.0, reward=1.0):
    return Outcome(CONTEXT, tuple(ARMS), 0, NO_FEATURES, propensity, [], reward)


def logits_of(model, context, arms):
    """[members, arms]"""
    arm_rows = np.array([model.arms.find(tuple(arms))], np.int32)
    return model.policy.networks.logits(Offers(model.context_encoder.encode([context]), arm_rows, None))[0]


@pytest.mark.parametrize(
    ("cap", "propensity", "weight"),
    [(5, 1.0, 1), (5, 0.5, 2), (5, 0.01, 5), (1, 0.01, 1), ("inf", 0.01, 100)],
)
@pytest.mark.parametrize("reward", [0.0, 0.7])
def test_a_step_is_autograds_gradient_times_the_capped_weight(cap, propensity, weight, reward):
    model = new_model("neuralbandit2", hidden_sizes=[1, 5, 19], learning_rates=[0.1, 1.0], max_importance_weight=cap)
    model.learn([red_outcome(), red_outcome()._replace(arm=1)])
    networks, (arm_row,) = model.policy.networks, model.arms.find(("red",))
    hidden, output, logits = (
        networks.hidden.copy(),
        networks.output.copy(),
        logits_of(model, CONTEXT, ["red"]),
    )
    model.learn([red_outcome(propensity, reward)])

    _, columns, values = networks.view(model.context_encoder.encode([CONTEXT]))
    inputs = torch.from_numpy(np.bincount(columns, values, hidden.shape[1]))
    assert len(columns) == 7
    first = 0
    for member, (size, rate) in enumerate(model.policy.parameters.members()):
        units, first = slice(first, first + size), first + size
        lower = torch.tensor(hidden[arm_row, :, units], dtype=torch.float64, requires_grad=True)
        upper = torch.tensor(output[arm_row, units], dtype=torch.float64, requires_grad=True)
        logit = torch.sigmoid(inputs @ lower) @ upper
        (0.5 * (torch.sigmoid(logit) - reward) ** 2).backward()
        assert logits[member, 0] == pytest.approx(logit.item(), abs=1e-4)
        for step, gradient in (
            ((networks.hidden - hidden)[arm_row, :, units], lower.grad),
            ((networks.output - output)[arm_row, units], upper.grad),
        ):
            np.testing.assert_allclose(step, -rate * weight * gradient.numpy(), rtol=2e-3, atol=2e-7)
    others = np.arange(len(hidden)) != arm_row
    assert np.array_equal(networks.hidden[others], hidden[others])
    assert np.array_equal(networks.output[others], output[others])


def test_an_infinite_cap_survives_json():
    choice = spelled_out(PolicyChoice(name="neuralbandit1", max_importance_weight="inf"))
    fields = json.loads(json.dumps(choice.model_dump(), allow_nan=False))
    assert new_model(fields.pop("name"), **fields).policy.parameters.max_importance_weight == math.inf


@pytest.mark.parametrize("cap", [0.5, math.nan, -math.inf, "none"])
def test_a_senseless_cap_is_refused_by_name(cap):
    with pytest.raises(Invalid, match="max_importance_weight"):
        new_model("neuralbandit1", max_importance_weight=cap)


def test_neuralbandit1_plays_its_best_arm_but_for_gamma():
    model = new_model("neuralbandit1", gamma=0.3)
    play(model, colours, 64, seed=0)
    (choice,) = decide(model, {"likes": "red"}, ARMS, np.random.default_rng(0))
    assert choice.probabilities == pytest.approx(0.7 * np.eye(3)[np.argmax(choice.scores)] + 0.1)


def undecided_committee(policy):
    """Three members that disagree, with unequal EXP3 weights."""
    model = new_model(policy, hidden_sizes=[4, 5, 6], learning_rates=[0.01], gamma=0.2)
    model.learn([red_outcome()._replace(arm=arm) for arm in range(3)])
    # Among the known arms, member m likes arm m best, and the scores of different arms interleave.
    networks = model.policy.networks
    networks.hidden[:] = 0
    logits = np.array([[2.5, 7.5, 0.5], [9, 2, 3], [1, 7, 5], [6, 0, 8]])  # [arm rows, members]
    networks.output[:] = np.repeat(2 * logits / [4, 5, 6], [4, 5, 6], axis=1)
    exp3 = model.policy.exp3
    exp3.log_weights = -np.random.default_rng(1).random(exp3.log_weights.shape)
    return model


def joint_chances(model, arms):
    """The chance of each (members drawn, arm played), by going through the paper's steps one at a time."""
    logits, mix = logits_of(model, CONTEXT, arms), model.policy.exp3.probabilities()
    count, gamma, places = len(logits), model.policy.parameters.gamma, range(len(arms))
    if len(mix) == 1:
        draws = [((member,), mix[0, member], logits[member]) for member in range(count)]
    else:
        arm_rows = model.arms.find(tuple(arms))
        draws = [
            (members, mix[arm_rows, members].prod(), logits[members, places])
            for members in itertools.product(range(count), repeat=len(arms))
        ]
    joint = {}
    for members, chance, scores in draws:
        best = scores == scores.max()
        for arm in places:
            joint[members, arm] = chance * ((1 - gamma) * best[arm] / best.sum() + gamma / len(arms))
    return joint


@pytest.mark.parametrize("policy", ["neuralbandit2", "neuralbandit3"])
@pytest.mark.parametrize("arms", [ARMS, ["red"], ["new", *ARMS, "newer"]], ids=len)
def test_the_propensity_is_the_sum_over_every_draw_of_members(policy, arms):
    model, expected = undecided_committee(policy), np.zeros(len(arms))
    for (_, arm), chance in joint_chances(model, arms).items():
        expected[arm] += chance
    (choice,) = choose(model, [CONTEXT], [make_offer(arms)], 0.0, np.random.default_rng(0))
    assert choice.probabilities == pytest.approx(expected, abs=1e-12)
    assert len(arms) == 1 or np.sort(expected)[-2] > 0.15, "the members must disagree for this to test much"


@pytest.mark.parametrize("policy", ["neuralbandit2", "neuralbandit3"])
def test_the_trace_is_drawn_given_the_arm(policy):
    model, count = undecided_committee(policy), 40_000
    choices = choose(model, [CONTEXT] * count, [make_offer(ARMS)] * count, 0.0, np.random.default_rng(0))
    seen = Counter((tuple(map(int, choice.trace[::2])), choice.arm) for choice in choices)
    for event, chance in joint_chances(model, ARMS).items():
        assert abs(seen[event] - count * chance) < 4.5 * math.sqrt(count * chance)
    mix, trace = model.policy.exp3.probabilities(), choices[0].trace
    instances = [0] if policy == "neuralbandit2" else model.arms.find(tuple(ARMS))
    assert trace[1::2] == mix[instances, list(map(int, trace[::2]))].tolist()


@pytest.mark.parametrize("policy", ["neuralbandit2", "neuralbandit3"])
def test_the_floors_choices_leave_exp3_alone(policy):
    model, offer = undecided_committee(policy), make_offer(ARMS)
    before = model.policy.exp3.probabilities()
    choices = choose(model, [CONTEXT] * 50, [offer] * 50, 1.0, np.random.default_rng(0))
    model.learn([outcome_of(CONTEXT, offer, choice, 1.0) for choice in choices])
    assert model.policy.exp3.probabilities() == pytest.approx(before)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["neuralbandit2", "neuralbandit3"])
@pytest.mark.parametrize("delay", [0, 500])
@pytest.mark.parametrize("good", [0, 3])
def test_a_planted_good_member_wins_exp3(policy, delay, good):
    # The rate is too small to move a weight, so only EXP3 can learn.
    model = new_model(policy, hidden_sizes=[1] * 4, learning_rates=[1e-12])
    model.learn([red_outcome()._replace(arm=arm) for arm in range(2)])
    offer = make_offer(["red", "green"])
    networks, arm_rows = model.policy.networks, model.arms.find(offer.ids)
    networks.hidden[:] = 0
    # Red pays best, and wins only where every score comes from the good member.
    networks.output[arm_rows] = [[-3], [2]]
    networks.output[arm_rows, good] = [1, -1]

    rng, waiting = np.random.default_rng(0), deque()
    for _ in range(600):
        for choice in choose(model, [CONTEXT] * 10, [offer] * 10, 0.01, rng):
            waiting.append(outcome_of(CONTEXT, offer, choice, float(rng.random() < (0.8, 0.1)[choice.arm])))
        if len(waiting) > delay:
            model.learn([waiting.popleft() for _ in range(10)])
    mix = model.policy.exp3.probabilities()
    deciding = mix if policy == "neuralbandit2" else mix[arm_rows]
    assert (deciding[:, good] > 0.85).all()
    assert decide(model, {}, offer.ids, rng)[0].probabilities[0] > 0.8


def test_members_of_the_same_shape_are_reported_apart():
    shares = new_model("neuralbandit2", hidden_sizes=[5, 5], learning_rates=[0.1]).policy.committee()
    assert list(shares.values()) == pytest.approx([0.5, 0.5])


def test_exp3_follows_the_papers_equations():
    exp3, weights, rng = Exp3(members=4, gamma=0.1), np.ones(4), np.random.default_rng(0)
    for _ in range(200):
        chances = 0.9 * weights / weights.sum() + 0.1 / 4
        assert exp3.probabilities()[0] == pytest.approx(chances)
        member, reward = rng.choice(4, 1, p=chances), rng.random(1)
        weights[member] *= np.exp(0.1 * reward / (chances[member] * 4))
        exp3.update(np.zeros(1, int), member, chances[member], reward)


def test_exp3_cannot_overflow_and_can_still_change_its_mind():
    exp3, count = Exp3(members=2, gamma=0.1), 1_000_000
    for member, updates in ((0, count), (1, count + 100)):
        # Each update multiplies the plain weight by e, the most that it can.
        exp3.update(np.zeros(updates, int), np.full(updates, member), np.full(updates, 0.05), np.ones(updates))
        assert exp3.probabilities()[0, [member, 1 - member]] == pytest.approx([0.95, 0.05])


def test_a_batch_trains_the_networks_as_single_outcomes_do():
    outcomes = [red_outcome(0.4, at % 2)._replace(context=flatten({"a": "b"}), arm=at % 3) for at in range(30)]
    together, singly = new_model("neuralbandit2"), new_model("neuralbandit2")
    for model in (together, singly):
        model.learn(outcomes[:3])
    together.learn(outcomes)
    for outcome in outcomes:
        singly.learn([outcome])
    assert saved(together.policy) == saved(singly.policy)


@pytest.mark.parametrize("vector", [[1.2, -0.2], [0.5, 0.4], [math.nan, 1.0], [math.inf, 0.0]])
def test_the_draw_refuses_what_is_not_a_distribution(vector):
    with pytest.raises(InvalidDistribution):
        draw(np.array([vector]), 0.1, np.random.default_rng(0))
