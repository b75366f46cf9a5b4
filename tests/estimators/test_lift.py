"""The confidence sequences, watched continuously on seeded traffic whose true lift is known."""

import numpy as np
import pytest

from banditd.engine.deciding.draw import Choice
from banditd.engine.deciding.layout import Layout, layout_of
from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.slate import Filling, Plan
from banditd.engine.joining.columns import Columns
from banditd.engine.joining.joined import Joined
from banditd.engine.monitor.lifts import Lifts, _policy_propensity, comparisons_of
from banditd.estimators.lift import NO_GROUP, Contrast, RunningLift, side_contrast, weighted_contrast
from banditd.features.flatten import NO_FEATURES
from banditd.records.config import BanditConfig
from banditd.records.events import Decision, Slot
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest
from banditd.service.insight.lift import lift_of

RUNS = 60


def watch(rewards, contrast, step):
    lift, seen = RunningLift(), []
    for start in range(0, len(rewards), step):
        part = slice(start, start + step)
        lift.add(rewards[part].astype(float), Contrast(*(column[part] for column in contrast)))
        seen.append(lift.estimate())
    return seen


def add(lifts, joined):
    batch = Columns.of(joined)
    lifts.add(batch, comparisons_of(batch), batch.reward)


def watch_split(seed, policy_rate, baseline_rate, shares, slots=1):
    """Every 50th interval. The slots of a decision all get one reward, which is the worst case."""
    rng = np.random.default_rng(seed)
    sides = rng.random(len(shares)) < shares
    rewards = rng.random(len(shares)) < np.where(sides, policy_rate, baseline_rate)
    rewards, shares, sides = (each.repeat(slots) for each in (rewards, shares, sides))
    contrast = side_contrast(shares, sides, np.full(len(sides), slots), np.full(len(sides), NO_GROUP))
    return watch(rewards, contrast, 50 * slots)


def watch_weighted(seed, rates, probabilities, count):
    rng = np.random.default_rng(seed)
    arms, weights = rng.choice(len(rates), count, p=probabilities), 1 / (len(rates) * np.array(probabilities))
    rewards = rng.random(count) < np.array(rates)[arms]
    return watch(rewards, weighted_contrast(weights[arms], weights.max(), np.ones(count, int)), 50)


def test_the_estimate_does_not_depend_on_where_batches_end():
    rng = np.random.default_rng(0)
    contrast = side_contrast(np.full(600, 0.3), rng.random(600) < 0.3, np.full(600, 2), rng.integers(NO_GROUP, 4, 600))
    rewards = rng.random(600)
    assert watch(rewards, contrast, 1)[-1] == pytest.approx(watch(rewards, contrast, 256)[-1])


def ever_missed(runs, truth):
    return sum(any(not each.low <= truth <= each.high for each in run) for run in runs)


