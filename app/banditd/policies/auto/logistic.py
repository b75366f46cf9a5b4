"""The part of `auto` that knows what it does not know: Bayesian logistic models, weighted by their likelihood."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from banditd.features.rows import grown
from banditd.features.tokens import Tokens
from banditd.policies.auto import logistic_kernels as kernels
from banditd.policies.auto import terms as roles
from banditd.policies.auto.blocks import Blocks
from banditd.policies.auto.crosses import Crosses
from banditd.policies.auto.logistic_recipe import LogisticModel, LogisticRecipe
from banditd.policies.auto.priors import Priors
from banditd.policies.auto.term_table import TermTable
from banditd.policies.auto.terms import terms_of
from banditd.policies.base import NEW_ARM
from banditd.records.state import State, Stateful

_FEW_ARMS = 64  # Without features, so few have too little to sum for blocks to pay.


class Belief(NamedTuple):
    mean: np.ndarray  # [n, k]: of the scaled reward
    log_odds: np.ndarray  # [n, k]
    deviation: np.ndarray  # [n, k]: how far the log-odds are explored


class _Deciding(NamedTuple):
    """What every prediction needs, until the models next change."""

    beliefs: kernels.Beliefs
    weights: np.ndarray  # [deciding models]
    pair_share: float
    draw_share: float
    widening: float
    has_turnover: bool


class LogisticModels(Stateful):
    """They have the same terms, and differ in how much context they expect to matter and how fast things drift."""

    serving = ("models", "table", "priors", "arm_keys", "scores", "levels", "offset", "outcomes", "crosses", "births")
    training = ("refitted_at", "errors")

    def __init__(self, recipe: LogisticRecipe, max_terms: int, rng: np.random.Generator) -> None:
        self._recipe, self._max_terms, self._rng = recipe, max_terms, rng
        self._take_models(recipe.models)
        self.arm_keys = np.full(1, 2, np.int64)  # [arm rows]: random, so that a reused row starts with no terms
        self.births = np.zeros(1, np.int64)  # [arm rows]: the count of outcomes when each had its first
        self._idle_blocks: list[Blocks] = []
        self.restart(0.5)

    def _take_models(self, models: Iterable[Sequence[Any]]) -> None:
        """They are stored, so that a bandit keeps those that it began with."""
        self.models = [LogisticModel(*model) for model in models]
        self._settings = np.stack([_settings_of(model, self._recipe) for model in self.models], axis=-1)
        self._first_scores = np.array([model.first_score for model in self.models], np.float64)

    def restart(self, mean_reward: float) -> None:
        self._deciding: _Deciding | None = None
        self.table, self.priors = TermTable(len(self._first_scores), self._max_terms), Priors()
        self.crosses, self.births = Crosses(self._recipe), np.zeros_like(self.births)
        self.scores = self._first_scores.copy()  # Each model's recent log-likelihood.
        self.levels = np.zeros(len(self.scores), np.float32)
        self.offset = float(logit(mean_reward))
        self.outcomes = self.refitted_at = 0
        self.errors = np.array([1.0, 0.0])  # Fading sums of the squared errors, and of t (1 - t) for each target t.

    @property
    def weights(self) -> np.ndarray:
        """Of the models that decide. The others have 0."""
        weights = np.exp(self.scores - self.scores.max())
        weights[np.argsort(-weights, kind="stable")[self._recipe.deciding_models :]] = 0
        shares: np.ndarray = weights / weights.sum()
        return shares

    @property
    def dispersion(self) -> float:
        """The noise, as a share of what clicks with the same mean would have. For clicks it is exactly 1."""
        return float(max(self.errors[0] / self.errors.sum(), self._recipe.least_dispersion))

    def reset_arm(self, arm_row: int) -> None:
        self.arm_keys = grown(self.arm_keys, arm_row + 1)
        self.arm_keys[arm_row] = 2 * self._rng.integers(2, 1 << 61) + self._has_begun
        self.births = grown(self.births, arm_row + 1)
        self.births[arm_row] = self.outcomes

    def forget_ages(self) -> None:
        """For arms whose first outcome is not their arrival, as with shortlists.

        Only good arms are shortlisted again, so the old would seem better than the young, and no new arm be tried.
        """
        self.births, self._deciding = np.zeros_like(self.births), None

    @property
    def _has_begun(self) -> bool:
        return self.outcomes >= self._recipe.first_arms_outcomes

    @property
    def _has_turnover(self) -> bool:
        return bool(np.count_nonzero(self.births >= self._recipe.first_arms_outcomes) >= self._recipe.turnover_arms)

    @property
    def _widening(self) -> float:
        recipe, arms = self._recipe, max(len(self.births) - 1, 1)
        crowding = min(max(arms / recipe.few_arms - 1, 0), 1) * (not self._has_turnover)
        clicks = self.outcomes * float(expit(self.offset)) / arms
        return 1 + recipe.crowd_widening * crowding * min(clicks / recipe.crowd_clicks, 1)

    def _terms_of(
        self, context: Tokens, arm_features: Tokens, arms: np.ndarray, slots: np.ndarray, blocks: np.ndarray
    ) -> roles.Terms:
        offers = np.full((*arms.shape, 2), -1)
        offers[..., 0] = self.arm_keys.take(arms)
        if self._deciding.has_turnover if self._deciding else self._has_turnover:
            offers[..., 1] = (self.outcomes - self.births.take(arms)) * (arms != NEW_ARM)
        return terms_of(self.crosses.added_to(context), arm_features, offers, slots, blocks)

    def predict(
        self,
        context: Tokens,
        arm_features: Tokens,
        arms: np.ndarray,
        slots: np.ndarray | None = None,
        shift: float = 0.0,
        priors: np.ndarray | None = None,
    ) -> Belief:
        """`shift` is added to every log-odds, and `priors` to each arm's, here and in `learn`."""
        slots = np.zeros(len(arms), np.int64) if slots is None else slots
        deciding, count = self._deciding_under(shift), arms.shape[1]
        # They are taken out meanwhile, so that neither another thread nor an error meets a block without its sums.
        try:
            blocks = self._idle_blocks.pop()
        except IndexError:
            blocks = Blocks(len(deciding.weights))
        blocks.prepare(deciding, count if len(arm_features.hashes) or count > _FEW_ARMS else 0)
        terms = self._terms_of(context, arm_features, arms, slots, blocks.names)
        found = self.table.find(terms)
        beliefs = deciding.beliefs if priors is None else deciding.beliefs._replace(priors=priors)
        predicted = kernels.predict(terms, found, beliefs, count, deciding.pair_share, blocks.sums)
        self._idle_blocks = [blocks]
        # With history, arms are known by their likes, however many they are.
        share = deciding.draw_share if priors is not None else min(deciding.draw_share * deciding.widening, 1.0)
        return Belief(*kernels.combine(predicted, deciding.weights, share))

    def _deciding_under(self, shift: float) -> _Deciding:
        if (deciding := self._deciding) is None or deciding.beliefs.offset != self.offset + shift:
            recipe, age, weights = self._recipe, 1 + self.outcomes / self._recipe.share_outcomes, self.weights
            models = np.sort(np.argsort(-weights, kind="stable")[: recipe.deciding_models])
            deciding = self._deciding = _Deciding(
                self._beliefs(shift, models),
                weights[models],
                min(recipe.pair_share * age**recipe.pair_growth, 1.0),
                min(recipe.draw_share * age**recipe.draw_growth, 1.0),
                self._widening,
                self._has_turnover,
            )
        return deciding

    def learn(
        self,
        context: Tokens,
        arm_features: Tokens,
        arms: np.ndarray,
        slots: np.ndarray,
        targets: np.ndarray,
        shift: float = 0.0,
        priors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns what it predicted for each outcome before it learned any of them."""
        recipe, count, self._deciding = self._recipe, len(targets), None
        # With history, an arm's first outcome is only its first trial, and its prior already tells what to expect.
        self.births = grown(self.births, len(self.arm_keys)) * (priors is None)
        terms = self._terms_of(context, arm_features, arms[:, None], slots, roles.NO_BLOCKS)
        found = self.table.admit(terms, self.outcomes)
        beliefs, no_blocks = self._beliefs(shift), np.zeros((0, 3, len(self.scores)), np.float32)
        beliefs = beliefs if priors is None else beliefs._replace(priors=priors)
        predicted = kernels.predict(terms, found, beliefs, 1, 0.0, no_blocks)[0, :, 0]  # [n, models]
        mixture: np.ndarray = predicted @ self.weights
        self.errors *= (1 - 1 / recipe.score_outcomes) ** count
        self.errors += np.square(targets - mixture).sum(), targets @ (1 - targets)
        log_likelihood = (targets @ np.log(predicted) + (1 - targets) @ np.log1p(-predicted)) / self.dispersion
        lead = (self.scores - self._first_scores) * (1 - 1 / recipe.score_outcomes) ** count + log_likelihood
        # Once each context gets its best arm, outcomes no longer show that the context matters. So the models without
        # it keep their distance from the others.
        lead, is_blind = lead - lead.max(), self._settings[roles.PAIR, 0] == 0
        behind = is_blind * max(lead[is_blind].max(initial=-np.inf), -recipe.largest_blind_deficit)
        self.scores = self._first_scores + np.maximum(lead, behind - recipe.largest_deficit)
        kernels.update(terms, found, beliefs, targets, self.dispersion)
        self.outcomes += count
        if self._has_begun:
            self.arm_keys[NEW_ARM] = 3
        errors, information = (targets - mixture) / self.dispersion, mixture * (1 - mixture) / self.dispersion
        self.crosses.screen(context, self.arm_keys[arms], errors, information)
        if cross := self.crosses.choose(self.outcomes):
            field, keys, evidence = cross
            self.table.seed(keys, roles.group_of(field, roles.PAIR), evidence, self.outcomes)
        is_due = cross or self.outcomes - self.refitted_at >= max(self.table.count, self.outcomes / 10) / recipe.refits
        if recipe.learns_priors and is_due:
            if priors is None and (self._has_turnover or len(self.births) > 2 * recipe.few_arms):
                self._recentre()
            model = self._model_for_priors()
            self.priors.refit(self.table, model, float(self.levels[model]), recipe.least_pair_share)
            self.refitted_at = self.outcomes
        return mixture

    def _recentre(self) -> None:
        """Moves the intercept to the mean of the recent arms, which is then what a new arm is expected to earn.

        Independent weights would let the two drift apart. An arm's evidence includes the level, so it needs no change.
        """
        table, of_terms = self.table, self.table.groups[: self.table.count] % roles.ROLES
        arms = np.flatnonzero((of_terms == roles.FIRST_ARM) | (of_terms == roles.LATER_ARM))
        arms = arms[np.argsort(-table.updated[arms], kind="stable")[: self._recipe.centred_arms]]
        precision, weighted_mean = table.evidence[arms, 0], table.evidence[arms, 1]
        say = 1 / (1 + precision * self._recipe.arm_variance)
        shift = (say * (weighted_mean - precision * self.levels)).sum(axis=0) / (1 + (say * precision).sum(axis=0))
        for row in np.flatnonzero(of_terms == roles.INTERCEPT):
            table.evidence[row, 1] += shift * (table.evidence[row, 0] + self.priors.deviations[roles.INTERCEPT] ** -2)
            self.levels += shift

    def _model_for_priors(self) -> int:
        """The best that has no pairs and whose arms drift little."""
        is_fit = [not model.context and model.arm_drift <= self._recipe.drift_for_priors for model in self.models]
        return int(np.argmax(np.where(is_fit, self.scores, -np.inf)))

    def rescale(self, old_mean: float, new_mean: float, stretch: float) -> None:
        """The rewards' scale has changed a little: a difference between scaled rewards is `stretch` times larger."""
        self.offset += float(logit(new_mean) - logit(old_mean))
        self.errors *= stretch**2, stretch
        self.errors[1] += max(self.errors[0] * (1 / stretch - 1), 0)

    def state(self, *, full: bool) -> State:
        """Deciders get the evidence of the models that decide, and of the first, which tells what is familiar."""
        state = super().state(full=full)
        if not full:
            state["table"]["evidence"] = state["table"]["evidence"].take(self._served_models, axis=2)
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        self._take_models(self.models)
        self._deciding = None
        if (evidence := self.table.evidence).shape[2] < len(self.scores):
            self.table.evidence = np.zeros((*evidence.shape[:2], len(self.scores)), np.float32)
            self.table.evidence[:, :, self._served_models] = evidence

    @property
    def _served_models(self) -> np.ndarray:
        return np.union1d(np.flatnonzero(self.weights), 0)

    def _beliefs(self, shift: float, models: np.ndarray | None = None) -> kernels.Beliefs:
        table, columns = self.table, np.arange(len(self.scores)) if models is None else models
        settings, deviations = self._settings.take(columns, axis=2), self.priors.deviations
        # The swing starts from a known 0, and is never believed to be further than it has had time to go.
        settings[roles.SWING, 1] = np.minimum(
            np.sqrt(settings[roles.SWING, 2] * self.outcomes), self._recipe.largest_swing
        )
        known = table.evidence, table.updated, deviations, settings, tuple(columns.tolist()), self.levels
        return kernels.Beliefs(*known, self.offset + shift, self.outcomes, np.zeros((0, 0)))


def _settings_of(model: LogisticModel, recipe: LogisticRecipe) -> np.ndarray:
    """[roles, 4]: a factor on the learned deviation, the least one, the variance an outcome adds, the largest one."""
    settings = np.full((roles.ROLES, 4), np.inf, np.float32)
    settings[[roles.INTERCEPT, roles.SHARED, roles.SLOT], :3] = 1, 0, 0
    settings[roles.SWING, :3] = 0, 0, model.shared_drift
    settings[[roles.FIRST_ARM, roles.LATER_ARM], :3] = 1, model.least_arm_deviation, model.arm_drift
    settings[roles.ARM_FEATURE, :3] = max(model.context, 1), 0, model.arm_drift * recipe.pair_drift
    settings[[roles.PAIR, roles.WORD_PAIR], :3] = model.context, 0, model.arm_drift * recipe.pair_drift
    if not model.context:
        settings[[roles.SHARED, roles.ARM_FEATURE], 3] = recipe.widest_without_pairs
    return settings
