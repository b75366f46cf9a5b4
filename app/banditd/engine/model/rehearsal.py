"""Running a model on made-up requests, to check it and to compile its kernels."""

import numpy as np

from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import flatten
from banditd.records.config import BanditConfig
from banditd.records.fields import DescribedArm
from banditd.records.state import is_finite


def rehearse(model: Model) -> list[Outcome]:
    """Decide on made-up requests, which loads the model's kernels. Raises if its probabilities are unsound."""
    context, rng = flatten({"number": 1, "category": "a"}), np.random.default_rng(0)
    offers = make_offer(["a", "b"]), make_offer([DescribedArm(id="a", features={"number": 1}), "b"])
    choices = [choose(model, [context], [offer], 0.0, rng)[0] for offer in offers]
    return [
        Outcome(context, offer.ids, choice.arm, offer.features[0], 0.5, choice.trace, reward)
        for offer, choice, reward in zip(offers, choices, model.reward_range, strict=True)
    ]


def is_sound(model: Model) -> bool:
    """Whether it is fit to serve: its weights are finite, and so is what they compute."""
    if not is_finite(model.state(full=False)):
        return False
    try:
        rehearse(model)
    except ArithmeticError:
        return False
    return True


def warm_up(config: BanditConfig, *, learning: bool) -> None:
    """Run a throwaway model, so that its kernels are compiled before a real request waits for them."""
    model = Model(config, seed=0)
    model.policy.load_kernels()
    for _ in range(3):
        outcomes = rehearse(model)
        if learning:
            model.learn(outcomes)
