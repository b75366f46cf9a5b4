import copy
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from banditd.features.tokens import WORD, Tokens
from banditd.policies.auto.change import ChangeDetector
from banditd.policies.auto.delay import Delay
from banditd.policies.auto.exploration import chance_of_being_best, inverse_gap
from banditd.policies.auto.handover import Handover
from banditd.policies.auto.logistic import Belief, LogisticModels
from banditd.policies.auto.networks import Networks
from banditd.policies.auto.reader import Inputs, Reader
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.replay import Replay
from banditd.policies.auto.reward_scale import RewardScale
from banditd.policies.base import Encoders, Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.choice import mixed_with_uniform, win_shares
from banditd.policies.memory import Memory, memory_bytes

_DEFAULT_TERMS = 131_072


class AutoParameters(Parameters):
    tracked_arms: int = Field(1024, ge=2, le=100_000)
    """Arms with weights of their own. Past it, the arm longest without an outcome keeps only its features."""
    memory_size: int = Field(400_000, ge=1, le=2_000_000)
    """The latest outcomes kept for replay."""
    max_inputs: int = Field(2048, ge=1, le=65_536)
    """The networks' input columns, for the context and for arm features each: one for a category, 17 for a number."""
    max_terms: int = Field(_DEFAULT_TERMS, ge=64, le=2_000_000)
    """The logistic models' weights, such as one for an arm and a word. Past it, the least known are dropped."""

    @property
    def remembered_outcomes(self) -> int:
        return self.memory_size

    def memory_bound(self) -> int:
        weights = 0
        for member in Auto.recipe.members:
            sizes = (self.max_inputs, *member.hidden)
            weights += sum(np.multiply(sizes[:-1], sizes[1:])) + (self.tracked_arms + self.max_inputs) * sizes[-1]
        # Only terms past the default count, so that parameters that the first release accepted stay within bounds.
        terms = max(self.max_terms - _DEFAULT_TERMS, 0) * (20 + 8 * len(Auto.recipe.logistic.models))
        return 16 * int(weights) + terms + memory_bytes(self.memory_size, arm_features=True)


class _Details(NamedTuple):
    scaled: np.ndarray  # [n, k]: the predicted rewards, within 0 and 1
    belief: Belief | None  # Of the logistic models, if they have any weight.
    bonus: np.ndarray | None  # [n, k]: of the networks, if they have any weight
    has_arm_features: bool


