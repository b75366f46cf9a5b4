from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import logit

from banditd.features.rows import Rows
from banditd.features.smooth_view import SmoothView
from banditd.policies.auto.blend import Blend
from banditd.policies.auto.change import ChangeDetector
from banditd.policies.auto.effort import Effort
from banditd.policies.auto.exploration import TrackRecord, inverse_gap
from banditd.policies.auto.network import Network
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.ridge import MOST_COVARIANCES, Ridge
from banditd.policies.base import Encoders, Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.choice import win_shares
from banditd.policies.memory import Memory, memory_bytes

# After this many outcomes, a member with no weight in the blend trains on one minibatch in this many.
_RANKED_AFTER, _UNUSED_MEMBER_PACE = 2000, 4


class AutoParameters(Parameters):
    tracked_arms: int = Field(1024, ge=2, le=100_000)
    """Arms with weights of their own. Past it, the arm longest without an outcome keeps only its features."""
    memory_size: int = Field(400_000, ge=1, le=2_000_000)
    """The latest outcomes kept for replay."""
    max_inputs: int = Field(2048, ge=1, le=65_536)
    """Input columns, for the context and for arm features each: one for a category value, 17 for a number."""

    def memory_bound(self) -> int:
        weights = 0
        for member in Auto.recipe.members:
            sizes = (self.max_inputs, *member.hidden)
            weights += sum(np.multiply(sizes[:-1], sizes[1:])) + (self.tracked_arms + self.max_inputs) * sizes[-1]
        return 16 * int(weights) + 8 * MOST_COVARIANCES + memory_bytes(self.memory_size, arm_features=True)


