"""What a model keeps between requests never changes what it predicts."""

import copy
import gc

import numpy as np
import pytest

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.deciding.offer import make_offer
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.rehearsal import take_over
from banditd.features.flatten import flatten
from banditd.policies.auto import blocks, logistic_kernels
from banditd.records.config import BanditConfig
from banditd.records.fields import DescribedArm

CONFIG = BanditConfig()
TITLED = make_offer(
    [
        DescribedArm(id=at, features={"kind": f"k{at % 3}", "price": at, "title": f"a fine w{at % 5} for w{at} too"})
        for at in range(20)
    ]
)
BARE = make_offer(list(range(80)))
# The widest leaves words out of its pairs, and is still over their limit.
CONTEXTS = [
    flatten({"age": 20 + at, "query": f"a w{at % 5} please"} | {f"f{field}": f"v{at % 2}" for field in range(width)})
    for at, width in enumerate([1, 1, 1, 40, 1, 140])
]


def learn(model, offer, rng, arms=None):
    played = rng.integers(arms or len(offer.ids), size=len(CONTEXTS) * 4).tolist()
    pairs = zip(CONTEXTS * 4, played, strict=True)
    model.learn([Outcome(each, offer.ids, arm, offer.features[arm], 0.5, [], arm % 2) for each, arm in pairs], 0.0)


def restored(model):
    return Model.restored(copy.deepcopy(model.state(full=False)), CONFIG, 0)


def answers(model, offer, contexts=CONTEXTS):
    batch, rng = model.encode(contexts, [offer] * len(contexts)), np.random.default_rng(0)
    prediction = model.policy.predict(batch, rng)
    return np.array(
        [prediction.mean, model.policy.explore(batch, prediction, rng), *model.policy.rough_scores(batch, rng)]
    )


@pytest.fixture
def model():
    model, rng = Model(CONFIG, 0), np.random.default_rng(0)
    for _ in range(3):
        learn(model, TITLED, rng)
    return model


@pytest.mark.parametrize("offer", [TITLED, BARE], ids=["titled", "bare"])
@pytest.mark.parametrize("places", [8, 1 << 17])
def test_kept_sums_agree_with_none_while_a_model_learns(offer, places, monkeypatch):
    model, rng = Model(CONFIG, 0), np.random.default_rng(0)
    for arms in (4, 10, 20):
        learn(model, offer, rng, arms)
        monkeypatch.setattr(blocks, "_MOST_PLACES", 0)
        expected = answers(restored(model), offer)
        monkeypatch.setattr(blocks, "_MOST_PLACES", places)
        for _ in range(2):
            np.testing.assert_allclose(answers(model, offer), expected, atol=1e-4)


def test_an_arm_whose_features_change_is_summed_anew(model):
    for price in (1, 15):
        offer = make_offer([DescribedArm(id=1, features={"price": price}), 2])
        np.testing.assert_allclose(answers(model, offer), answers(restored(model), offer), atol=1e-5)


def test_a_prediction_that_fails_leaves_no_block_without_its_sums(model, monkeypatch):
    answers(model, TITLED, CONTEXTS[:1])
    with monkeypatch.context() as patch:
        patch.setattr(logistic_kernels, "predict", None)
        with pytest.raises(TypeError):
            answers(model, TITLED)
    np.testing.assert_allclose(answers(model, TITLED), answers(restored(model), TITLED), atol=1e-5)


def test_a_successor_has_nothing_to_sum_for_a_recent_request(model):
    expected, successor = answers(model, TITLED, CONTEXTS[:1]), restored(model)
    for handover in (successor.policy.handover, model.policy.handover):
        handover.weight = handover.exploring_weight = 0.0
    take_over(successor, model, Catalogue())
    (kept,) = successor.policy.logistic._idle_blocks
    names = kept.names.copy()
    assert not successor.recent
    np.testing.assert_allclose(answers(successor, TITLED, CONTEXTS[:1])[2:], expected[2:], atol=1e-5)
    assert names.any()
    np.testing.assert_array_equal(kept.names, names)


def test_the_garbage_collector_passes_over_listed_arms():
    assert not any(map(gc.is_tracked, Catalogue.of(["a", "b"])))
