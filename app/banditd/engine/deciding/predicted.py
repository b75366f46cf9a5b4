"""A batch of offers, from the model's predictions to the draw."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from banditd.engine.deciding.draw import Choice, draw
from banditd.engine.deciding.offer import Offer
from banditd.engine.model.model import Model
from banditd.features.flatten import Features
from banditd.policies.base import Offers, Prediction


class Predicted:
    def __init__(
        self,
        model: Model,
        contexts: Sequence[Features],
        offers: Sequence[Offer],
        rng: np.random.Generator,
        known: tuple[Offers, Prediction] | None = None,
    ) -> None:
        """The offers have equally many arms."""
        self._model, self._contexts, self._offers, self._rng = model, contexts, offers, rng
        self._batch = known[0] if known else model.encode(contexts, offers)
        self._prediction = known[1] if known else model.policy.predict(self._batch, rng)
        self._explored: np.ndarray | None = None
        self._among: dict[tuple[int, ...], list[list[float]]] = {}
        self._reserved: np.ndarray | None = None  # [n, k]
        if any(offer.trial or offer.contenders for offer in offers):
            self._reserved = np.array([offer.reserved() for offer in offers])

    def among(self, arms: list[int]) -> "Predicted":
        """For some of each offer's arms."""
        batch, known = self._batch, None
        if len(arms) == batch.arms.shape[1]:
            return self
        if prediction := self._model.policy.narrowed(self._prediction, arms):
            prices = None if batch.prices is None else batch.prices[:, :, arms]
            priors = None if batch.priors is None else batch.priors[:, arms]
            known = Offers(batch.context, batch.arms[:, arms], None, prices=prices, priors=priors), prediction
        offers = () if known and self._reserved is None else [offer.among(arms) for offer in self._offers]
        return Predicted(self._model, self._contexts, offers, self._rng, known)

    @property
    def explored(self) -> np.ndarray:  # [n, k]
        if self._explored is None:
            self._explored = self._model.policy.explore(self._batch, self._prediction, self._rng)
            if (reserved := self._reserved) is not None:
                self._explored = self._explored * (1 - reserved.sum(axis=1, keepdims=True)).clip(0) + reserved
        return self._explored

    @cached_property
    def as_lists(self) -> tuple[list[list[float]], list[list[float]]]:
        """Each arm's probability, and its worth."""
        mean, prices = self._prediction.mean, self._batch.prices
        return self.explored.tolist(), (mean if prices is None else prices[0] * mean - prices[1]).tolist()

    def explore_among(self, row: int, arms: tuple[int, ...]) -> list[float]:
        """Most rows that ask do so for the same arms, so it is worked out for all."""
        if arms not in self._among:
            self._among[arms] = self.among(list(arms)).explored.tolist()
        return self._among[arms][row]

    def drawn(self, floor: float, constrained: list[list[float]] | None) -> list[Choice]:
        """From the policy's probabilities, unless rules have given others."""
        model, explored = self._model, self.explored
        probabilities = np.array(constrained) if constrained else explored
        mixed, chosen, by_floor = draw(probabilities, floor, self._rng)
        traces = model.policy.trace(self._batch, self._prediction, chosen, self._rng)
        # Where the floor or a rule had a hand, the policy's own account of the choice would be untrue.
        if any(traces):
            is_reserved = False if self._reserved is None else self._reserved.any(axis=1)
            for at in np.flatnonzero(by_floor | is_reserved | (probabilities != explored).any(axis=1)):
                traces[at] = []
        scores = model.as_rewards(self._prediction.mean)
        return list(map(Choice, chosen.tolist(), mixed.tolist(), scores.tolist(), traces))
