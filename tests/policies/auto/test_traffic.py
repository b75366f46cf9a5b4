"""`auto` on the traffic that users bring. The worlds are the quality suite's, on seeds that it does not report."""

from statistics import fmean, geometric_mean

import numpy as np
import pytest

from banditd import Bandit
from banditd.features.words import words_of
from banditd.policies.auto.exploration import chance_of_being_best
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.reward_scale import RewardScale
from loadtest.quality.suite.__main__ import run


def test_the_chance_of_being_best_agrees_with_draws():
    rng = np.random.default_rng(0)
    mean, deviation = rng.normal(0, 0.3, (5, 6)), rng.uniform(0.02, 0.6, (5, 6))
    winners = rng.normal(mean, deviation, (100_000, 5, 6)).argmax(axis=2)
    assert chance_of_being_best(mean, deviation) == pytest.approx(np.eye(6)[winners].mean(axis=0), abs=0.02)


def test_one_huge_reward_is_cut_and_three_are_believed():
    scale = RewardScale(Recipe())
    scale.observe(np.array([0, 50, 50, 0, 0, 60, 1e6]))
    assert scale.highest == 60
    scale.observe(np.array([9e5, 8e5]))
    assert scale.highest == 1e6


def test_a_ceiling_stands_until_it_is_passed_twice():
    scale = RewardScale(Recipe())
    scale.observe(np.array([0, 1] * 20 + [10]))
    assert scale.highest == 1
    scale.observe(np.array([8]))
    assert scale.highest == 10


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Where's my CARD?", ["where", "s", "my", "card"]),
        ("ad-17", []),
        ("東京の天気", ["東", "京", "の", "天", "気"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_of(text) == words


@pytest.mark.slow
@pytest.mark.parametrize("space", [" ", ""], ids=["spaced", "unspaced"])
def test_it_reads_sentences_that_never_repeat(space):
    rng, topics = np.random.default_rng(0), {"refund": "返", "card": "卡", "login": "密"}
    bandit, right = Bandit(list(topics), seed=0), []
    for _ in range(60):
        asked = rng.choice(list(topics), 10).tolist()
        texts = [space.join([topics[topic], *map(chr, rng.integers(0x4E00, 0x4F00, 4))]) for topic in asked]
        made = bandit.decide_many([{"context": {"question": text}} for text in texts])
        right.append([each.arm == topic for each, topic in zip(made, asked, strict=True)])
        bandit.reward_many(made, right[-1])
    assert np.mean(right[-10:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "most", "seeds"),
    [
        ("useless-features", 1.0, range(200, 208)),  # Its ratio runs from 0.3 to 1.8 by the seed, so it takes more.
        ("embeddings", 0.7, (202, 203, 210, 211)),
        ("outlier", 0.9, (202, 203, 210, 211)),
    ],
)
def test_it_has_less_regret_than_thompson_sampling(world, most, seeds):
    ratios = [run((world, "auto", seed))["regret"] / run((world, "thompson", seed))["regret"] for seed in seeds]
    assert geometric_mean(ratios) < most


@pytest.mark.slow
@pytest.mark.parametrize("world", ["new-arm", "new-arm-features"])
def test_a_new_arm_with_twice_the_best_rate_takes_the_traffic(world):
    assert fmean(run((world, "auto", seed))["new arm"] for seed in range(200, 204)) > 0.5


@pytest.mark.slow
def test_a_gap_in_rewards_erases_little():
    """A twentieth of the rounds after it are decided before any new reward has come."""
    for seed in (202, 203):
        rates = run(("outage-strong", "auto", seed))
        assert rates["after"] > 0.9 * rates["before"] > 0.85
