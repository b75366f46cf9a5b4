"""Served frequencies against reported propensities, slot by slot and at every share of a rollout."""

from collections import Counter, defaultdict
from math import sqrt

import numpy as np
import pytest

from banditd.engine.deciding.layout import layout_of
from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.slate import Plan
from banditd.engine.deciding.stages import fill
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import NO_FEATURES
from banditd.records.config import BanditConfig
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest

OFFER = make_offer(["a", "b", "c", "d"])
DRAWS = 12_000


@pytest.fixture(scope="module")
def model():
    model, rng = Model(BanditConfig(), seed=0), np.random.default_rng(0)
    for arms in rng.integers(4, size=(10, 8)).tolist():
        rewards = [float(rng.random() < 0.3 + 0.1 * arm) for arm in arms]
        model.learn(
            [
                Outcome(NO_FEATURES, OFFER.ids, arm, NO_FEATURES, 0.25, [], r)
                for arm, r in zip(arms, rewards, strict=True)
            ]
        )
    return model


@pytest.mark.parametrize(
    ("rollout", "fields"),
    [
        (1, {}),
        (1, {"exclude": [["d"], [], ["a"]]}),
        (0.5, {"baseline": ["c", "a"]}),
        (0.1, {"baseline": "b", "rollout_key": "each its own"}),
    ],
)
@pytest.mark.slow
def test_each_slot_is_served_as_often_as_its_propensity_says_given_those_before(model, rollout, fields):
    rng, layouts = np.random.default_rng(1), []
    for user in range(DRAWS):
        request = DecideRequest(slots=3, **fields | ({"rollout_key": user} if "rollout_key" in fields else {}))
        layouts.append(layout_of(request, OFFER, (), rollout, Limits(), rng))
    served, reported = defaultdict(Counter), defaultdict(dict)
    for slate in fill(model, [Plan(NO_FEATURES, OFFER, layout) for layout in layouts], 0.2, rng):
        before = ()
        for slot in slate.slots:
            served[before][slot.arm] += 1
            assert reported[before].setdefault(slot.arm, slot.propensity) == pytest.approx(slot.propensity, rel=1e-4)
            before += (slot.arm,)
    assert max(reported[()].values()) > 0.4
    for before, counts in served.items():
        for arm, count in counts.items():
            total, propensity = counts.total(), reported[before][arm]
            assert abs(count - total * propensity) <= 1 + 4 * sqrt(total * propensity * (1 - propensity))
