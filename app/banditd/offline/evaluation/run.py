"""One pass over a log, which scores every candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from banditd.estimators.off_policy import OffPolicy, Terms
from banditd.offline.evaluation.batches import Batch, batches, reward_range
from banditd.offline.evaluation.candidates import Candidate
from banditd.offline.evaluation.reward_model import RewardModel
from banditd.offline.logs.arm_names import KnownArms
from banditd.offline.logs.base import Log
from banditd.offline.logs.survey import Survey
from banditd.records.errors import Invalid

_WHY_PROPENSITIES = (
    "Without the chance that each logged arm had, an arm's worth cannot be told from the old policy's liking for "
    "it, so no estimate would be sound. Give --propensity a table's column, a constant such as "
    "0.5, or `uniform` if all arms had the same chance. `banditd import` can still learn from this log."
)


@dataclass
class Result:
    candidate: Candidate
    sums: OffPolicy
    as_logged: int = 0
    """Rows in which the candidate left the choice to the log's policy."""

    def add(self, batch: Batch, predictions: np.ndarray) -> None:
        probabilities, as_logged = self.candidate.choose(batch)
        self.as_logged += int(np.sum(as_logged))
        predicted = predictions[batch.played]
        terms = Terms(
            reward=batch.reward,
            weight=np.where(as_logged, 1.0, probabilities[batch.played] / batch.propensity),
            predicted=predicted,
            expected=np.where(as_logged, predicted, batch.row_sums(probabilities * predictions)),
            untried=batch.row_sums(probabilities * batch.untried),
            stands_for=batch.stands_for,
            starts=batch.first_rows,
        )
        self.sums.add(terms)


def require_propensities(log: Log, found: Survey) -> None:
    if found.without_propensity == found.rows:
        raise Invalid(f"{log.path} has no propensities. {_WHY_PROPENSITIES}", "no_propensities")
    if found.without_propensity:
        problem = f"no propensity (rows without one: {found.without_propensity:,} of {found.rows:,})."
        raise log.fault(found.first_without_propensity, f"{problem} {_WHY_PROPENSITIES}")


def evaluate(
    log: Log,
    found: Survey,
    candidates: Sequence[Candidate],
    seed: int = 0,
    advance: Callable[[int], None] | None = None,
) -> list[Result]:
    """`found` must have passed `require_propensities`. The rows are taken in the order that `log` gives them."""
    results = [Result(candidate, OffPolicy(*reward_range(found))) for candidate in candidates]
    model, arms = RewardModel(seed), KnownArms(found.played or ())
    for candidate in candidates:
        candidate.spell_as(arms)
    with threadpool_limits(1):
        for batch in batches(log.rows(), found):
            predictions = model.predict_then_learn(batch)
            for result in results:
                result.add(batch, predictions)
            if advance:
                advance(len(batch.reward))
    return results
