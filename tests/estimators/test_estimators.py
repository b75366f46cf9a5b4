import numpy as np
import pytest
from estimators.bandits import ips, snips
from scipy.stats import binom

from banditd.estimators.off_policy import OffPolicy, Terms


def summed(reward, weight, *, predicted=0.0, expected=0.0, untried=0.0, stands_for=1.0, slots=1, within=(0, 1)):
    columns = np.broadcast_arrays(reward, weight, predicted, expected, untried, stands_for)
    sums = OffPolicy(*within)
    sums.add(Terms(*(column.astype(float) for column in columns), np.arange(0, len(reward), slots)))
    return sums


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("within", [(0, 1), (-35, 5), (1e6, 1e6 + 3)])
def test_ips_and_snips_agree_with_vw_estimators(within):
    rng = np.random.default_rng(0)
    scaled, logged, target = rng.random(500), rng.uniform(0.01, 1, 500), rng.random(500)
    theirs = ips.Estimator(), snips.Estimator()
    for row in zip(logged, within[0] + scaled * (within[1] - within[0]), target, strict=True):
        for estimator in theirs:
            estimator.add_example(*row)
    ours = summed(scaled, target / logged, within=within)
    assert [ours.ips().value, ours.snips().value] == pytest.approx([each.get() for each in theirs], rel=1e-12)


def test_a_small_log_worked_by_hand():
    sums = summed(np.array([1, 0, 1, 0]), np.array([2, 0, 0.5, 1.5]), predicted=0.5, expected=0.25)
    assert sums.ips().value == sums.snips().value == 0.625
    assert sums.doubly_robust().value == 0.25 + (1 + 0.25 - 0.75) / 4
    assert sums.gain().value == sums.doubly_robust().value - sums.observed().value
    assert (sums.effective_sample_size, sums.mean_weight().value, sums.largest_weight) == (16 / 6.5, 1, 2)


def test_rare_clicks_are_covered_at_every_rate():
    rows = 2000
    intervals = [summed(np.arange(rows) < clicks, 1).observed() for clicks in range(70)]
    for expected in np.geomspace(0.05, 30, 60):
        rate = expected / rows
        assert binom.pmf(range(70), rows, rate) @ [covers(each, rate) for each in intervals] > 0.94


@pytest.mark.parametrize("heavy_rows", [1, 3, 10])
@pytest.mark.slow
def test_intervals_cover_where_half_the_value_lies_in_a_few_heavy_rows(heavy_rows):
    """The policy agrees with the log half of the time, earning 0.2, and otherwise plays a rare arm that earns 0.8."""
    rng, rows, hits = np.random.default_rng(heavy_rows), 2000, []
    rare = 2 * heavy_rows / rows
    for _ in range(400):
        agrees, explored = rng.random(rows) < 0.5, rng.random(rows) < rare
        weight = np.where(agrees, ~explored / (1 - rare), explored / rare)
        sums = summed(rng.random(rows) < np.where(explored, 0.8, 0.2), weight, predicted=0.2, expected=0.2)
        hits.append([covers(estimate, 0.5) for estimate in (sums.ips(), sums.snips(), sums.doubly_robust())])
    assert np.mean(hits, axis=0).min() >= 0.93


def test_slots_that_share_their_luck_count_as_one():
    rewards = np.repeat(np.random.default_rng(0).random(1000) < 0.3, 4)
    together, apart = summed(rewards, 1, slots=4).observed(), summed(rewards, 1).observed()
    assert together.value == apart.value
    assert (together.high - together.low) / (apart.high - apart.low) == pytest.approx(2, abs=0.02)


def test_a_sampled_row_counts_for_those_that_were_dropped():
    sums = summed(np.array([1, 0]), 1, stands_for=np.array([1, 9]))
    assert sums.observed().value == sums.ips().value == sums.snips().value == sums.doubly_robust().value == 0.1


def test_what_the_log_never_tried_may_earn_anything():
    sums = summed(np.arange(10_000) % 2, 0.6, predicted=0.5, expected=0.5)
    assert sums.unsupported() == pytest.approx(0.4)
    for estimate in sums.ips(), sums.snips(), sums.doubly_robust():
        assert covers(estimate, 0.3) and covers(estimate, 0.7)


def test_no_overlap_gives_no_snips_and_the_whole_range():
    sums = summed(np.arange(100) % 2, 0, within=(2, 5))
    assert sums.snips() is None and sums.effective_sample_size == 0
    assert sums.doubly_robust()[1:] == (2, 5) and sums.ips().high == pytest.approx(5)
