"""The predictions that the doubly robust estimate corrects."""

from itertools import chain

import numpy as np

from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model, Outcome
from banditd.features.flatten import Features
from banditd.offline.evaluation.batches import Batch
from banditd.records.config import BanditConfig

_CONFIG = BanditConfig.from_fields({"policy": {"name": "auto", "memory_size": 50_000, "max_inputs": 512}})
# A rough model costs the estimate only some precision, so it trains as a bandit under this much traffic would.
_ROWS_A_SECOND = 50_000


class RewardModel:
    def __init__(self, seed: int) -> None:
        self._model, self._rng = Model(_CONFIG, seed), np.random.default_rng([seed, 2])

    def predict_then_learn(self, batch: Batch) -> np.ndarray:
        """The scaled reward of each of the m offered arms, from earlier batches alone."""
        outcomes = [_placed(outcome) if outcome.slot else outcome for outcome in batch.outcomes]
        choices = choose(self._model, [outcome.context for outcome in outcomes], batch.offers, 0.0, self._rng)
        self._model.learn(outcomes, len(outcomes) / _ROWS_A_SECOND)
        return np.fromiter(chain.from_iterable(choice.scores for choice in choices), np.float64)


def _placed(outcome: Outcome) -> Outcome:
    """With its position as a feature: a model's own scores are those of the first place."""
    keys, values = outcome.context
    return outcome._replace(context=Features([*keys, ("", f"position {outcome.slot}")], [*values, 1.0]), slot=0)
