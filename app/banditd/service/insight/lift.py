"""A bandit's lift, in the reward's own units and in words."""

from typing import NamedTuple

from banditd.engine.monitor.lifts import Lifts, MetricLifts
from banditd.estimators.lift import RunningLift
from banditd.records.config import BanditConfig
from banditd.records.fields import Record

_FEWEST_OUTCOMES = 30
# With fewer groups of rollout keys, one of them can dominate the estimate, and the interval comes out too narrow.
_FEWEST_EFFECTIVE_GROUPS = 8
_DECIMALS = 12  # Anything smaller is what rounding has left of a lift of 0.
_SLATES = " For slates this is by slot, and assumes that a slot's reward does not depend on what fills the others."


class Lift(Record):
    """How much more the policy earns for each outcome than an alternative, since the bandit was created or reset."""

    measurable: bool
    """Whether there is enough data. If not, the figures are null and `verdict` says why."""
    outcomes: int
    """How many outcomes were compared."""
    value: float | None = None
    """The estimate. With clicks, 0.01 is one more click in a hundred outcomes."""
    low: float | None = None
    """The lower end of a 95% interval that stays valid however often you read it. Once it is above 0, the policy is
    ahead."""
    high: float | None = None
    """The upper end."""
    policy_level: float | None = None
    """The policy's mean reward."""
    other_level: float | None = None
    """The alternative's mean reward."""
    verdict: str
    """The result, in words."""


class Comparisons(Record):
    """The policy's lift over two alternatives."""

    baseline: Lift
    """Over your baseline. It needs a `rollout` between 0 and 1, and 30 outcomes on each side."""
    uniform: Lift
    """Over choosing at random. It needs 30 outcomes, and a chance for every arm."""


class _Scale(NamedTuple):
    """What a reward of 0 in the sums stands for, and what one more does."""

    offset: float
    span: float
    lowest: float
    verb: str = "earns {}"


def lift_of(lifts: Lifts, config: BanditConfig) -> Comparisons:
    lowest, highest = config.reward_range
    return _comparisons(lifts, config, _Scale(lowest, highest - lowest, lowest))


def lift_in_own_units(own: MetricLifts, config: BanditConfig, *, is_earned: bool = True) -> Comparisons:
    """A metric that is not known to be good, as unsubscribes are not, is not said to be earned."""
    span = max(own.highest - own.lowest, 1e-30) if own.highest > own.lowest else 1.0
    scale = _Scale(0.0, span, own.lowest, "earns {}" if is_earned else "has {} of it")
    return _comparisons(own.lifts.mapped(0, 1 / span), config, scale)


def _comparisons(lifts: Lifts, config: BanditConfig, scale: _Scale) -> Comparisons:
    baseline = _lift(lifts.baseline, "the baseline", _against_baseline(lifts, config), scale, is_split=True)
    uniform = _lift(lifts.uniform, "uniform choice", _against_uniform(lifts, config), scale, is_split=False)
    uniform.verdict += _SLATES if uniform.measurable and lifts.has_slates else ""
    return Comparisons(baseline=baseline, uniform=uniform)


def _against_baseline(lifts: Lifts, config: BanditConfig) -> str | None:
    """What stands in the way of the comparison."""
    sides = lifts.baseline.count - lifts.by_baseline, lifts.by_baseline
    if min(sides) >= _FEWEST_OUTCOMES:
        if min(map(_effective_groups, sides, lifts.key_groups)) < _FEWEST_EFFECTIVE_GROUPS:
            return (
                "a few units, or values of rollout_key, bring most of one side's outcomes. Wait for more users, "
                "and send no key for visitors who would share one, such as anonymous ones"
            )
        return None
    if not 0 < config.rollout < 1:
        idle = "baseline" if config.rollout else "policy"
        return f"the {idle} gets no traffic. Set rollout between 0 and 1, and send a baseline with each request"
    return f"each side needs {_FEWEST_OUTCOMES} outcomes. So far the policy has {sides[0]} and the baseline {sides[1]}"


def _effective_groups(outcomes: int, key_groups: dict[int, int]) -> float:
    """How many equal groups these are worth. An outcome with no key is a group of its own."""
    unkeyed = outcomes - sum(key_groups.values())
    return outcomes**2 / (unkeyed + sum(count**2 for count in key_groups.values()))


def _against_uniform(lifts: Lifts, config: BanditConfig) -> str | None:
    if lifts.unexplored > lifts.uniform.count:
        return "in most decisions some arm had next to no chance of being played. Raise min_exploration"
    if lifts.uniform.count >= _FEWEST_OUTCOMES:
        return None
    if not config.rollout:
        return "the policy gets no traffic. Raise rollout above 0"
    return f"it needs {_FEWEST_OUTCOMES} of the policy's outcomes, and has {lifts.uniform.count} so far"


def _lift(sums: RunningLift, other: str, obstacle: str | None, scale: _Scale, *, is_split: bool) -> Lift:
    if obstacle or not (estimate := sums.estimate()):
        return Lift(measurable=False, outcomes=sums.count, verdict=f"Not measurable: {obstacle}.")
    value, low, high = (round(each, _DECIMALS) * scale.span + 0.0 for each in estimate)
    if low > 0:
        verdict = f"The policy {scale.verb.format('more')} than {other}, by {low:.3g} to {high:.3g} an outcome."
    elif high < 0:
        verdict = f"The policy {scale.verb.format('less')} than {other}, by {-high:.3g} to {-low:.3g} an outcome."
    else:
        verdict = f"No difference from {other} is shown yet: it lies between {low:+.3g} and {high:+.3g} an outcome."
    lift = Lift(measurable=True, outcomes=sums.count, value=value, low=low, high=high, verdict=verdict)
    own, earned, others, others_earned = sums.sides
    if own and (others or not is_split):
        lift.policy_level = scale.offset + scale.span * earned / own
        # With no side of its own, the alternative's weighted mean is far noisier than the lift.
        level = scale.offset + scale.span * others_earned / others if is_split else lift.policy_level - value
        lift.other_level = min(max(level, scale.lowest), scale.lowest + scale.span)
    return lift