@pytest.mark.parametrize(("rate", "share", "slots"), [(0.5, 0.5, 1), (0.02, 0.5, 1), (0.02, 0.95, 1), (0.3, 0.5, 5)])
@pytest.mark.slow
def test_with_no_effect_watching_rarely_excludes_zero(rate, share, slots):
    runs = [watch_split(seed, rate, rate, np.full(10_000 // slots, share), slots) for seed in range(RUNS)]
    assert ever_missed(runs, 0) <= 0.05 * RUNS


@pytest.mark.slow
def test_a_share_that_rises_with_the_season_makes_no_false_lift():
    """Pooled means would credit the policy with the good season, in which it had most of the traffic."""
    shares, rates = np.repeat([0.1, 0.9], 5000), np.repeat([0.1, 0.4], 5000)
    assert ever_missed([watch_split(seed, rates, rates, shares) for seed in range(RUNS)], 0) <= 0.05 * RUNS


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "baseline", "count"), [(0.6, 0.5, 5000), (0.03, 0.02, 40_000)])
def test_a_true_lift_is_found_and_covered(policy, baseline, count):
    runs = [watch_split(seed, policy, baseline, np.full(count, 0.5)) for seed in range(20)]
    assert sum(run[-1].low > 0 for run in runs) >= 18
    assert ever_missed(runs, policy - baseline) <= 1


def watch_users(seed, users, share, effect=0.0, *, keyed=True, anonymous=0.0):
    """Users differ in how often they come and click. Each keeps a side, whether or not the log says so."""
    rng, lifts, seen, joined = np.random.default_rng(seed), Lifts(), [], []
    config, offer = BanditConfig(rollout=share), make_offer(["a"])
    requests = [DecideRequest(baseline="a", rollout_key=f"{seed}/{user}") for user in range(users)]
    layouts = [layout_of(request, offer, (), share, Limits(), rng) for request in requests]
    rates, visits = 0.7 * rng.beta(0.5, 1, users), rng.lognormal(size=users)
    if anonymous:  # This share of the traffic has one key, and never clicks.
        rates[0], visits[0] = 0, visits[1:].sum() * anonymous / (1 - anonymous)
    for turn, user in enumerate(rng.choice(users, 5000, p=visits / visits.sum())):
        layout = layouts[user]
        decision = Decision("id", None, ["a"], [1.0], [Slot(0, 1.0)], 0, rollout=share, by_baseline=layout.by_baseline)
        decision.key_group = layout.key_group if keyed else None
        joined.append(Joined(0, decision, 0, float(rng.random() < rates[user] + effect * (not layout.by_baseline))))
        if turn % 250 == 249:
            add(lifts, joined[-250:])
            if (lift := lift_of(lifts, config).baseline).measurable:
                seen.append(lift)
    return seen


@pytest.mark.parametrize(("users", "share"), [(100, 0.5), (400, 0.1)])
@pytest.mark.slow
def test_returning_users_make_no_false_lift(users, share):
    runs = [watch_users(seed, users, share) for seed in range(40)]
    assert sum(map(bool, runs)) >= 30
    assert ever_missed(runs, 0) <= 2
    assert ever_missed([watch_users(seed, users, share, keyed=False) for seed in range(10)], 0) >= 2


@pytest.mark.slow
def test_a_true_lift_is_found_among_returning_users():
    runs = [watch_users(seed, 1000, 0.5, effect=0.2) for seed in range(10)]
    assert all(run[-1].low > 0 for run in runs)
    assert ever_missed(runs, 0.2) == 0


@pytest.mark.parametrize(("share", "anonymous"), [(0.5, 0.15), (0.5, 0.7), (0.1, 0.1)])
@pytest.mark.slow
def test_one_heavy_key_makes_no_false_lift(share, anonymous):
    assert ever_missed([watch_users(seed, 500, share, anonymous=anonymous) for seed in range(20)], 0) <= 1


def test_a_handful_of_users_is_not_measurable():
    assert watch_users(0, 10, 0.5) == []
    assert watch_users(0, 10, 0.5, keyed=False)


@pytest.mark.parametrize("rates", [[0.02] * 4, [0.5] * 4, [0.1, 0.9, 0.9, 0.9]])
@pytest.mark.slow
def test_the_lift_over_uniform_is_covered_although_most_arms_are_hardly_played(rates):
    probabilities = [0.9985, 0.0005, 0.0005, 0.0005]
    runs = [watch_weighted(seed, rates, probabilities, 10_000) for seed in range(RUNS)]
    assert ever_missed(runs, np.dot(rates, probabilities) - np.mean(rates)) <= 0.05 * RUNS


def test_a_lift_over_uniform_is_found_in_rare_clicks():
    runs = [watch_weighted(seed, [0.04, 0.01, 0.01, 0.01], [0.85, 0.05, 0.05, 0.05], 20_000) for seed in range(20)]
    assert sum(run[-1].low > 0 for run in runs) >= 18
    assert ever_missed(runs, 0.0355 - 0.0175) <= 1


@pytest.mark.parametrize("arms", [(0, 0, 0), (0, 0, 1), (0, 2, 0), (3, 0, 1)])
def test_the_policys_own_propensity_is_recovered_from_a_slate_under_a_rollout(arms):
    offer = make_offer(list("abcd"))
    filling, own = Filling(Plan(NO_FEATURES, offer, Layout(3, [], [0, 1], 0.3))), []
    for arm in arms:
        weights = np.arange(1, len(filling.left) + 1)
        own.append(weights[arm] / weights.sum())
        filling.place(Choice(arm, (weights / weights.sum()).tolist(), [0.0] * len(weights), []))
    slots, probabilities, *_ = filling.slate
    decision = Decision("id", None, offer.sent, probabilities, slots, 0, baseline=[0, 1], rollout=0.3)
    assert [_policy_propensity(decision, slot) for slot in range(3)] == pytest.approx(own)


@pytest.mark.parametrize(
    ("rollout", "baseline", "uniform"),
    [(1, "baseline gets no traffic", "Raise min_exploration"), (0, "policy gets no traffic", "Raise rollout")],
)
def test_what_cannot_be_measured_says_why(rollout, baseline, uniform):
    lifts = Lifts()
    decision = Decision("id", None, ["a", "b"], [1.0, 0.0], [Slot(0, 1.0)], 0, rollout=rollout, by_baseline=not rollout)
    add(lifts, [Joined(0, decision, 0, 1.0)] * 100)
    view = lift_of(lifts, BanditConfig(rollout=rollout))
    assert (view.baseline.measurable, view.baseline.value, view.uniform.measurable) == (False, None, False)
    assert baseline in view.baseline.verdict and uniform in view.uniform.verdict


def test_each_sides_level_is_its_own_though_harm_begins_as_the_share_rises():
    rng, lifts = np.random.default_rng(0), Lifts()
    for share, rate in (0.25, 0.01), (0.5, 0.3):
        made = [
            Decision("id", None, ["a"], [1.0], [Slot(0, 1.0)], 0, rollout=share, by_baseline=rng.random() >= share)
            for _ in range(5000)
        ]
        add(lifts, [Joined(0, each, 0, float(rng.random() < (0.01 if each.by_baseline else rate))) for each in made])
    lift = lift_of(lifts, BanditConfig(rollout=0.5)).baseline
    assert lift.other_level == pytest.approx(0.01, abs=0.004)
    assert lift.policy_level == pytest.approx(0.155, abs=0.015)
