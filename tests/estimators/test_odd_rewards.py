"""An arm's interval where the rewards give it no scale."""

import numpy as np
import pytest

from banditd.estimators.arm_values import interval_of, means_of, terms


@pytest.mark.parametrize("reward", [0, 1e-200])
def test_an_interval_is_finite_and_never_a_point(reward):
    weights, rewards = np.full(100, 2.0), np.resize([0.0, reward], (100, 1))
    sums = terms(weights, weights, rewards, np.zeros((100, 2))).sum(axis=0, keepdims=True)
    (low,), (high,) = interval_of(means_of(sums, np.array([200.0]), (0, reward)), (0, reward))
    assert 0 == low < high < 0.2
