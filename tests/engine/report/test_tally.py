"""The report's statistics where the truth is known, and its bounds on memory."""

import tracemalloc

import numpy as np
import pytest

from banditd.engine.report import tally as tallies
from banditd.engine.report.answer import answer
from banditd.engine.report.observations import Observation, Observations
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.records.report import Question
from banditd.records.state import pack, unpack

CONTEXTS = [flatten({"device": f"d{own % 2}", "member": own % 4 > 1, "noise": own // 4}) for own in range(40)]


class Tally(tallies.Tally):
    def add(self, rows, **options):
        super().add(Observations.of(rows), **options)


def report_of(tally, **question):
    return answer(tally, Question(**question), lambda time: time)


def steered(seed, rates_at):
    """Each context mostly gets the arm that has so far done best in it. `rates_at(batch)` is by context and arm."""
    rng, tally, truths = np.random.default_rng(seed), Tally(), []
    clicks, shows = np.ones((4, 3)), np.full((4, 3), 2.0)
    for batch in range(10):
        rates, contexts = rates_at(batch), rng.integers(40, size=150)
        arms, kinds = rates.shape[1], contexts % 4
        exploration = 0.5**batch + 0.02 * (batch > 0)
        chances = exploration / arms + (1 - exploration) * np.eye(arms)[(clicks / shows)[kinds, :arms].argmax(1)]
        shown = (rng.random((150, 1)) > chances.cumsum(1)).sum(1)
        rewards = rng.random(150) < rates[kinds, shown]
        np.add.at(shows, (kinds, shown), 1)
        np.add.at(clicks, (kinds, shown), rewards)
        tally.add(
            [
                Observation(batch, CONTEXTS[context], tuple("abc"[:arms]), "abc"[arm], own[arm], min(own), reward, {})
                for context, arm, own, reward in zip(contexts, shown, chances, rewards, strict=True)
            ]
        )
        truths.append(rates[kinds].mean(0))
    return report_of(tally), truths


@pytest.mark.slow
def test_intervals_cover_and_the_deciding_feature_comes_first():
    rates = np.array([[0.4, 0.1, 0.2], [0.1, 0.4, 0.2], [0.7, 0.4, 0.5], [0.4, 0.7, 0.5]])
    covered, first = [], []
    for seed in range(200):
        report, truths = steered(seed, lambda _: rates)
        truth = dict(zip("abc", np.mean(truths, 0), strict=True))
        for arm in report["arms"]:
            covered.append(arm["if_always_shown"]["low"] <= truth[arm["arm"]] <= arm["if_always_shown"]["high"])
        first.append(report["importance"][0]["feature"] == "device" and report["importance"][0]["value"] > 0)
    assert np.mean(covered) >= 0.93
    assert np.mean(first) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("latecomer", [False, True])
def test_equal_arms_have_no_winner_though_members_and_seasons_lift_them(latecomer):
    def rates_at(batch):
        return np.tile([[0.1], [0.1], [0.4], [0.4]], 2 if latecomer and batch < 5 else 3) * (1 + batch / 10)

    assert np.mean([steered(seed, rates_at)[0]["best_arm"] is not None for seed in range(100)]) <= 0.05


@pytest.mark.slow
def test_memory_is_bounded_and_the_newest_tests_are_kept():
    tally = Tally(most_bytes=200_000)
    for hour in range(60):
        tests = [(f"{hour}-{test}-a", f"{hour}-{test}-b") for test in range(200)]
        tally.add(
            [
                Observation(hour * 3_600_000, CONTEXTS[turn], arms, arms[turn % 2], 0.5, 0.5, turn % 2, {})
                for arms in tests
                for turn in range(40 if arms is tests[-1] else 2)
            ]
        )
    restored = Tally()
    restored.restore(unpack(data := pack(tally.state(full=True)), "tally"))
    assert len(data) < 700_000
    assert report_of(restored, arm="59-199-a")["best_arm"] == "59-199-b"
    assert report_of(restored)["since"] > 0


def test_a_year_of_the_same_arms_is_kept_whole():
    tally = Tally()
    for day in range(365):
        tally.add([Observation(day * 86_400_000, NO_FEATURES, ("a", "b"), "a", 0.5, 0.5, 1, {})])
    assert len(tally.totals.periods) <= 48
    assert report_of(tally)["outcomes"] == 365
    assert 30 <= report_of(tally, since=335 * 86_400_000)["outcomes"] <= 36


def seen(context=None, arms=("a", "b"), reward=1.0, **metrics):
    return Observation(0, flatten(context), arms, arms[0], 0.5, 0.5, reward, metrics)


def segments_of(tally, by):
    return {each["segment"]: each["outcomes"] for each in report_of(tally, by=by)["segments"]}


def test_a_context_may_be_a_list_of_texts():
    tally = Tally()
    tally.add([seen(["sport", "news"]) for _ in range(20)])
    assert segments_of(tally, "context") == {"sport": 20, "news": 20}


@pytest.mark.parametrize(
    ("numbers", "segments"),
    [
        ((2**60 + 255, 2**60 + 1000), {"1.152e+18 or more": 6}),
        ((20250301, 20260115, 20261224), {"20250000 to under 20260000": 3, "20260000 or more": 6}),
    ],
)
def test_long_numbers_are_named_only_by_a_range(numbers, segments):
    tally = Tally()
    tally.add([seen({"x": number}) for number in numbers * 3])
    assert segments_of(tally, "x") == segments


@pytest.mark.parametrize("numbers", [(19.95, 19.99, 1234.5), (100001, 100002)])
def test_a_few_numbers_keep_their_own_values(numbers):
    tally = Tally()
    tally.add([seen({"x": number}) for number in numbers * 3])
    assert {float(name): count for name, count in segments_of(tally, "x").items()} == {float(x): 3 for x in numbers}


def test_neither_late_metrics_nor_a_slate_get_a_rare_value_named():
    tally, slot = Tally(), seen({"who": "ann@example.com"})
    tally.add([slot] * 25)
    for _ in range(25):
        tally.add([slot], amends=True)
    assert b"ann@" not in pack(tally.state(full=True))


def test_late_metrics_count_where_offers_keep_changing():
    rng, tally = np.random.default_rng(0), Tally()
    tally.keep_metrics(["revenue"])
    offers = [tuple(map(str, rng.permutation(40)[:10])) for _ in range(2000)]
    tally.add([seen(arms=arms) for arms in offers])
    tally.add([seen(arms=arms, reward=0, revenue=5) for arms in offers], amends=True)
    assert {arm["mean"] for arm in report_of(tally, metric="revenue")["arms"]} == {5}


@pytest.mark.slow
def test_a_batch_of_large_sets_takes_little_memory():
    tally, tagged = Tally(), seen({f"tags{at}": list(map(str, range(50))) for at in range(20)})
    tally.keep_metrics(list("abcdefghijklmnop"))
    tracemalloc.start()
    try:
        tally.add([tagged] * 256)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def by_users(seed, *, are_known):
    """Thirty users come forty times each, and some of them always click."""
    rng, tally = np.random.default_rng(seed), Tally()
    users = [(f"u{at}", "ab"[at % 2], float(rng.random() < 0.3)) for at in range(30)]
    for _ in range(10):
        rows = [Observation(0, NO_FEATURES, ("a", "b"), arm, 0.5, 0.5, click, {}) for _, arm, click in users]
        tally.add(
            [row._replace(unit=user[0] if are_known else None) for row, user in zip(rows, users, strict=True)] * 4
        )
    return report_of(tally)["best_arm"]


def test_users_who_return_count_once():
    assert sum(bool(by_users(seed, are_known=False)) for seed in range(20)) >= 5
    assert not any(by_users(seed, are_known=True) for seed in range(20))


def test_users_who_come_once_cost_no_precision():
    rng, widths = np.random.default_rng(0), []
    rows = [seen(arms=("a", "b") if at % 2 else ("b", "a"), reward=rng.random() < 0.1) for at in range(20_000)]
    for batch in rows, [row._replace(unit=at) for at, row in enumerate(rows)]:
        (tally := Tally()).add(batch)
        interval = report_of(tally)["arms"][0]["if_always_shown"]
        widths.append(interval["high"] - interval["low"])
    assert widths[1] == pytest.approx(widths[0], rel=0.02)


@pytest.mark.parametrize(("direction", "best"), [("down", "b"), ("up", "a"), (None, "a")])
def test_the_best_arm_goes_by_which_way_the_metric_is_good(direction, best):
    tally = Tally()
    tally.keep_metrics(["unsubscribe"])
    tally.add([seen(unsubscribe=at % 2) for at in range(200)] + [seen(arms=("b", "a"))] * 200)
    report = report_of(tally, metric="unsubscribe", direction=direction)
    assert (report["best_arm"], report["direction"]) == (best, direction)
    assert {arm["arm"]: arm["chance_best"] for arm in report["arms"]}[best] == 1


def test_one_lucky_heavy_outcome_is_too_little_data():
    tally, usual = Tally(), [seen(reward=at % 10 < 3)._replace(propensity=0.999) for at in range(2000)]
    tally.add(usual + [seen(arms=("b", "a"), reward=reward)._replace(propensity=0.001) for reward in (0, 1)])
    assert {arm["arm"]: arm["too_little_data"] for arm in report_of(tally)["arms"]} == {"a": False, "b": True}


@pytest.mark.slow
def test_noise_has_no_importance_in_rare_clicks():
    reports = [steered(seed, lambda _: np.full((4, 3), 0.01))[0] for seed in range(40)]
    assert sum(any(each["value"] for each in report["importance"]) for report in reports) <= 2


@pytest.mark.parametrize("reward", [0.1, 0.3, 0.7])
def test_a_reward_that_never_varies_gives_no_feature_importance(reward):
    tally = Tally()
    arms = ("a", "b", "c")
    tally.add([Observation(0, CONTEXTS[at % 40], arms, arms[at % 3], 1 / 3, 1 / 3, reward, {}) for at in range(900)])
    assert [each["value"] for each in report_of(tally)["importance"]] == [0, 0, 0]
