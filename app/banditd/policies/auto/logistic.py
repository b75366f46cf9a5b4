"""The part of `auto` that knows what it does not know: Bayesian logistic models, weighted by their likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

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

_DECIDING_MODELS = 4
_FEW_ARMS = 64  # Without features, so few have too little to sum for blocks to pay.
_DRAW_SHARE_GROWTH, _PAIR_SHARE_GROWTH = 0.12, 0.6
_LARGEST_SWING = 2.0
_LARGEST_DEVIATION_WITHOUT_PAIRS = 0.7
_LARGEST_DRIFT_FOR_PRIORS = 3e-6
_FIRST_ARMS_OUTCOMES = 500
_OUTCOMES_TO_LEARN_WORDS = 1000
_DISPERSION_OUTCOMES = 50_000
_LEAST_DISPERSION = 0.003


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


class LogisticModels(Stateful):
    """They have the same terms, and differ in how much context they expect to matter and how fast things drift."""

    serving = ("table", "priors", "arm_keys", "scores", "levels", "offset", "outcomes", "crosses", "births")
    training = ("refitted_at", "errors")

    def __init__(self, recipe: LogisticRecipe, max_terms: int, rng: np.random.Generator) -> None:
        self._recipe, self._max_terms, self._rng = recipe, max_terms, rng
        self._settings = np.stack([_settings_of(model) for model in recipe.models], axis=-1)
        self._first_scores = np.array([model.first_score for model in recipe.models], np.float64)
        self.arm_keys = np.full(1, 2, np.int64)  # [arm rows]: random, so that a reused row starts with no terms
        self.births = np.zeros(1, np.int64)  # [arm rows]: the count of outcomes when each had its first
        self._idle_blocks: list[Blocks] = []
        self.restart(0.5)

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
        weights[np.argsort(-weights, kind="stable")[_DECIDING_MODELS:]] = 0
        shares: np.ndarray = weights / weights.sum()
        return shares

    @property
    def dispersion(self) -> float:
        """The noise, as a share of what clicks with the same mean would have. For clicks it is exactly 1."""
        return float(max(self.errors[0] / self.errors.sum(), _LEAST_DISPERSION))

    @property
    def has_learned_words(self) -> bool:
        """Of contexts, and from enough outcomes that losing them would matter."""
        is_word = self.table.groups[: self.table.count] % roles.ROLES == roles.WORD_PAIR
        return self.outcomes >= _OUTCOMES_TO_LEARN_WORDS and bool(is_word.any())

    def reset_arm(self, arm_row: int) -> None:
        self.arm_keys = grown(self.arm_keys, arm_row + 1)
        self.arm_keys[arm_row] = 2 * self._rng.integers(2, 1 << 61) + (self.outcomes >= _FIRST_ARMS_OUTCOMES)
        self.births = grown(self.births, arm_row + 1)
        self.births[arm_row] = self.outcomes

    def _keys_and_ages(self, arms: np.ndarray) -> np.ndarray:
        """Ages count once an arm has come later. Until then they are all alike."""
        has_ages = self._recipe.has_ages and self.births.max() >= _FIRST_ARMS_OUTCOMES
        ages = (self.outcomes - self.births.take(arms)) * (arms != NEW_ARM) if has_ages else np.full(arms.shape, -1)
        return np.stack([self.arm_keys.take(arms), ages], axis=-1)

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
        terms = terms_of(self.crosses.added_to(context), arm_features, self._keys_and_ages(arms), slots, blocks.names)
        found = self.table.find(terms)
        beliefs = deciding.beliefs if priors is None else deciding.beliefs._replace(priors=priors)
        predicted = kernels.predict(terms, found, beliefs, count, deciding.pair_share, blocks.sums)
        self._idle_blocks = [blocks]
        return Belief(*kernels.combine(predicted, deciding.weights, deciding.draw_share))

    def _deciding_under(self, shift: float) -> _Deciding:
        if (deciding := self._deciding) is None or deciding.beliefs.offset != self.offset + shift:
            recipe, age, weights = self._recipe, 1 + self.outcomes / self._recipe.share_outcomes, self.weights
            models = np.sort(np.argsort(-weights, kind="stable")[:_DECIDING_MODELS])
            deciding = self._deciding = _Deciding(
                self._beliefs(shift, models),
                weights[models],
                min(recipe.pair_share * age**_PAIR_SHARE_GROWTH, 1.0),
                min(recipe.draw_share * age**_DRAW_SHARE_GROWTH, 1.0),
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
        terms = terms_of(self.crosses.added_to(context), arm_features, self._keys_and_ages(arms[:, None]), slots)
        found = self.table.admit(terms, self.outcomes)
        beliefs, no_blocks = self._beliefs(shift), np.zeros((0, 3, len(self.scores)), np.float32)
        beliefs = beliefs if priors is None else beliefs._replace(priors=priors)
        predicted = kernels.predict(terms, found, beliefs, 1, 0.0, no_blocks)[0, :, 0]  # [n, models]
        mixture: np.ndarray = predicted @ self.weights
        self.errors *= (1 - 1 / _DISPERSION_OUTCOMES) ** count
        self.errors += np.square(targets - mixture).sum(), targets @ (1 - targets)
        log_likelihood = (targets @ np.log(predicted) + (1 - targets) @ np.log1p(-predicted)) / self.dispersion
        lead = (self.scores - self._first_scores) * (1 - 1 / recipe.score_outcomes) ** count + log_likelihood
        # No model falls so far behind that it could not soon take over.
        self.scores = self._first_scores + np.maximum(lead - lead.max(), -recipe.largest_deficit)
        kernels.update(terms, found, beliefs, targets, self.dispersion)
        self.outcomes += count
        if self.outcomes >= _FIRST_ARMS_OUTCOMES:
            self.arm_keys[NEW_ARM] = 3
        errors, information = (targets - mixture) / self.dispersion, mixture * (1 - mixture) / self.dispersion
        self.crosses.screen(context, self.arm_keys[arms], errors, information)
        if cross := self.crosses.choose(self.outcomes):
            field, keys, evidence = cross
            self.table.seed(keys, roles.group_of(field, roles.PAIR), evidence, self.outcomes)
        is_due = cross or self.outcomes - self.refitted_at >= max(self.table.count, self.outcomes / 10) / 30
        if recipe.learns_priors and is_due:
            if recipe.recentres:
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
        arms = arms[np.argsort(-table.updated[arms], kind="stable")[: self._recipe.recent_arms]]
        precision, weighted_mean = table.evidence[arms, 0], table.evidence[arms, 1]
        trust = 1 / (1 + precision * self._recipe.recentre_variance)
        shift = (trust * (weighted_mean - precision * self.levels)).sum(axis=0) / (self._recipe.recentre_prior + (trust * precision).sum(axis=0))
        for intercept in table.evidence[np.flatnonzero(of_terms == roles.INTERCEPT)[0]][None]:
            intercept[1] += shift * (intercept[0] + 1 / 4)
            self.levels += shift

    def _model_for_priors(self) -> int:
        """The best that has no pairs and whose arms drift little. Chasing noise would pass for large weights."""
        is_fit = [not model.context and model.arm_drift <= _LARGEST_DRIFT_FOR_PRIORS for model in self._recipe.models]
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
        settings[roles.SWING, 1] = np.minimum(np.sqrt(settings[roles.SWING, 2] * self.outcomes), _LARGEST_SWING)
        known = table.evidence, table.updated, deviations, settings, tuple(columns.tolist()), self.levels
        return kernels.Beliefs(*known, self.offset + shift, self.outcomes, np.zeros((0, 0)))


def _settings_of(model: LogisticModel) -> np.ndarray:
    """[roles, 4]: a factor on the learned deviation, the least one, the variance an outcome adds, the largest one."""
    settings = np.full((roles.ROLES, 4), np.inf, np.float32)
    settings[[roles.INTERCEPT, roles.SHARED, roles.SLOT], :3] = 1, 0, 0
    settings[roles.SWING, :3] = 0, 0, model.shared_drift
    settings[[roles.FIRST_ARM, roles.LATER_ARM], :3] = 1, model.least_arm_deviation, model.arm_drift
    settings[roles.ARM_FEATURE, :3] = max(model.context, 1), 0, model.arm_drift / 10
    settings[[roles.PAIR, roles.WORD_PAIR], :3] = model.context, 0, model.arm_drift / 10
    if not model.context:
        # The priors are learned from these models. Evidence gathered under a wide prior would keep it wide.
        settings[[roles.SHARED, roles.ARM_FEATURE], 3] = _LARGEST_DEVIATION_WITHOUT_PAIRS
    return settings
