"""The part of `auto` for contexts that say much: networks of several sizes and a ridge regression, and their blend."""

import numpy as np

from banditd.policies.auto.blend import Blend
from banditd.policies.auto.exploration import TrackRecord
from banditd.policies.auto.network import Network
from banditd.policies.auto.reader import Inputs
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.reward_scale import RewardScale
from banditd.policies.auto.ridge import Ridge
from banditd.records.state import Stateful

# After this many outcomes, a member with no weight in the blend trains on one minibatch in this many.
_RANKED_AFTER, _UNUSED_MEMBER_PACE = 2000, 4


class Networks(Stateful):
    serving = ("networks", "ridge", "blend", "record")
    training = ("age", "steps")

    def __init__(self, recipe: Recipe, rng: np.random.Generator) -> None:
        self._recipe = recipe
        self.networks = [Network(member, rng) for member in recipe.members]
        self.ridge = Ridge()
        self.blend, self.record = self._new_blend(), TrackRecord()
        self.age = 0
        """Outcomes since the start or the last change in the world. It trains on those alone."""
        self.steps = 0

    def _new_blend(self) -> Blend:
        """The blend holds the networks, then the ridge until it retires."""
        return Blend(len(self.networks) + (not self.ridge.retired))

    @property
    def multiplications(self) -> int:
        return sum(network.multiplications for network in self.networks)

    def weights(self) -> dict[str, float]:
        names = [*(network.member.name for network in self.networks), "ridge"]
        return {"ridge": 0.0} | dict(zip(names, self.blend.weights.tolist(), strict=False))

    def predict(self, inputs: Inputs, scale: RewardScale) -> tuple[np.ndarray, np.ndarray]:
        """Scaled rewards, and a bonus for contexts that are new to an arm. Both are [n, k]."""
        scaled, bonus, weights = np.zeros(inputs.arms.shape), np.zeros(inputs.arms.shape), self.blend.weights.tolist()
        for weight, network in zip(weights, self.networks, strict=False):
            if weight:
                network.add_prediction(scaled, weight, inputs.context, inputs.arms, inputs.arm_features, inputs.slots)
        if not self.ridge.retired and weights[-1]:
            rewards, novelty = self.ridge.predict(inputs.for_ridge(), inputs.arms, scale.lowest, scale.highest)
            scaled += weights[-1] * rewards
            bonus = self._recipe.bonus_deviations * weights[-1] * self.record.noise(inputs.arms) * novelty
        return scaled, bonus

    def reset_arm(self, arm_row: int) -> None:
        self.record.reset(arm_row)
        self.ridge.reset_arm(arm_row)
        for network in self.networks:
            network.reset_arm(arm_row)

    def fit(self, inputs: Inputs, arm_inputs: int) -> None:
        """Make room in every member for what these outcomes bring."""
        for network in self.networks:
            network.fit_inputs(inputs.context.shape[1], arm_inputs)
            if inputs.slots is not None:
                network.fit_slots(int(inputs.slots.max()))
        self.ridge.fit_inputs(len(inputs.unbinned))
        if arm_inputs or inputs.slots is not None:  # It has no terms for either.
            self.ridge.retire()
        if self.ridge.retired and len(self.blend.weights) > len(self.networks):
            self.blend = self._new_blend()

    def judge(self, inputs: Inputs, targets: np.ndarray, scale: RewardScale) -> np.ndarray:
        """Score every member on outcomes that none has trained on. Returns the blend's predictions."""
        context, _, arms, features, slots = inputs
        predicted = np.array([network.predict(context, arms, features, slots)[:, 0] for network in self.networks])
        if not self.ridge.retired:
            rewards, _ = self.ridge.predict(inputs.for_ridge(), arms, scale.lowest, scale.highest)
            predicted = np.vstack([predicted, rewards.T])
        blended: np.ndarray = self.blend.weights @ predicted
        self.record.observe(arms[:, 0], blended - targets)
        self.blend.observe(predicted - targets, self.age)
        return blended

    def restart(self, log_odds: float) -> None:
        self.blend = self._new_blend()
        self.record.restart()
        for network in self.networks:
            network.restart_output(log_odds)

    def train(self, inputs: Inputs, targets: np.ndarray, shares: np.ndarray, remembered: int) -> None:
        """One step. `shares` sum to 1, and say how much of the loss each outcome stands for."""
        self.steps += 1
        everyone = self.age < _RANKED_AFTER or self.steps % _UNUSED_MEMBER_PACE == 0
        context, _, arms, features, slots = inputs
        for weight, network in zip(self.blend.weights.tolist(), self.networks, strict=False):
            if weight or everyone:
                with network.narrowed_to(arms) as (rows, pace):
                    network.step(network.gradients(context, rows, features, targets, slots, shares), remembered, pace)
