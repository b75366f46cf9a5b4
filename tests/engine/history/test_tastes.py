import numpy as np
import pytest
from scipy.sparse import csr_array

from banditd.engine.history import neighbours, tastes
from banditd.engine.history.tastes import Tastes
from banditd.records.events import Liked


def pairs_of(likes):
    together = likes.T @ likes
    own = together.diagonal().copy()
    np.fill_diagonal(together, 0)
    return together, own


@pytest.mark.parametrize("arms", [20, 600])
def test_each_arm_gets_the_ridge_regression_on_its_nearest(arms):
    rng = np.random.default_rng(0)
    together, own = pairs_of(rng.random((1000, arms)) * (rng.random((1000, arms)) < 0.1))
    fitted = neighbours.fitted(csr_array(together.astype(np.float32)), own, np.arange(arms), units=1000).toarray()
    for arm in 0, 7, arms - 1:
        near = np.argsort(-together[arm] / np.sqrt(own + neighbours.SHRINKAGE))[: min(neighbours.NEIGHBOURS, arms - 1)]
        gram = together[np.ix_(near, near)] + np.diag(2 * own[near] + 50)
        expected = np.zeros(arms)
        expected[near] = np.linalg.solve(gram, together[arm, near])
        assert fitted[arm] == pytest.approx(expected, abs=1e-5)


def test_when_pairs_are_too_many_the_strong_ones_stay(monkeypatch):
    monkeypatch.setattr(tastes, "_MOST_PAIRS", 600)
    rng, kept = np.random.default_rng(0), Tastes()
    for unit in range(2000):
        arms = [f"left{unit % 50}", f"right{unit % 50}", f"other{rng.integers(300)}"]
        kept.add(Liked(arms=arms, earlier=[], kinds=()))
    kept.refit()
    assert kept.pairs.nnz <= 600
    recommender = kept.recommender()
    for number in range(50):
        affinities = recommender.affinities(recommender.find([f"left{number}"]), np.ones(1, np.float32))
        assert kept.ids[affinities.argmax()] == f"right{number}"


@pytest.mark.parametrize(("events", "is_on_trial"), [(0, True), (1, False)])
def test_a_first_click_is_not_taken_for_an_import(events, is_on_trial):
    kept = Tastes()
    kept.add(Liked(arms=["tent"], events=events))
    kept.refit()
    recommender = kept.recommender()
    assert recommender.is_on_trial[recommender.find(["tent"])].tolist() == [is_on_trial]