class Auto(Policy[AutoParameters]):
    """Members from linear to deep learn the reward from replayed outcomes, and their best blend decides."""

    parameters_type = AutoParameters
    reads_arm_features = True
    scores_raw_rewards = True
    recipe: ClassVar[Recipe] = Recipe()
    serving = ("networks", "ridge", "blend", "record", "lowest", "highest")
    training = ("memory", "detector", "effort", "age", "steps", "unreplayed", "changes")

    def __init__(self, parameters: AutoParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self._context_view = SmoothView(encoders.context, parameters.max_inputs, self.recipe.bins)
        self._arm_view = SmoothView(encoders.arm, parameters.max_inputs, self.recipe.bins)
        self.networks = [Network(member, rng) for member in self.recipe.members]
        self.ridge = Ridge()
        if not self.recipe.has_ridge:
            self.ridge.retire()
        self.blend, self.record = self._new_blend(), TrackRecord()
        self.memory, self.detector, self.effort = Memory(parameters.memory_size), ChangeDetector(), Effort(self.recipe)
        self.lowest = self.highest = 0.0
        """Of the rewards seen. They scale the targets, so a generous `reward_range` costs nothing."""
        self.age = 0
        """Outcomes since the start or the last change in the world."""
        self.steps = self.unreplayed = self.changes = 0

    def _new_blend(self) -> Blend:
        """The blend holds the networks, then the ridge until it retires."""
        return Blend(len(self.networks) + (not self.ridge.retired))

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        """The details are the scaled rewards, exploration bonuses and arm inputs; None while all rewards are equal."""
        shape = offers.arms.shape
        if self.lowest == self.highest:
            return Prediction(np.full(shape, self.lowest))
        inputs, features = self._context_view(offers.context), self._arm_inputs(offers.arm_features, shape[0])
        scaled, bonus, weights = np.zeros(shape), np.zeros(shape), self.blend.weights.tolist()
        for weight, network in zip(weights, self.networks, strict=False):
            if weight:
                scaled += weight * network.predict(inputs, offers.arms, features)
        if not self.ridge.retired and weights[-1]:
            rewards, novelty = self.ridge.predict(self._unbinned(inputs), offers.arms, self.lowest, self.highest)
            scaled += weights[-1] * rewards
            bonus = self.recipe.bonus_deviations * weights[-1] * self.record.noise(offers.arms) * novelty
        return Prediction(self.lowest + scaled * (self.highest - self.lowest), details=(scaled, bonus, features))

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        if prediction.details is None:
            return win_shares(prediction.mean)
        scaled, bonus, features = prediction.details
        # Gaps count in standard errors, so rare clicks are explored as well as clean labels are.
        certainty = self.record.certainty(offers.arms, pooled=features is not None)
        return inverse_gap(scaled, self.recipe.greed * certainty, bonus)

    def reset_arm(self, arm_row: int) -> None:
        self.memory.forget_arm(arm_row)
        self.record.reset(arm_row)
        self.ridge.reset_arm(arm_row)
        for network in self.networks:
            network.reset_arm(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        count, was_flat = len(outcomes.reward), self.lowest == self.highest
        extremes = [outcomes.reward.min(), outcomes.reward.max(), *([self.lowest, self.highest] if self.age else [])]
        self.lowest, self.highest = float(min(extremes)), float(max(extremes))
        self.age += count
        self.unreplayed += count
        self.memory.add(outcomes, outcomes.reward, tag=outcomes.slot)
        self._fit(outcomes)
        inputs = self._context_view(outcomes.context)
        if not was_flat:
            self._judge(outcomes, inputs)
        if not self.ridge.retired:
            self.ridge.learn(self._unbinned(inputs), outcomes.arm, outcomes.reward)
        if self.lowest == self.highest:
            return
        if was_flat:
            self._restart()
        weights = sum(network.multiplications for network in self.networks)
        for size in self.effort.batches(count, self.age, outcomes.elapsed, weights):
            self._train(size)

    def committee(self) -> dict[str, float]:
        names = [*(member.name for member in self.recipe.members), "ridge"]
        return {"ridge": 0.0} | dict(zip(names, self.blend.weights.tolist(), strict=False))

    def _fit(self, outcomes: Outcomes) -> None:
        """Make room in every member for what the outcomes bring."""
        for network in self.networks:
            network.fit_inputs(self._context_view.width, self._arm_view.width)
            if outcomes.slot is not None:
                network.fit_slots(int(outcomes.slot.max()))
        self.ridge.fit_inputs(len(self._context_view.first_columns) - 1)
        if self._arm_view.width or outcomes.slot is not None:  # It has no terms for either.
            self.ridge.retire()
        if self.ridge.retired and len(self.blend.weights) > len(self.networks):
            self.blend = self._new_blend()

    def _unbinned(self, inputs: np.ndarray) -> np.ndarray:
        return inputs.take(self._context_view.first_columns[:-1], axis=1, mode="wrap")

    def _arm_inputs(self, rows: Rows | None, count: int) -> np.ndarray | None:  # [count, k, width]
        if rows is None or not (len(rows.columns) and self._arm_view.width and self.recipe.reads_arm_features):
            return None
        return self._arm_view(rows).reshape(count, -1, self._arm_view.width)

    def _scaled(self, reward: np.ndarray) -> np.ndarray:
        # The memory's float32 can round a reward to just outside the range.
        scaled: np.ndarray = ((reward.astype(np.float64) - self.lowest) / (self.highest - self.lowest)).clip(0, 1)
        return scaled.astype(np.float32)

    def _judge(self, outcomes: Outcomes, inputs: np.ndarray) -> None:
        """Score every member on outcomes that none has trained on, and look for a change in the world."""
        arms = outcomes.arm[:, None]
        features, target = self._arm_inputs(outcomes.arm_features, len(arms)), self._scaled(outcomes.reward)
        predicted = np.array(
            [network.predict(inputs, arms, features, outcomes.slot)[:, 0] for network in self.networks]
        )
        if not self.ridge.retired:
            rewards, _ = self.ridge.predict(self._unbinned(inputs), arms, self.lowest, self.highest)
            predicted = np.vstack([predicted, rewards.T])
        blended = self.blend.weights @ predicted
        since_change = self.detector.observe(blended, target)
        self.record.observe(outcomes.arm, blended - target)
        self.blend.observe(predicted - target, self.age)
        if since_change and self.recipe.detects_change:
            self.changes += 1
            self.age = since_change
            self.memory.keep_latest(since_change)
            self.ridge.restart()
            self._restart()

    def _restart(self) -> None:
        self.blend = self._new_blend()
        self.record.restart()
        mean = (self._scaled(self.memory.target.items).sum() + 0.5) / (self.memory.size + 1)
        for network in self.networks:
            network.restart_output(float(logit(mean)))

    def _train(self, size: int) -> None:
        held = self.memory.size
        rows = self.rng.integers(held, size=size)
        # Up to a quarter of a minibatch is outcomes not yet replayed, oldest first.
        waiting = min(self.unreplayed, held)
        fresh = min(waiting, size // 4)
        rows[:fresh] = np.arange(held - waiting, held - waiting + fresh)
        self.unreplayed, self.steps = min(waiting - fresh, 16 * size), self.steps + 1
        batch = self.memory.recall(rows)
        inputs, features = self._context_view(batch.context), self._arm_inputs(batch.arm_features, size)
        arms, target = batch.arm[:, None], self._scaled(batch.target)
        slots = batch.tag if batch.tag.any() else None
        everyone = self.age < _RANKED_AFTER or self.steps % _UNUSED_MEMBER_PACE == 0
        for weight, network in zip(self.blend.weights.tolist(), self.networks, strict=False):
            if weight or everyone:
                network.step(network.gradients(inputs, arms, features, target, slots), held)
