"""What a shop sees of new, similar and passed-over items."""

from collections import Counter

import numpy as np
import pytest

from banditd import Bandit
from support.aisles import ITEMS, orders

OLD = [f"old{number}" for number in range(100)]


def shop(seed, arms=OLD):
    """The first of the old arms sell best."""
    rng, bandit = np.random.default_rng(seed), Bandit(arms, history=True, seed=seed)
    sold = np.minimum(rng.geometric(0.04, (1500, 4)) - 1, len(OLD) - 1)
    bandit.record_many([{"unit": f"u{unit}", "arm": OLD[arm]} for unit, own in enumerate(sold) for arm in own])
    return bandit


def showings(bandit, rates, pages, seed):
    rng, shown = np.random.default_rng(seed), Counter()
    for _ in range(pages // 50):
        made = bandit.decide_many([{"slots": 4}] * 50)
        arms = [arm for decision in made for arm, _ in decision.slate]
        clicks = [float(rng.random() < rates(arm)) for arm in arms]
        bandit.reward_many([each for each in made for _ in range(4)], clicks, slots=[0, 1, 2, 3] * 50)
        shown.update(arms)
    return shown


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_new_hit_is_found_and_the_other_new_arms_cost_little(seed):
    bandit, flops = shop(seed), [f"flop{number}" for number in range(19)]
    bandit.edit_arms([*flops[:9], "hit", *flops[9:]])

    def rates(arm):
        return {"hit": 0.4, "old": 0.2}.get(arm[:3], 0.01)

    shown = showings(bandit, rates, 2000, seed)
    assert showings(bandit, rates, 100, seed)["hit"] > 90
    assert min(shown[arm] for arm in flops) > 0
    assert sum(shown[arm] for arm in flops) < 0.05 * shown.total()


@pytest.mark.slow
def test_trials_go_to_new_arms_before_those_that_never_sold():
    bandit = shop(0, [f"unsold{number}" for number in range(100)] + OLD)
    bandit.edit_arms([f"new{number}" for number in range(20)])
    kinds = Counter(arm[:3] for each in bandit.decide_many([{"slots": 4}] * 500) for arm, _ in each.slate)
    assert kinds["new"] > 5 * kinds["uns"]
    assert kinds["old"] > 0.9 * kinds.total()


@pytest.mark.slow
def test_arms_that_never_sold_get_few_slots():
    bandit = shop(0, [f"unsold{number}" for number in range(100)] + OLD)
    kinds = Counter(arm[:3] for each in bandit.decide_many([{"slots": 4}] * 500) for arm, _ in each.slate)
    assert 0 < kinds["uns"] < 0.02 * kinds.total()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_with_no_events_it_finds_the_few_good_arms_among_many(seed):
    bandit = Bandit([f"arm{number}" for number in range(300)], history=True, seed=seed)

    def rates(arm):
        return 0.5 if int(arm[3:]) % 30 == 0 else 0.02

    showings(bandit, rates, 1500, seed)
    shown = showings(bandit, rates, 500, seed)
    assert sum(times for arm, times in shown.items() if rates(arm) == 0.5) > 0.8 * shown.total()


@pytest.mark.slow
def test_similar_items_of_a_product_that_never_sold_share_its_features():
    arms = [{"id": arm, "features": {"aisle": f"a{number % 5}"}} for number, arm in enumerate(OLD)]
    arms += [{"id": f"tent{number}", "features": {"aisle": "camping"}} for number in range(8)]
    made = shop(0, arms).decide_many([{"similar_to": ["tent0"], "slots": 3}] * 50)
    shown = [arm for each in made for arm, _ in each.slate]
    assert sum(arm.startswith("tent") for arm in shown) > 0.9 * len(shown)
    assert "tent0" not in shown


def test_arms_that_were_passed_over_count_against_their_neighbours():
    bandit = Bandit([f"{aisle}{number}" for aisle in "ab" for number in range(8)], history=True, seed=0)
    events = [{"unit": f"u{n}", "arm": f"{'ab'[n % 2]}{(n // 2 + more) % 8}"} for n in range(400) for more in range(4)]
    events += [{"unit": unit, "arm": arm} for unit in ("x", "y") for arm in ("a0", "b0")]
    for unit, aisle in ("x", "a"), ("y", "b"):
        events += [{"unit": unit, "arm": f"{aisle}{number}", "reward": 0} for number in range(2, 7)]
    bandit.record_many(events)
    for unit, favoured in ("x", "b1"), ("y", "a1"):
        scores = bandit.decide(arms=["a1", "b1"], unit=unit, explain=True).scores
        assert max(scores, key=scores.get) == favoured


@pytest.mark.slow
@pytest.mark.parametrize("length", [16, 64])
def test_embeddings_reach_the_shortlist(length):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, 12)) @ rng.normal(size=(12, length))
    arms = [{"id": f"i{at}", "features": {"vector": vector.tolist()}} for at, vector in enumerate(vectors)]
    norms = np.linalg.norm(vectors, axis=1)
    nearest = [f"i{at}" for at in np.argsort(-vectors @ vectors[5] / norms)[1:4]]
    by_context = Bandit(arms, seed=0).decide({"taste": vectors[5].tolist()}, explain=True)
    by_name = Bandit(arms, history=True, seed=0).decide(similar_to=["i5"], explain=True)
    assert set(nearest) <= set(by_context.scores) & set(by_name.scores)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("earlier", [20, 200])
def test_what_was_learned_before_an_import_does_not_spoil_it(earlier, seed):
    bandit, rng = Bandit(ITEMS, history=True, seed=seed), np.random.default_rng(seed)
    for _ in range(earlier):
        decision = bandit.decide()
        bandit.reward(decision, float(rng.random() < 0.8 / (4 + int(decision.arm[3:]))))
    bandit.record_many(orders())
    shown = [arm for each in bandit.decide_many([{"slots": 4}] * 100) for arm, _ in each.slate]
    assert np.mean([int(arm[3:]) < 5 for arm in shown]) > 0.9
