"""`auto` finds what an analyst would have told it."""

from statistics import geometric_mean

import numpy as np
import pytest

from banditd import Bandit
from loadtest.quality.suite.__main__ import run


def visitor(rng):
    fields = {"device": str(rng.choice(["phone", "desktop"])), "new": bool(rng.random() < 0.5)}
    return fields | {
        "site": int(7919 * rng.integers(12) % 1000),
        "plan": f"p{rng.integers(4)}",
        "id": f"s{rng.random()}",
    }


def play(bandit, rng, rounds, is_right):
    """The share of right arms in the last 2,000 rounds. A right one has 12% clicks, and a wrong one 4%."""
    right = []
    for _ in range(rounds // 100):
        contexts = [visitor(rng) for _ in range(100)]
        made = bandit.decide_many([{"context": each} for each in contexts])
        right.append([is_right(context, each.arm) for context, each in zip(contexts, made, strict=True)])
        bandit.reward_many(made, rng.random(100) < np.where(right[-1], 0.12, 0.04))
    return np.mean(right[-20:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "is_right",
    [
        lambda context, arm: arm == ((context["device"] == "phone") != context["new"]),
        lambda context, arm: arm == context["site"] % 2,
    ],
    ids=["two fields together", "a code sent as a number"],
)
def test_it_finds_the_cells_that_matter_and_a_saved_model_keeps_them(is_right, tmp_path):
    rng, bandit = np.random.default_rng(0), Bandit([0, 1], seed=0)
    assert play(bandit, rng, 8000, is_right) > 0.85
    assert len(bandit._model.policy.logistic.crosses.chosen)
    bandit.save(tmp_path / "model")
    context = visitor(rng)
    assert Bandit.load(tmp_path / "model").decide(context).scores == bandit.decide(context).scores


@pytest.mark.slow
def test_fields_that_say_nothing_are_seldom_crossed():
    bandit = Bandit([0, 1], seed=0)
    play(bandit, np.random.default_rng(0), 8000, lambda _, arm: arm == 1)
    assert len(bandit._model.policy.logistic.crosses.chosen) <= 1


@pytest.mark.slow
def test_it_expects_stories_to_fade():
    seeds = 200, 201, 208, 209
    ratios = [run(("stories", "auto", seed))["regret"] / run(("stories", "thompson", seed))["regret"] for seed in seeds]
    assert geometric_mean(ratios) < 1
