"""Which features moved a context's answer most, found by leaving each out in turn."""

from itertools import takewhile

import numpy as np

from banditd.engine.deciding.slate import Plan
from banditd.engine.deciding.stages import Steps
from banditd.engine.model.model import Model
from banditd.features.flatten import Features
from banditd.records.report import Influence

_MOST_FEATURES, _MOST_VALUES = 64, 50_000
_RIVALS, _SHOWN = 7, 10


def influences(model: Model, planned: Plan) -> Steps[list[Influence]]:
    """How far each raises the best arm's predicted lead over the mean of its closest rivals."""
    context, offer = planned.context, planned.offer
    if len(offer.ids) < 2:
        return []

    def predicted(features: Features) -> np.ndarray:
        batch = model.encode([features], [offer])
        # A policy that samples its predictions gets the same draws each time.
        rewards = model.as_rewards(model.policy.predict(batch, np.random.default_rng(0)).mean[0])
        return rewards if offer.prices is None else offer.prices[0] * rewards - offer.prices[1]

    best_first = np.argsort(-predicted(context), kind="stable")[: 1 + _RIVALS]
    offer, is_best = offer.among(sorted(best_first.tolist())), np.sort(best_first) == best_first[0]
    whole = predicted(context)  # Again, since the draws depend on the number of arms.
    # A list counts as one feature.
    names = [
        ".".join(map(str, takewhile(lambda part: type(part) is str, key[:-1]))) or str(key[0]) for key in context.keys
    ]
    found: list[Influence] = []
    for name in list(dict.fromkeys(names))[: min(_MOST_FEATURES, _MOST_VALUES // max(len(names), 1))]:
        yield
        kept = [at for at, own in enumerate(names) if own != name]
        change = whole - predicted(Features([context.keys[at] for at in kept], [context.values[at] for at in kept]))
        if abs(value := float(change[is_best][0] - change[~is_best].mean())) > 1e-6 * np.abs(whole).max():
            found.append({"feature": name, "value": value})
    return sorted(found, key=lambda each: -abs(each["value"]))[:_SHOWN]
