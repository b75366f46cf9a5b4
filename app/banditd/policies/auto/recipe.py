"""The constants of `auto`. They are one set for all data and are not settings; only ablations vary them."""

import math
from dataclasses import dataclass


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
class LogisticModel:
    name: str
    context: float
    """A factor on the learned size of the pairs of an arm and a context."""
    shared_drift: float = 0.0
    arm_drift: float = 0.0
    """The variance that each outcome adds to the log-odds of all arms together, and of each alone."""
    least_arm_deviation: float = 0.0
    first_score: float = 0.0
    """The logarithm of its weight before any data."""


@dataclass(frozen=True)
class Recipe:
    models: tuple[LogisticModel, ...] = (
        LogisticModel("steady", 1),
        LogisticModel("steady, no context", 0),
        LogisticModel("steady, much context", 2.5, first_score=-1),
        LogisticModel("slow swings", 1, 3e-5, first_score=-1),
        LogisticModel("slow swings, no context", 0, 3e-5, first_score=-1),
        LogisticModel("fast swings", 1, 1e-3, first_score=-1.5),
        LogisticModel("fast swings, no context", 0, 1e-3, first_score=-1.5),
        LogisticModel("jumps", 1, 3e-2, first_score=-3),
        LogisticModel("slow drift", 1, 1e-6, 3e-6, 0.3, first_score=-1),
        LogisticModel("slow drift, no context", 0, 1e-6, 3e-6, 0.3, first_score=-1),
        LogisticModel("drift", 1, 1e-5, 3e-5, 0.5, first_score=-1.5),
        LogisticModel("drift, no context", 0, 1e-5, 3e-5, 0.5, first_score=-1.5),
        LogisticModel("fast drift", 1, 1e-4, 3e-4, 0.7, first_score=-2.5),
        LogisticModel("fast drift, no context", 0, 1e-4, 3e-4, 0.7, first_score=-2.5),
        LogisticModel("runs", 1, 1e-3, 1e-2, 2, first_score=-5),
        LogisticModel("short runs", 1, 1e-2, 1e-1, 3, first_score=-5),
    )
    learns_priors: bool = True
    score_outcomes: float = 50_000
    """A model's past likelihood fades over this many outcomes."""
    largest_deficit: float = 8
    draw_share: float = 0.45
    """Thompson sampling draws with this share of the deviation, since a full one explores more than pays."""
    pair_share: float = 0.2
    """The share of the pairs' variance that is explored. What it teaches is of use in fewer requests."""
    share_outcomes: float = 5000
    """Past this many outcomes both shares grow, since a bandit that has run for long has long to profit."""
    least_pair_share: float = 0.7
    """A field that moves all arms is expected to set them apart by at least this share of that."""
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
