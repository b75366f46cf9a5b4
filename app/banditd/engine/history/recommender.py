"""What deciders know of tastes. It is never changed. Its arrays have a last place for every arm that it lacks."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from banditd.engine.history.pairs import matrix_of, no_pairs, parts_of
from banditd.features.jit import kernel
from banditd.records.state import State

# Before its trial, a new arm is expected to earn this share of what the arms that are shown do.
_FIRST_APPEAL, _FIRST_SUCCESSES = 0.15, 2.0
# A trial ends once an ordinary arm would have had this many successes, and later for an arm that has had some.
_TRIAL_SUCCESSES, _LONGEST_TRIAL, _LIKES_TO_SKIP_TRIAL = 3, 12, 10
_NO_NUMBERS = np.zeros(0, np.float32)


class Recommender:
    def __init__(
        self,
        ids: list[str],
        counts: np.ndarray,  # [4, arms]: likes, an ordinary arm's successes in its showings, its own, is established
        units: int,
        weights: csr_array,  # [liked arm, arm]
        by_kind: csr_array,  # These three are as `kinds.telling` gives them.
        kind_shares: np.ndarray,
        kind_strengths: np.ndarray,
    ) -> None:
        self._parts = ids, counts, units, weights, by_kind, kind_shares, kind_strengths
        self._indices = {arm: at for at, arm in enumerate(ids)}
        self._weights, self._by_kind, self._strengths = weights, by_kind, kind_strengths
        self._kind_shares = np.append(kind_shares, np.float32(0))
        likes, self._expected, self._paid, is_established = np.pad(counts, ((0, 0), (0, 1)))
        self.least = 0.3 / (units + 10)
        """The popularity of an arm that nobody has liked."""
        self._popularity = likes / (units + 10) + self.least
        is_new = is_established == 0
        self.appeal = is_new * (self._paid + _FIRST_APPEAL * _FIRST_SUCCESSES) / (self._expected + _FIRST_SUCCESSES)
        """How a new arm earns, where an ordinary one has 1. It stands in for likes that it had no time to get."""
        is_untried = self._expected < np.minimum(_TRIAL_SUCCESSES * (1 + self._paid), _LONGEST_TRIAL)
        self.is_on_trial = is_new & is_untried & (likes - self._paid < _LIKES_TO_SKIP_TRIAL)

    @classmethod
    def blank(cls) -> "Recommender":
        return cls([], np.zeros((4, 0), np.float32), 0, no_pairs(), no_pairs(), _NO_NUMBERS, _NO_NUMBERS)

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
        return np.asarray(rng.standard_gamma(self._paid[arms] + 0.5) / (self._expected[arms] + 1))

    def state(self) -> State:
        return {"parts": [parts_of(part) if isinstance(part, csr_array) else part for part in self._parts]}

    @classmethod
    def restored(cls, state: State) -> "Recommender":
        ids, counts, units, weights, by_kind, *of_kinds = state["parts"]
        return cls(ids, counts, units, matrix_of(weights), matrix_of(by_kind), *of_kinds)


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
