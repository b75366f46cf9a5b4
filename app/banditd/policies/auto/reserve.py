"""The networks as they were before a change in the world, which may yet prove to be passing, like an outage."""

import copy

import numpy as np

from banditd.policies.auto.networks import Networks
from banditd.policies.auto.reader import Inputs
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.reward_scale import RewardScale
from banditd.records.state import State, Stateful

_DECISIVE_LEAD, _LONGEST_WAIT = 15.0, 20_000


class Reserve(Stateful):
    training = ("networks", "lead")

    def __init__(self, recipe: Recipe, rng: np.random.Generator) -> None:
        self._recipe, self._rng = recipe, rng
        self.networks: Networks | None = None
        self.lead = 0.0
        """The log-likelihood by which they have lately beaten the networks that replaced them."""

    def keep(self, networks: Networks, since_change: int) -> None:
        """Of these and any that it holds, it keeps those that have learned from more."""
        if not self.networks or networks.age > self.networks.age:
            self.networks, self.lead = copy.deepcopy(networks, {id(self._rng): self._rng}), 0.0
            self.networks.age = max(networks.age - since_change, 1)

    def challenge(
        self, present: Networks, errors: np.ndarray, inputs: Inputs, targets: np.ndarray, scale: RewardScale
    ) -> Networks | None:
        """Hands the old networks back if they now predict better than the `present` ones, which made `errors`."""
        if not (old := self.networks):
            return None
        old_errors = old.predict(inputs, scale)[0][:, 0] - targets
        noise = 2 * max(float(np.mean(old_errors**2)), old.blend.least_squared_error)
        self.lead = max(self.lead + float(errors @ errors - old_errors @ old_errors) / noise, 0.0)
        if self.lead > _DECISIVE_LEAD or present.age > _LONGEST_WAIT:
            self.networks = None
        return old if self.lead > _DECISIVE_LEAD else None

    def restore(self, state: State) -> None:
        self.networks = Networks(self._recipe, self._rng) if state.get("networks") else None
        super().restore(state)
