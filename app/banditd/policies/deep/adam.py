from banditd.policies.deep.network import Weights, clear_arm, shaped_like
from banditd.records.state import Stateful


class Adam(Stateful):
    """Adam's moments as numpy arrays, which follow the weights as they grow."""

    training = ("first", "second", "steps")

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self.first: Weights = {}
        self.second: Weights = {}
        self.steps = 0

    def step(self, weights: Weights, gradient: Weights) -> None:
        from banditd.policies.deep.backprop import adam_step

        self.first, self.second = shaped_like(weights, self.first, 0.0), shaped_like(weights, self.second, 0.0)
        adam_step(weights, gradient, self.first, self.second, self.steps, self._rate)
        self.steps += 1

    def reset_arm(self, arm_row: int) -> None:
        clear_arm(self.first, arm_row, 0.0)
        clear_arm(self.second, arm_row, 0.0)
