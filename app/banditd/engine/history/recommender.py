"""What deciders know of tastes. It is never changed. Its arrays have a last place for every arm that it lacks."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from banditd.engine.history.pairs import matrix_of, no_pairs, parts_of
from banditd.features.jit import kernel
from banditd.records.state import State

# Before its trial, a new arm is expected to earn as others did in theirs, or this share of what is usually shown.
_FIRST_APPEAL, _FIRST_SUCCESSES, _FIRST_TRIALS = 0.15, 2.0, 5
# A trial ends once an ordinary arm would have had this many more successes than the new one has.
_TRIAL_SUCCESSES, _LONGEST_TRIAL, _LIKES_TO_SKIP_TRIAL = 3, 12, 10
_FIRST_EXPECTED = 0.5
_NO_NUMBERS = np.zeros(0, np.float32)


class Recommender:
    def __init__(
        self,
        ids: list[str],
        counts: np.ndarray,  # [4, arms]: likes, an ordinary arm's successes in its showings, its own, is established
        units: int,
        rate: float,  # The share of showings that pay.
        weights: csr_array,  # [liked arm, arm]
        by_kind: csr_array,  # These three are as `kinds.telling` gives them.
        kind_shares: np.ndarray,
        kind_strengths: np.ndarray,
    ) -> None:
        self._parts = ids, counts, units, rate, weights, by_kind, kind_shares, kind_strengths
        self._indices = {arm: at for at, arm in enumerate(ids)}
        self._weights, self._by_kind, self._strengths = weights, by_kind, kind_strengths
        self._kind_shares = np.append(kind_shares, np.float32(0))
        likes, self._expected, self._paid, is_established = np.pad(counts, ((0, 0), (0, 1)))
        self.least = 0.3 / (units + 10)
        """The popularity of an arm that nobody has liked."""
        self._popularity = likes / (units + 10) + self.least
        self.rate, self.likes = rate, float(likes.sum())
        is_new, paid, expected = is_established == 0, self._paid, self._expected
        tried = is_new * np.minimum(expected, 1)
        usual = (tried @ (paid / expected.clip(1e-9)) + _FIRST_APPEAL * _FIRST_TRIALS) / (tried.sum() + _FIRST_TRIALS)
        self.appeal = is_new * (paid + usual * _FIRST_SUCCESSES) / (expected + _FIRST_SUCCESSES)
        """How a new arm earns, where an ordinary one has 1. It stands in for likes that it had no time to get."""
        self.doubt = 1 / np.sqrt(paid + _FIRST_SUCCESSES)
        """The standard error of the appeal's logarithm."""
        self.echo = is_new * (paid + 1) / (np.maximum(likes, paid) + 1) * min((paid.sum() + 1) / (self.likes + 1), 1)
        """From 0 to 1: how far an arm's likes only echo what the bandit chose to show."""
        is_untried = expected < np.minimum(_TRIAL_SUCCESSES + paid, _LONGEST_TRIAL)
        self.is_on_trial = is_new & is_untried & (likes - paid < _LIKES_TO_SKIP_TRIAL)

    @classmethod
    def blank(cls) -> "Recommender":
        return cls([], np.zeros((4, 0), np.float32), 0, 0.0, no_pairs(), no_pairs(), _NO_NUMBERS, _NO_NUMBERS)

    def find(self, arms: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self._indices.get, arms, repeat(len(self._indices))), np.int32)

    def affinities(self, liked: np.ndarray, emphasis: np.ndarray) -> np.ndarray:  # float32 [arms + 1]
        """About the chance that a unit with these likes likes each arm too."""
        weights = self._weights
        return _summed_rows(weights.indptr, weights.indices, weights.data, liked, emphasis)

    def contributions(self, liked: np.ndarray, arms: np.ndarray) -> np.ndarray:  # [liked, arms]
        last = len(self._indices) - 1
        if last < 0:
            return np.zeros((len(liked), len(arms)))
        known = self._weights[liked.clip(max=last)][:, arms.clip(max=last)].toarray()
        return np.asarray(known * (liked <= last)[:, None] * (arms <= last))

    def popularity(self, kinds: Sequence[int]) -> np.ndarray:  # float32 [arms + 1]
        """The share of units in such a context who like each arm."""
        popularity, counts = self._popularity, self._by_kind
        for kind in kinds if counts.nnz else ():
            if strength := self._strengths[kind]:
                span = slice(counts.indptr[kind], counts.indptr[kind + 1])
                popularity = popularity / (1 + self._kind_shares * (counts.data[span].sum() / strength))
                popularity[counts.indices[span]] *= 1 + counts.data[span] / strength
        return np.asarray(popularity)

    def hopes(self, arms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of each one's appeal, so that trials go to the untried and the promising."""
        return np.asarray(rng.standard_gamma(self._paid[arms] + 0.5) / (self._expected[arms] + _FIRST_EXPECTED))

    def state(self) -> State:
        return {"parts": [parts_of(part) if isinstance(part, csr_array) else part for part in self._parts]}

    @classmethod
    def restored(cls, state: State) -> "Recommender":
        ids, counts, units, rate, weights, by_kind, *of_kinds = state["parts"]
        return cls(ids, counts, units, rate, matrix_of(weights), matrix_of(by_kind), *of_kinds)


@kernel
def _summed_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    sums = np.zeros(len(starts), np.float32)
    for place, row in enumerate(rows):
        if row < len(starts) - 1:
            for at in range(starts[row], starts[row + 1]):
                sums[columns[at]] += factors[place] * values[at]
    return sums
