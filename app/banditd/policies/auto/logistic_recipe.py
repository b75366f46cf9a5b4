"""The part of the recipe that is for the logistic models."""

from dataclasses import dataclass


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
class LogisticRecipe:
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
    has_ages: bool = True
    screening_outcomes: int = 300
    most_crosses: int = 6
    cross_support: float = 3
    recentres: bool = True
    recent_arms: int = 100
    recentre_variance: float = 0.15
    recentre_prior: float = 1
