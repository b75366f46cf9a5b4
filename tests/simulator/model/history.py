"""What a unit likes. No episode is long enough to meet the limits on that."""

from simulator.model.verdicts import Disagreement, expect

DAY_SECONDS = 86_400
TRIAL_SHARES = [share * (1 - 0.002) for share in (0.01, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)]
"""Of each slot that a new arm could fill, apart from what the default `min_exploration` spreads evenly."""


def event_is_a_like(metrics, objective):
    return any(value > 0 and objective.get(name, 0) >= 0 for name, value in metrics.items())


def reward_is_a_like(metrics, objective):
    return any(value > 0 and ({"reward": 1} | objective).get(name, 0) > 0 for name, value in metrics.items())


def joined(likes, more):
    """Both map an arm to the time of its latest like."""
    return likes | {arm: max(time, likes.get(arm, time)) for arm, time in more.items()}


def expect_likes(found, likes):
    """The newest is first. Of two that came with no wait between them, either may be."""
    expect("the likes", sorted(found), sorted(likes))
    if (times := [likes[arm] for arm in found]) != sorted(times, reverse=True):
        raise Disagreement(f"the order of likes: found {found}, where their times are {likes}")
