"""What a learner keeps of likes: sums by arm and by pair of arms. It holds nothing of any one unit."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import diags_array

from banditd.engine.history import neighbours
from banditd.engine.history.kinds import KINDS, telling
from banditd.engine.history.pairs import Pending, matrix_of, no_pairs, parts_of, strongest
from banditd.engine.history.recommender import Recommender
from banditd.engine.model.outcome import Outcome
from banditd.features.rows import grown
from banditd.records.events import Liked
from banditd.records.state import State, Stateful

MOST_ARMS, _MOST_PAIRS, _MOST_KIND_PAIRS = 2_000_000, 12_000_000, 2_000_000
_FITS_A_STEP, _GROWTH_TO_REFIT = 20_000, 1.1
# A unit with this many likes counts for 0.7 of one with few, so that a few busy units do not set everyone's taste.
_MANY_LIKES = 10
# Events that outnumber showings by this many are an import. Its arms are established: their likes speak for them.
_IMPORT_LEAD = 100
# Likes, their weighted sum, the sum of its pairs now and at its last fit, settled showings, and those that paid.
_LIKES, _OWN, _MASS, _FITTED_MASS, _SHOWN, _PAID, _IS_ESTABLISHED = range(7)
_MATRICES = "pairs", "kinds", "weights"


class Tastes(Stateful):
    training = (
        *("ids", "sums", "units", "likes", "showings", "paid", "lead", "rests_on_events"),
        *("changes", "is_fitted", "pending_pairs", "pending_kinds"),
    )

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._indices: dict[str, int] = {}
        self.sums = np.zeros((7, 0))
        self.units = self.likes = self.showings = self.paid = 0
        self.rests_on_events = False
        self.lead = 0
        """How far events have lately outnumbered showings."""
        self.changes = 0
        """Likes and showings since the last `refit`."""
        self.is_fitted = True
        self.pairs, self.kinds, self.weights = no_pairs(), no_pairs(), no_pairs()
        self.pending_pairs, self.pending_kinds = Pending(), Pending()

    @property
    def size(self) -> int:
        """What a `refit` costs goes by this."""
        return int(self.pairs.nnz + self.kinds.nnz) + 10 * len(self.ids)

    @property
    def is_stale(self) -> bool:
        return bool(self.changes) or not self.is_fitted

    @property
    def has_much_news(self) -> bool:
        return bool(self.changes * 50 > self.likes + self.showings)

    def _index(self, arms: Sequence[str]) -> list[int]:
        indices = self._indices
        for arm in arms:
            if arm not in indices:
                indices[arm] = len(self.ids)
                self.ids.append(arm)
        if len(self.ids) > self.sums.shape[1]:
            self.sums = grown(self.sums, len(self.ids) * 5 // 4, axis=1)
        return [indices[arm] for arm in arms]

    def add(self, liked: Liked) -> bool:
        """Says whether an import has just outgrown the bandit's own clicks, which changes what the signals mean."""
        if not liked.arms:
            return False
        new, earlier = self._index(liked.arms), self._index(liked.earlier)
        weight = 1 / math.sqrt(1 + (len(new) + len(earlier)) / _MANY_LIKES)
        self.sums[_LIKES, new] += 1
        self.sums[_OWN, new] += weight
        self.lead = min(self.lead + liked.events, 2 * _IMPORT_LEAD)
        is_import = bool(liked.events) and self.lead > _IMPORT_LEAD
        # A bandit's own first clicks also come before any showing has settled, and are no import.
        if is_import or (liked.events and not self.showings):
            self.sums[_IS_ESTABLISHED, new] = 1
        # Each pair is later counted both ways, so those among the new get half each time.
        self.pending_pairs.add(new, earlier, weight)
        self.pending_pairs.add(new, new if len(new) > 1 else (), weight / 2)
        self.pending_kinds.add(liked.kinds, new)
        self.units += not earlier
        self.likes += len(new)
        self.changes += len(new)
        if self.pending_pairs.is_full or self.pending_kinds.is_full or len(self.ids) > MOST_ARMS:
            self._count_pending()
        if self.rests_on_events or not is_import or self.likes <= 2 * self.paid:
            return False
        self.rests_on_events = True
        return bool(self.showings)

    def observe(self, outcomes: Sequence[Outcome]) -> None:
        shown = self._index([outcome.offered[outcome.arm] for outcome in outcomes])
        np.add.at(self.sums[_SHOWN], shown, 1)
        np.add.at(self.sums[_PAID], shown, paid := [outcome.reward > 0 for outcome in outcomes])
        self.paid += int(sum(paid))
        self.showings += len(shown)
        self.lead = max(self.lead - len(shown), 0)
        self.changes += len(shown)

    def _count_pending(self) -> None:
        arms = len(self.ids)
        self.pairs.resize(arms, arms)
        self.weights.resize(arms, arms)
        self.kinds.resize(KINDS if self.pending_kinds else self.kinds.shape[0], arms)
        if self.pending_kinds:
            self.kinds += self.pending_kinds.taken(KINDS, arms)
            self.kinds = strongest(self.kinds, self.kinds.data, _MOST_KIND_PAIRS)
        if self.pending_pairs:
            new = self.pending_pairs.taken(arms, arms)
            new -= diags_array(new.diagonal(), format="csr")
            new += new.T
            self.sums[_MASS, :arms] += new.sum(axis=1)
            self.pairs += new
        if (pairs := self.pairs).nnz > _MOST_PAIRS:
            norms = np.sqrt(self.sums[_OWN, :arms] + neighbours.SHRINKAGE).astype(np.float32)
            cosines = pairs.data / (norms[pairs.indices] * np.repeat(norms, np.diff(pairs.indptr)))
            self.pairs = strongest(pairs, cosines, _MOST_PAIRS * 2 // 3)
        if arms > MOST_ARMS:
            self._forget_rarest()

    def _forget_rarest(self) -> None:
        kept = np.sort(np.argsort(self.sums[_LIKES, : len(self.ids)], kind="stable")[-MOST_ARMS // 2 :])
        self.ids, self.sums = [self.ids[at] for at in kept], self.sums[:, kept]
        self._indices = {arm: at for at, arm in enumerate(self.ids)}
        self.pairs, self.weights = (matrix[kept][:, kept] for matrix in (self.pairs, self.weights))
        self.kinds = self.kinds[:, kept]

    def refit(self) -> None:
        """Fits a bounded number of the arms whose pairs have grown, the most liked first."""
        self._count_pending()
        sums = self.sums[:, : len(self.ids)]
        stale = np.flatnonzero(sums[_MASS] > _GROWTH_TO_REFIT * sums[_FITTED_MASS])
        targets = np.sort(stale[np.argsort(-sums[_LIKES, stale], kind="stable")[:_FITS_A_STEP]])
        if len(targets):
            self.weights.data[np.repeat(np.isin(np.arange(len(self.ids)), targets), np.diff(self.weights.indptr))] = 0
            self.weights += neighbours.fitted(self.pairs, sums[_OWN].copy(), targets, self.units)
            sums[_FITTED_MASS, targets] = sums[_MASS, targets]
        self.changes, self.is_fitted = 0, len(targets) == len(stale)

    def recommender(self) -> Recommender:
        """Its weights are as of the last `refit`."""
        arms = self.weights.shape[0]
        likes, shown, paid, is_established = self.sums[[_LIKES, _SHOWN, _PAID, _IS_ESTABLISHED], :arms]
        rate = (self.paid + 0.5) / (self.showings + 5)
        counts = np.array([likes, shown * rate, paid, is_established], np.float32)
        return Recommender(self.ids[:arms], counts, self.units, rate, self.weights.T.tocsr(), *telling(self.kinds))

    def state(self, *, full: bool) -> State:
        return super().state(full=True) | {name: parts_of(getattr(self, name)) for name in _MATRICES}

    def restore(self, state: State) -> None:
        super().restore(state | {name: matrix_of(state[name]) for name in _MATRICES})
        self._indices = {arm: at for at, arm in enumerate(self.ids)}
