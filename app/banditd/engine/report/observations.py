"""A bandit's outcomes, as its tally takes them."""

from collections.abc import Sequence

from banditd.engine.joining.joined import Joined
from banditd.engine.model.outcome import Outcome
from banditd.engine.report.tally import Observation
from banditd.records.objective import PLAIN


def observed(joined: Sequence[Joined], outcomes: Sequence[Outcome], reward_range: Sequence[float]) -> list[Observation]:
    observations = []
    for (time, decision, slot, *_), outcome in zip(joined, outcomes, strict=True):
        chances = decision.probabilities
        if decision.excluded:
            chances = [chances[arm] for arm in decision.candidates(0)]
        seen = _observation(time, outcome, reward_range, min(chances, default=None), not (slot or decision.repeat))
        if decision.values or decision.is_shortlist or decision.unit is not None:
            worth = decision.worth(slot, seen.reward) if decision.values else None
            seen = seen._replace(worth=worth, is_shortlist=decision.is_shortlist, unit=decision.unit)
        observations.append(seen)
    return observations


def amendments(joined: Sequence[Joined], outcomes: Sequence[Outcome]) -> list[Observation]:
    """Of metrics that came after their outcomes had settled, and so are no part of the objective."""
    return [each._replace(reward=0.0, worth=None) for each in observed(joined, outcomes, (0, 0))]


def imported(
    outcomes: Sequence[Outcome], units: Sequence[str | int | None], time: int, reward_range: Sequence[float]
) -> list[Observation]:
    # A row with no propensity is given 1, and a true 1 could not serve to compare arms either.
    return [
        _observation(time, each, reward_range, None, not each.slot and each.propensity < 1)._replace(unit=unit)
        for each, unit in zip(outcomes, units, strict=True)
    ]


def _observation(
    time: int, outcome: Outcome, reward_range: Sequence[float], least: float | None, is_weighed: bool
) -> Observation:
    reward = min(max(outcome.reward, reward_range[0]), reward_range[1])
    metrics = {PLAIN: outcome.reward} if outcome.metrics is None else outcome.metrics
    arm, propensity = outcome.offered[outcome.arm], outcome.propensity if is_weighed else None
    return Observation(time, outcome.context, outcome.offered, arm, propensity, least, reward, metrics)
