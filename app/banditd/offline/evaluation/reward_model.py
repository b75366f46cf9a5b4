"""The predictions that the doubly robust estimate corrects."""

import numpy as np

from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import Features
from banditd.offline.evaluation.batches import Batch
from banditd.records.config import BanditConfig

_CONFIG = BanditConfig.from_fields({"policy": {"name": "auto", "memory_size": 50_000, "max_inputs": 512}})
# The model trains as lightly as a bandit under this much traffic would. A rough model is enough: it makes the
# estimate less precise, but does not bias it.
_ROWS_A_SECOND = 50_000


class RewardModel:
    def __init__(self, seed: int) -> None:
        self._model, self._rng = Model(_CONFIG, seed), np.random.default_rng([seed, 2])

    def predict_then_learn(self, batch: Batch) -> np.ndarray:
        """The scaled reward of each of the m offered arms, from earlier batches alone."""
        outcomes = [_with_slot_as_feature(outcome) if outcome.slot else outcome for outcome in batch.outcomes]
        choices = choose(self._model, [outcome.context for outcome in outcomes], batch.offers, 0.0, self._rng)
        self._model.learn(outcomes, len(outcomes) / _ROWS_A_SECOND)
        return np.concatenate([choice.scores for choice in choices], dtype=np.float64)


def _with_slot_as_feature(outcome: Outcome) -> Outcome:
    """A model's scores are for the first slot, so a later slot is predicted by adding it to the context."""
    keys, values = outcome.context
    return outcome._replace(context=Features([*keys, ("", f"position {outcome.slot}")], [*values, 1.0]), slot=0)
