"""The constants of `auto`. They are one set for all data and are not settings; only ablations vary them."""

import math
from dataclasses import dataclass

from banditd.policies.auto.logistic_recipe import LogisticRecipe


@dataclass(frozen=True)
class Member:
    name: str
    hidden: tuple[int, ...]
    rate: float
    settling_steps: float
    """The rate falls with the square root of 1 + steps / settling_steps."""
    averaged_share: float
    """The weights that decide are averaged over about this share of the steps so far."""
    prior: float = 0.0
    """The precision of a Gaussian prior on each weight. Its pull fades as the memory fills."""
    decay: float = 0.0
    """Weight decay, which does not fade."""


@dataclass(frozen=True)
class Recipe:
    logistic: LogisticRecipe = LogisticRecipe()
    first_log_odds: float = -2
    prior_deviation: float = 0.1
    """Before any reward, history's prior is taken about this level, and explored by this much."""
    history_draw_share: float = 0.5
    """With history, draws are this much narrower: old arms are known by their likes, and new ones have trials."""
    networks_margin: float = 0.03
    """Networks decide only where they predict better, by as much as a variance of this in the log-odds."""
    telling_share: float = 0.15
    """They need no such margin once predictions have explained this share of the rewards' variance."""
    untried_bonus: float = 3
    """Under the networks, an arm with few outcomes trails by less: by 3 / (4 + its outcomes) of the range."""
    failures_per_success: float = 5
    """Where successes are rare, networks train on about this many failures for each."""
    has_networks: bool = True
    members: tuple[Member, ...] = (
        Member("linear", (), rate=0.01, settling_steps=200, averaged_share=0.1, prior=25),
        Member("small", (32,), rate=0.005, settling_steps=1000, averaged_share=0.1, prior=5),
        Member("deep", (256, 128), rate=0.004, settling_steps=math.inf, averaged_share=0.03, decay=0.03),
    )
    bins: int = 16
    fewest_replays: float = 8
    most_replays: float = 32
    early_replays: float = 3000
    """Each outcome buys this many replayed ones over the square root of their count, within the bounds above."""
    greed: float = 30
    bonus_deviations: float = 3
    """The standard errors by which a trailing arm is forgiven in a context that is new to it."""
    detects_change: bool = True
