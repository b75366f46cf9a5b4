"""Small bandit problems, and the loop that plays them through a model."""

import numpy as np

from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import flatten
from banditd.records.config import BanditConfig
from banditd.records.state import pack, unpack

ARMS = ["red", "green", "blue"]


def new_model(policy, seed=0, **parameters):
    return Model(BanditConfig.from_fields({"policy": {"name": policy, **parameters}}), seed)


def colours(rng):
    """A round as (context, arms, the arm that pays): the context names that arm, beside two distractions."""
    wanted = ARMS[rng.integers(len(ARMS))]
    return {"likes": wanted, "age": float(rng.normal(40, 10)), "member": bool(rng.integers(2))}, ARMS, wanted


def decide(model, context, arms, rng, times=1, floor=0.0):
    return choose(model, [flatten(context)] * times, [make_offer(arms)] * times, floor, rng)


def outcome_of(context, offer, choice, reward):
    propensity = choice.probabilities[choice.arm]
    return Outcome(context, offer.ids, choice.arm, offer.features[choice.arm], propensity, choice.trace, reward)


def play(model, problem, rounds, seed, batch=16, floor=0.1):
    """Decide and learn in batches. Returns every choice and every reward."""
    world, rng = np.random.default_rng(seed).spawn(2)
    choices, rewards = [], []
    for _ in range(rounds // batch):
        contexts, arms, paying = zip(*(problem(world) for _ in range(batch)), strict=True)
        contexts, offers = list(map(flatten, contexts)), list(map(make_offer, arms))
        made = choose(model, contexts, offers, floor, rng)
        earned = [float(offer.ids[choice.arm] == arm) for offer, choice, arm in zip(offers, made, paying, strict=True)]
        model.learn(list(map(outcome_of, contexts, offers, made, earned)))
        choices += made
        rewards += earned
    return choices, rewards


def saved(stateful, full=True):
    return pack(stateful.state(full=full))


def restored(stateful, data):
    stateful.restore(unpack(data, "The test's state"))
    return stateful
