"""The part of `auto` for contexts that say much: networks of several sizes, and how sure they are of each arm."""

from dataclasses import asdict
from itertools import compress

import numpy as np

from banditd.features.rows import grown
from banditd.policies.auto.network import Network
from banditd.policies.auto.reader import Inputs
from banditd.policies.auto.recipe import Member, Recipe
from banditd.policies.auto.ridge import ridge_prediction
from banditd.records.state import State, Stateful


class Networks(Stateful):
    """A bandit keeps the members that it was made with, so they are part of its state."""

    serving = ("networks", "shares", "ridge", "tries", "squared_error", "greed", "untried_bonus")
    training = ("age", "steps")

    def __init__(self, recipe: Recipe, rng: np.random.Generator) -> None:
        self._recipe, self._rng = recipe, rng
        self.networks = [Network(member, rng) for member in recipe.members]
        self.shares = np.full(len(self.networks), 1 / len(self.networks))
        self.ridge: dict[str, np.ndarray] = {}
        # By arm row: an arm with a constant reward is predicted perfectly, and must not make it sure of the others.
        self.tries, self.squared_error = np.zeros(1), np.zeros(1)
        self.greed, self.untried_bonus = recipe.greed, recipe.untried_bonus
        self.steps = self.age = 0
        """Outcomes since the start or the last change in the world. It trains on those alone."""

    def state(self, *, full: bool) -> State:
        return super().state(full=full) | {"members": [asdict(network.member) for network in self.networks]}

    def restore(self, state: State) -> None:
        members = [Member(**member | {"hidden": tuple(member["hidden"])}) for member in state["members"]]
        if members != [network.member for network in self.networks]:
            self.networks = [Network(member, self._rng) for member in members]
        super().restore({name: saved for name, saved in state.items() if name != "members"})

    def weights(self) -> dict[str, float]:
        named = {network.member.name: share for network, share in zip(self.networks, self.shares.tolist(), strict=True)}
        # Programs may read these two by name, though only bandits of earlier releases have them.
        return {"linear": 0.0, **named, "ridge": float(self.ridge["share"].sum()) if self.ridge else 0.0}

    def predict(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Scaled rewards, and a bonus for arms with few outcomes. Both are [n, k]."""
        context, unbinned, arms, features, slots = inputs
        scaled, bonus = np.zeros((2, *arms.shape))
        if self.ridge and self.ridge["share"].any():
            scaled, bonus = ridge_prediction(self.ridge, context.take(unbinned, axis=1, mode="wrap"), arms)
        for share, network in zip(self.shares.tolist(), self.networks, strict=True):
            if share:
                scaled += share * network.predict(context, arms, features, slots)
        if features is None:
            bonus += self.untried_bonus / (self.untried_bonus + 1 + self.tries.take(arms))
        return scaled, bonus

    def sharpness(self, arms: np.ndarray, *, pooled: bool) -> np.ndarray:
        """The greed over the standard error of each arm's mean reward. Arms that share features share a record."""
        tries, error = (
            np.full(arms.shape, each.sum() / arms.shape[1]) if pooled else each.take(arms)
            for each in (self.tries, self.squared_error)
        )
        # An arm starts as if it had had one outcome, missed by half the range of the rewards.
        return np.asarray(self.greed * (1 + tries) / np.sqrt(0.25 + error))

    def reset_arm(self, arm_row: int) -> None:
        self.tries, self.squared_error = grown(self.tries, arm_row + 1), grown(self.squared_error, arm_row + 1)
        self.tries[arm_row] = self.squared_error[arm_row] = 0
        for network in self.networks:
            network.reset_arm(arm_row)

    def fit(self, inputs: Inputs, arm_inputs: int) -> None:
        """Make room in every member for what these outcomes bring. From here on it follows today's recipe."""
        self.greed, self.untried_bonus = self._recipe.greed, self._recipe.untried_bonus
        if self.ridge:
            self.ridge = {}
            self.share_out(self.shares)
        for network in self.networks:
            network.fit_inputs(inputs.context.shape[1], arm_inputs, 0 if inputs.slots is None else inputs.slots.max())

    def share_out(self, weights: np.ndarray) -> None:
        self.shares = weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))

    def judge(self, inputs: Inputs, targets: np.ndarray) -> np.ndarray:
        """Returns the members' predictions [members, n] of outcomes that none has trained on."""
        context, _, arms, features, slots = inputs
        predicted = np.array([network.predict(context, arms, features, slots)[:, 0] for network in self.networks])
        np.add.at(self.tries, arms[:, 0], 1)
        np.add.at(self.squared_error, arms[:, 0], np.square(self.shares @ predicted - targets))
        return predicted

    def restart(self, log_odds: float) -> None:
        self.tries[:] = self.squared_error[:] = 0
        for network in self.networks:
            network.restart_output(log_odds)

    def train(
        self, inputs: Inputs, targets: np.ndarray, shares: np.ndarray, remembered: int, weights: np.ndarray
    ) -> None:
        """One step. `shares` are the outcomes' of the loss, and `weights` the members' in the blend."""
        self.steps += 1
        everyone = self.age < self._recipe.ranked_after or self.steps % self._recipe.unused_pace == 0
        context, _, arms, features, slots = inputs
        for network in compress(self.networks, everyone + weights):
            with network.narrowed_to(arms) as (rows, pace):
                network.step(network.gradients(context, rows, features, targets, slots, shares), remembered, pace)
