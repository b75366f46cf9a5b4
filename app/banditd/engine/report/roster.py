"""Numbers the arms and the offers. An offer is a set of arms that a decision chose among."""

import numpy as np

from banditd.records.state import State, Stateful

UNLISTED = 0
"""Stands for every offer that has no number. Its outcomes count towards an arm's figures, and never to a winner."""
# Where each request brings its own mix of arms, offers never recur. So a new offer of known arms costs a credit for
# each arm, and outcomes earn these back. An offer of new arms alone, such as a test of headlines, is free.
_MOST_CREDIT, _CREDIT_AN_OUTCOME = 2048, 0.05
_MOST_PLACES = 100_000
_FADE = 0.98


class Roster(Stateful):
    training = ("arms", "offers", "weights", "credit")

    def __init__(self) -> None:
        self.arms: list[str] = []
        self.offers: list[list[int]] = [[]]
        self.weights: list[float] = [1.0]
        """For each offer, a fading mean of the largest importance weight that a decision could have had."""
        self.credit: float = _MOST_CREDIT
        self._index()

    def _index(self) -> None:
        self.arm_numbers = {arm: number for number, arm in enumerate(self.arms)}
        self._offer_numbers = {tuple(arms): number for number, arms in enumerate(self.offers)}
        self._places = sum(map(len, self.offers))
        self._latest: tuple[tuple[str, ...], int] = ((), UNLISTED)

    @property
    def size(self) -> int:
        return len(self.arms) + self._places

    def arm(self, id: str) -> int:
        if (number := self.arm_numbers.setdefault(id, len(self.arms))) == len(self.arms):
            self.arms.append(id)
        return number

    def known_offer(self, ids: tuple[str, ...]) -> int:
        return self._offer_numbers.get(tuple(sorted([self.arm_numbers.get(id, -1) for id in ids])), UNLISTED)

    def offer(self, ids: tuple[str, ...]) -> int:
        self.credit = min(self.credit + _CREDIT_AN_OUTCOME, _MOST_CREDIT)
        if ids == self._latest[0]:
            return self._latest[1]
        if (number := self.known_offer(ids)) == UNLISTED:
            cost = 0 if self.arm_numbers.keys().isdisjoint(ids) else len(ids)
            if cost > self.credit or self._places + len(ids) > _MOST_PLACES:
                return UNLISTED
            self.credit, self._places = self.credit - cost, self._places + len(ids)
            self.offers.append(sorted(map(self.arm, ids)))
            self.weights.append(float(len(ids)))
            number = self._offer_numbers[tuple(self.offers[-1])] = len(self.offers) - 1
        self._latest = ids, number
        return number

    def steadying(self, offers: np.ndarray, largest_weights: np.ndarray) -> np.ndarray:
        """The factor for each outcome's weight. It depends on earlier decisions alone, so it favours no context.

        A largest weight of 0 or NaN changes no later factor.
        """
        weights, usual = self.weights, []
        for offer, largest in zip(offers.tolist(), largest_weights.tolist(), strict=True):
            usual.append(weights[offer])
            if largest > 0:
                weights[offer] = _FADE * weights[offer] + (1 - _FADE) * largest
        return np.asarray(1 / np.array(usual))

    def keep_only(self, offers: np.ndarray, arms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives the old numbers of the offers and arms that stay, in order. Their places there are their new ones."""
        offers = np.union1d(offers, [UNLISTED]).astype(np.int64)
        arms = np.union1d(arms, [arm for offer in offers for arm in self.offers[offer]]).astype(np.int64)
        renumbered = {old: new for new, old in enumerate(arms.tolist())}
        self.arms = [self.arms[arm] for arm in renumbered]
        self.weights = [self.weights[offer] for offer in offers]
        self.offers = [[renumbered[arm] for arm in self.offers[offer]] for offer in offers]
        self._index()
        return offers, arms

    def restore(self, state: State) -> None:
        super().restore(state)
        self._index()
