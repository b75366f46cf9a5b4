"""A bandit's lift, in the reward's own units and in words."""

from banditd.engine.monitor.lifts import Lifts
from banditd.estimators.lift import RunningLift
from banditd.records.config import BanditConfig
from banditd.records.fields import Record

_FEWEST_OUTCOMES = 30
# It takes about 30 users to reach this many of the 32 groups.
_FEWEST_KEY_GROUPS = 20
_SLATES = " For slates this is by slot, and assumes that a slot's reward does not depend on what fills the others."


class Lift(Record):
    """The policy's mean reward less the alternative's, over all the outcomes compared so far."""

    measurable: bool
    outcomes: int
    value: float | None = None
    low: float | None = None
    high: float | None = None
    """With `low`, a 95% interval that stays valid however often it is read."""
    verdict: str


class LiftView(Record):
    baseline: Lift
    uniform: Lift


def lift_of(lifts: Lifts, config: BanditConfig) -> LiftView:
    return LiftView(
        baseline=_lift(lifts.baseline, "the baseline", _against_baseline(lifts, config), config),
        uniform=_lift(lifts.uniform, "uniform choice", _against_uniform(lifts, config), config, lifts.has_slates),
    )


def _against_baseline(lifts: Lifts, config: BanditConfig) -> str | None:
    """What stands in the way of the comparison."""
    sides = lifts.baseline.count - lifts.by_baseline, lifts.by_baseline
    if min(sides) >= _FEWEST_OUTCOMES:
        mostly_keyed = 2 * sum(group.count for group in lifts.baseline.groups.values()) > lifts.baseline.count
        if mostly_keyed and min(groups.bit_count() for groups in lifts.key_groups) < _FEWEST_KEY_GROUPS:
            return "too few users have had an outcome. Each side needs about 30 different values of rollout_key"
        return None
    if not 0 < config.rollout < 1:
        idle = "baseline" if config.rollout else "policy"
        return f"the {idle} gets no traffic. Set rollout between 0 and 1, and send a baseline with each request"
    return f"each side needs {_FEWEST_OUTCOMES} outcomes. So far the policy has {sides[0]} and the baseline {sides[1]}"


def _against_uniform(lifts: Lifts, config: BanditConfig) -> str | None:
    if lifts.unexplored > lifts.uniform.count:
        return "in most decisions some arm had next to no chance of being played. Raise min_exploration"
    if lifts.uniform.count >= _FEWEST_OUTCOMES:
        return None
    if not config.rollout:
        return "the policy gets no traffic. Raise rollout above 0"
    return f"it needs {_FEWEST_OUTCOMES} of the policy's outcomes, and has {lifts.uniform.count} so far"


def _lift(sums: RunningLift, other: str, obstacle: str | None, config: BanditConfig, slates: bool = False) -> Lift:
    if obstacle or not (estimate := sums.estimate()):
        return Lift(measurable=False, outcomes=sums.count, verdict=f"Not measurable: {obstacle}.")
    value, low, high = (each * (config.reward_range[1] - config.reward_range[0]) for each in estimate)
    if low > 0:
        verdict = f"The policy earns more than {other}, by {low:.3g} to {high:.3g} an outcome."
    elif high < 0:
        verdict = f"The policy earns less than {other}, by {-high:.3g} to {-low:.3g} an outcome."
    else:
        verdict = f"No difference from {other} is shown yet: it lies between {low:+.3g} and {high:+.3g} an outcome."
    verdict += _SLATES if slates else ""
    return Lift(measurable=True, outcomes=sums.count, value=value, low=low, high=high, verdict=verdict)