class Auto(Policy[AutoParameters]):
    """Bayesian logistic models decide, until networks show that they predict better."""

    parameters_type = AutoParameters
    reads_arm_features = reads_words = learns_early = weighs_worth = True
    scores_raw_rewards = True
    recipe: ClassVar[Recipe] = Recipe()
    serving = ("reader", "scale", "logistic", "networks", "handover", "delay", "detector")
    training = ("replay", "changes")

    def __init__(self, parameters: AutoParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        recipe = self.recipe
        self.reader, self.scale = Reader(encoders, parameters.max_inputs, recipe.bins), RewardScale(recipe)
        self.logistic = LogisticModels(recipe.logistic, parameters.max_terms, rng)
        self.networks, self.replay = Networks(recipe, rng), Replay(recipe, rng)
        self.handover, self.delay = Handover(recipe, len(recipe.members)), Delay(recipe.fading_outcomes)
        self.detector, self.changes = ChangeDetector(recipe), 0

    def replay_from(self, memory: Memory) -> None:
        self.memory = memory

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        """It has no details while all rewards so far are equal, unless history has a guess."""
        if not self.scale.span and offers.priors is None:
            return Prediction(np.full(offers.arms.shape, self.scale.lowest))
        if not self.scale.span and offers.priors is not None:
            log_odds = offers.priors + self.recipe.first_log_odds
            guess = Belief(expit(log_odds), log_odds, np.full(log_odds.shape, self.recipe.prior_deviation))
            return Prediction(self.scale.lowest + guess.mean, details=_Details(guess.mean, guess, None, False))
        weight, belief, bonus, has_features = self.handover.weight, None, None, False
        if weight < 1:
            tokens = self.reader.tokens(offers, offers.arms.size)
            belief = self.logistic.predict(*tokens, offers.arms, shift=self.delay.shifts[1], priors=offers.priors)
            scaled = belief.mean
        if weight:
            inputs = self.reader.inputs(offers.context, offers.arms, offers.arm_features)
            of_networks, bonus = self.networks.predict(inputs)
            scaled = _mixed(belief and belief.mean, of_networks, weight)
            has_features = inputs.arm_features is not None
        details = _Details(scaled, belief, bonus, has_features)
        return Prediction(self.scale.unscaled(scaled), details=details)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        """Each part explores around the blended prediction in its own way, and for its share of the traffic."""
        if prediction.details is None:
            even = win_shares(prediction.mean)
            if offers.prices is None:
                return even
            return np.asarray((even + win_shares(offers.prices[0] * prediction.mean - offers.prices[1])) / 2)
        prices = None if offers.prices is None else self._scaled_prices(offers.prices)
        scaled, belief, bonus, has_features = prediction.details
        weight, recipe = self.handover.exploring_weight, self.recipe
        probabilities = None
        if belief and weight < 1:
            log_odds = belief.log_odds
            if weight:
                log_odds = log_odds + logit(scaled.clip(1e-9, 1 - 1e-9)) - logit(belief.mean)
            centre, deviation = log_odds, belief.deviation
            if offers.priors is not None:
                deviation = deviation * recipe.history_draw_share
            if prices:
                # Worth is taken as normal, with the upper tail that the log-odds give it, since that is what wins.
                centre = prices[0] * expit(log_odds) - prices[1]
                deviation = prices[0] * (expit(log_odds + 2 * deviation) - expit(log_odds)) / 2
            probabilities = chance_of_being_best(centre, deviation)
        if bonus is not None:
            sharpness = self.networks.sharpness(offers.arms, pooled=has_features)
            if prices:
                scaled, bonus = prices[0] * scaled - prices[1], prices[0] * bonus
            probabilities = _mixed(probabilities, inverse_gap(scaled, sharpness, bonus), weight)
        assert probabilities is not None
        return mixed_with_uniform(probabilities, recipe.gap_exploration) if self.detector.is_in_gap else probabilities

    def narrowed(self, prediction: Prediction, arms: list[int]) -> Prediction:
        if prediction.details is None:
            return Prediction(prediction.mean[:, arms])
        scaled, belief, bonus, has_features = prediction.details
        belief = belief and Belief(*(part.take(arms, axis=1) for part in belief))
        bonus = None if bonus is None else bonus.take(arms, axis=1)
        details = _Details(scaled.take(arms, axis=1), belief, bonus, has_features)
        return Prediction(prediction.mean[:, arms], details=details)

    def _scaled_prices(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For scaled rewards, and with each request's largest value as the unit."""
        value, cost = prices
        unit = value.max(axis=1, keepdims=True).clip(1e-12)
        cost = (cost - value * self.scale.lowest) / ((self.scale.span or 1.0) * unit)
        # An arm that costs over 1 more than the cheapest cannot win, and larger numbers would only lose precision.
        return value / unit, (cost - cost.min(axis=1, keepdims=True)).clip(max=2)

    def rough_scores(self, offers: Offers, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of the logistic models, which learn even while the networks decide."""
        tokens = self.reader.tokens(offers, offers.arms.size)
        belief = self.logistic.predict(*tokens, offers.arms, shift=self.delay.shifts[1])
        return belief.log_odds, belief.deviation

    def from_rough_scores(self, scores: np.ndarray) -> np.ndarray:
        rewards: np.ndarray = self.scale.lowest + (self.scale.span or 1.0) * expit(scores)
        return rewards

    def needs_trial(self, arm_row: int) -> bool:
        """At the start all arms are new, so none does. The mean squared error of rare clicks is about their rate."""
        recipe, tries, errors = self.recipe, self.networks.tries, self.networks.squared_error
        if (outcomes := tries.sum()) < recipe.logistic.first_arms_outcomes or tries[arm_row] >= recipe.longest_trial:
            return False
        return bool(tries[arm_row] * errors.sum() / outcomes < recipe.trial_clicks)

    def load_kernels(self) -> None:
        inverse_gap(*np.zeros((3, 1, 2)))
        self.logistic.crosses.load_kernel()

    def committee(self) -> dict[str, float]:
        weight = self.handover.weight
        return {"logistic": 1 - weight} | {name: weight * own for name, own in self.networks.weights().items()}

    def reset_arm(self, arm_row: int) -> None:
        self.logistic.reset_arm(arm_row)
        self.networks.reset_arm(arm_row)

    def trust_signals_anew(self) -> None:
        """Every weight was learned as a correction of the old priors. What each arm earned is kept in the new ones."""
        self.logistic.restart(float(expit(self.logistic.offset)))
        self.handover = Handover(self.recipe, len(self.networks.networks))

    def learn(self, outcomes: Outcomes) -> None:
        """In a gap in the rewards, outcomes only go into the memory."""
        if outcomes.has_shortlists:
            self.logistic.forget_ages()
        count, was_flat, scale = len(outcomes.reward), not self.scale.span, self.scale
        self._rescale(outcomes.reward, self.memory.size - count)
        self.networks.age += count
        inputs = self._fitted_inputs(outcomes)
        if not scale.span:
            return
        targets = scale.scaled(outcomes.reward)
        self.detector.look_for_gap(targets)
        if self.detector.is_in_gap:
            return
        tokens, priors = self.reader.tokens(outcomes, count), self.reader.priors(outcomes.arm_features)
        of_logistic = self._learn_logistic(outcomes, tokens, priors, targets)
        if self.recipe.has_networks:
            if not was_flat:
                self._judge(inputs, targets, of_logistic, priors is not None, WORD in tokens[0].kinds)
            self._train_networks(count, outcomes.elapsed)

    def _fitted_inputs(self, outcomes: Outcomes) -> Inputs:
        inputs = self.reader.inputs(outcomes.context, outcomes.arm[:, None], outcomes.arm_features, outcomes.slot)
        self.networks.fit(inputs, self.reader.arm_inputs)
        return inputs

    def learn_early(self, outcomes: Outcomes) -> None:
        """Only the logistic models do. The networks and the memory wait for the window to close."""
        if outcomes.has_shortlists:
            self.logistic.forget_ages()
        self._fitted_inputs(outcomes)
        self.delay.saw_early(outcomes.reward)
        self._rescale(outcomes.reward, self.memory.size)
        if self.scale.span:
            tokens, targets = self.reader.tokens(outcomes, len(outcomes.arm)), self.scale.scaled(outcomes.reward)
            priors = self.reader.priors(outcomes.arm_features)
            self.logistic.learn(*tokens, outcomes.arm, _slots(outcomes), targets, priors=priors)

    def _learn_logistic(
        self, outcomes: Outcomes, tokens: tuple[Tokens, Tokens], priors: np.ndarray | None, targets: np.ndarray
    ) -> np.ndarray:
        """Returns what they predicted of each whole outcome."""
        slots = _slots(outcomes)
        if (early := outcomes.early_reward) is None:
            return self.logistic.learn(*tokens, outcomes.arm, slots, targets, self.delay.shifts[1], priors)
        remainder = self.scale.scaled(outcomes.silence + outcomes.reward - early)
        self.delay.closed(self.scale.scaled(early), remainder, targets)
        to_remainder, to_whole = self.delay.shifts
        predicted = self.logistic.predict(*tokens, outcomes.arm[:, None], slots, to_whole, priors).mean[:, 0]
        self.logistic.learn(*tokens, outcomes.arm, slots, remainder, to_remainder, priors)
        return predicted

    def _train_networks(self, count: int, elapsed: float | None) -> None:
        networks, held = self.networks, min(self.memory.size, self.networks.age)
        multiplications = sum(network.multiplications for network in networks.networks)
        targets, lowest = self.memory.target.items, self.scale.lowest
        of_failures, kept = self.replay.thinning(targets[-held:], lowest)
        for size in self.replay.batches(count, kept, networks.age, elapsed, multiplications):
            rows = self.replay.draw(int(size / kept), held, self.memory.size)
            shares = np.where(targets[rows] > lowest, 1, 1 / of_failures).astype(np.float32)
            stays = self.rng.random(len(rows)) * shares < 1
            if stays.any():
                batch, weights = self.memory.recall(rows[stays]), self.handover.blend.weights[1:]
                slots, scaled = batch.tag if batch.tag.any() else None, self.scale.scaled(batch.target)
                inputs = self.reader.inputs(batch.context, batch.arm[:, None], batch.arm_features, slots)
                networks.train(inputs, scaled.astype(np.float32), shares[stays] / len(rows), held, weights)

    def _rescale(self, rewards: np.ndarray, earlier: int) -> None:
        """`earlier` is how many outcomes of the memory came before these."""
        recipe, scale, old = self.recipe, self.scale, copy.copy(self.scale)
        scale.observe(rewards)
        if not scale.span or (scale.lowest, scale.highest) == (old.lowest, old.highest):
            return
        recent = np.append(self.memory.target.items[: max(earlier, 0)][-recipe.fading_outcomes :], rewards)
        if (seen_early := self.delay.early_count) > len(recent):
            recent = np.full(min(seen_early, recipe.fading_outcomes), self.delay.early_total / seen_early)
        mean, stretch = _mean(scale.scaled(recent)), old.span / scale.span
        if 1 / recipe.logistic_stretch < stretch < recipe.logistic_stretch:
            self.logistic.rescale(_mean(old.scaled(recent)), mean, stretch)
        else:
            self.logistic.restart(mean)
        if not 1 / recipe.networks_stretch < stretch < recipe.networks_stretch:
            self.networks.restart(float(logit(mean)))

    def _judge(
        self, inputs: Inputs, targets: np.ndarray, of_logistic: np.ndarray, has_priors: bool, has_words: bool
    ) -> None:
        """Compare the parts on outcomes that none has trained on, and look for a change in the world."""
        networks, predicted = self.networks, self.networks.judge(inputs, targets)
        since_change = self.detector.observe(networks.shares @ predicted, targets)
        self.handover.observe(np.vstack([of_logistic, predicted]), targets, networks.age, has_priors, has_words)
        networks.share_out(self.handover.blend.weights[1:])
        if since_change:
            self.changes, networks.age = self.changes + 1, since_change
            networks.restart(float(logit(_mean(self.scale.scaled(self.memory.target.items[-since_change:])))))


def _mixed(of_logistic: np.ndarray | None, of_networks: np.ndarray, weight: float) -> np.ndarray:
    return of_networks if of_logistic is None else (1 - weight) * of_logistic + weight * of_networks


def _slots(outcomes: Outcomes) -> np.ndarray:
    return np.zeros(len(outcomes.arm), np.int64) if outcomes.slot is None else outcomes.slot


def _mean(scaled: np.ndarray) -> float:
    """Never 0 or 1."""
    return float((scaled.sum() + 0.5) / (len(scaled) + 1))
