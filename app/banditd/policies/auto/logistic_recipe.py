"""The part of the recipe that is for the logistic models. Compiled code reads the constants at the end."""

from dataclasses import dataclass
from typing import NamedTuple


class LogisticModel(NamedTuple):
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
        LogisticModel("runs", 1, 1e-3, 1e-2, 2, first_score=-5),
        LogisticModel("short runs", 1, 1e-2, 1e-1, 3, first_score=-5),
    )
    deciding_models: int = 4  # More would slow each decision, and the rest have little weight.
    score_outcomes: float = 50_000  # A model's past likelihood, and the noise's size, fade over this many outcomes.
    largest_deficit: float = 8  # No model falls so far behind in log-likelihood that it could not soon take over.
    largest_blind_deficit: float = 200  # Those without context may, together, once it is shown to matter.
    least_dispersion: float = 0.003  # Rewards that look free of noise must not make one outcome final.
    largest_swing: float = 2  # All rates together seldom move by more than this in the log-odds.
    pair_drift: float = 0.1  # Tastes drift by this share of what an arm's own appeal does.

    draw_share: float = 0.45  # Thompson sampling with the whole deviation explores more than pays.
    pair_share: float = 0.2  # Of the pairs' variance. What a pair teaches is of use in fewer requests.
    share_outcomes: float = 5000  # Past this both shares grow, as a bandit that has run long has long to profit.
    draw_growth: float = 0.12
    pair_growth: float = 0.6
    few_arms: int = 8  # Among more lasting arms the best is more often unlucky at first, so draws widen.
    crowd_widening: float = 0.5  # By up to this share, at twice as many.
    crowd_clicks: float = 3  # And only once there are this many clicks for each arm: until then, greed pays.

    learns_priors: bool = True
    refits: float = 30  # In as many outcomes as there are terms, so that refitting takes a small share of the time.
    least_pair_share: float = 0.7  # A field that moves all arms is expected to set them apart by this share of that.
    drift_for_priors: float = 3e-6  # In a model that drifts faster, chasing noise would pass for large weights.
    widest_without_pairs: float = 0.7  # The priors are learned there, and evidence under a wide one keeps it wide.

    first_arms_outcomes: int = 500  # An arm that comes after these has a prior of its own.
    turnover_arms: int = 3  # Once this many have come later, ages count. Until then they are all alike.
    centred_arms: int = 100  # A new arm is expected to be like this many of the latest.
    arm_variance: float = 0.15  # Arms differ by about this, which bounds the say of a much played one.

    most_crosses: int = 6  # Each makes every decision dearer.
    screening_outcomes: int = 300  # The fewest between two looks for a cross. They grow rarer with age,
    rarest_screening: int = 15_000  # up to this, since a look costs as much as learning a hundred outcomes.
    cross_deviations: tuple[float, ...] = (0.25, 0.5, 1)  # Of `DEVIATIONS`: the effects that are worth a cross.
    cross_support: float = 3  # The log-likelihood by which a cross must beat its facets. A false one costs little.


# A category's pairs are worth exploring only if it keeps coming. They count half once its precision reaches this.
FAMILIAR_PRECISION = 5.0
LEVEL_OUTCOMES = 300  # The shared level is a mean over this many, which is short beside a day's swing.
IDLE_OUTCOMES = 50_000  # In a full table, a term's evidence counts half once it has gone unused for this many.
YOUNG_AGE, USUAL_DOUBLINGS = 200, 4  # Ages are measured in doublings of this many outcomes, about that centre.
DEVIATIONS = 0.0, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0
# For each role of terms.py, the belief in each of those deviations before any data. Most fields say nothing.
FIRST_BELIEFS = (
    (0, 0, 0, 0, 0, 0, 1, 0, 0),  # INTERCEPT
    (50, 10, 15, 15, 7, 2, 0.7, 0.2, 0.1),  # SHARED
    (0, 2, 15, 40, 30, 10, 2, 1, 0),  # FIRST_ARM
    (0, 1, 4, 10, 20, 45, 20, 0.5, 0),  # LATER_ARM
    (50, 10, 13, 15, 8, 3, 0.7, 0.2, 0.1),  # ARM_FEATURE
    (70, 8, 8, 8, 4, 1.3, 0.4, 0.2, 0.1),  # PAIR
    (0, 0, 0, 0, 0, 0, 1, 0, 0),  # SWING
    (0, 0, 0, 0, 0, 1, 0, 0, 0),  # SLOT
    (30, 5, 5, 5, 5, 10, 15, 15, 10),  # WORD_PAIR
)
FIRST_BELIEFS_WEIGHT = 6  # They count as this many groups. So where many fields matter, the next is expected to.
