"""Running a model on made-up requests, to check it, to compile its kernels and to fill its caches."""

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.shortlist import probe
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


def take_over(model: Model, previous: Model, catalogue: Catalogue) -> None:
    """Predicts for the latest requests of the model that it replaces, so that the next ones find its caches filled."""
    rng = np.random.default_rng(0)
    for context, offer in previous.recent.copy():
        if offer.is_shortlist and catalogue:
            probe(catalogue, context, model)
        model.policy.predict(model.encode([context], [offer]), rng)
    model.recent.clear()  # Or a bandit with no more requests would repeat these for every model.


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
