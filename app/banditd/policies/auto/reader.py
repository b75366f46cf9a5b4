"""Features in the form that each part of `auto` reads: tokens for the logistic models, columns for the networks."""

from typing import NamedTuple

import numpy as np

from banditd.features.rows import Rows
from banditd.features.signals import PRIOR
from banditd.features.smooth_view import SmoothView
from banditd.features.tokens import Tokens, no_tokens, tokens_of
from banditd.features.vocabulary import UNKNOWN
from banditd.policies.base import Encoders, Offers, Outcomes
from banditd.records.state import State, Stateful


class Inputs(NamedTuple):
    context: np.ndarray  # float32 [n, d]
    unbinned: np.ndarray  # int64: the columns of `context` that the ridge reads
    arms: np.ndarray  # int32 [n, k]
    arm_features: np.ndarray | None  # float32 [n, k, e]
    slots: np.ndarray | None = None  # int64 [n]


class Reader(Stateful):
    def __init__(self, encoders: Encoders, max_inputs: int, bins: int) -> None:
        self._encoders = encoders
        self._context_view, self._arm_view = (SmoothView(encoder, max_inputs, bins) for encoder in encoders)

    @property
    def arm_inputs(self) -> int:
        return self._arm_view.width

    def tokens(self, batch: Offers | Outcomes, arms: int) -> tuple[Tokens, Tokens]:
        """Of the contexts, and of the features of the batch's `arms` arms."""
        context = tokens_of(batch.raw_contexts, batch.context, self._encoders.context)
        if batch.arm_features is None:
            return context, no_tokens(arms)
        return context, tokens_of(batch.raw_arm_features, batch.arm_features, self._encoders.arm)

    def priors(self, arm_features: Rows | None) -> np.ndarray | None:  # [n, 1]
        """Of outcomes, each of which has one arm."""
        if arm_features is None or (index := self._encoders.arm.vocabulary.find([PRIOR])[0]) == UNKNOWN:
            return None
        entries, priors = np.flatnonzero(arm_features.columns == index), np.zeros((arm_features.size, 1))
        priors[np.searchsorted(arm_features.starts, entries, "right") - 1, 0] = arm_features.values[entries]
        return priors if len(entries) else None

    def inputs(
        self, context: Rows, arms: np.ndarray, arm_features: Rows | None, slots: np.ndarray | None = None
    ) -> Inputs:
        features = None
        if arm_features is not None and len(arm_features.columns) and self.arm_inputs:
            features = self._arm_view(arm_features).reshape(*arms.shape, -1)
        return Inputs(self._context_view(context), self._context_view.first_columns[:-1], arms, features, slots)

    def state(self, *, full: bool) -> State:
        return {"bins_short_vectors": self._context_view.bins_short_vectors}

    def restore(self, state: State) -> None:
        self._context_view.bins_short_vectors = self._arm_view.bins_short_vectors = state["bins_short_vectors"]
