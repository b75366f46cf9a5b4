"""One member of `auto`: a ReLU network over the context, whose last layer is assembled for each arm.

With h the last hidden layer (the inputs, in a linear member) and a the arm's features, the log-odds are
base + [1, h] · (arms[arm's row] + a @ described). A new arm has no weights of its own, and is ranked by the rest.
A slot after the first adds its own offset, the same for every arm and context.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from scipy.special import expit

from banditd.features.rows import grown
from banditd.policies.auto import kernels
from banditd.policies.auto.recipe import Member
from banditd.policies.base import NEW_ARM
from banditd.records.state import Stateful

Weights = dict[str, np.ndarray]

_SLOT_OFFSETS = "positions"  # The name under which they are stored.
# With more arm rows than this, a step changes only those that are in its minibatch.
_FEW_ARMS = 256


class Network(Stateful):
    serving = ("average",)
    training = ("weights", "momentum", "square", "steps", "age")

    def __init__(self, member: Member, rng: np.random.Generator) -> None:
        self.member, self._rng = member, rng
        self._depth = len(member.hidden)
        self.weights: Weights = {}
        for layer, (inputs, units) in enumerate(pairwise((0, *member.hidden))):
            self.weights[f"layer{layer}"] = self._random((inputs, units), (2 / max(inputs, 1)) ** 0.5)
            self.weights[f"bias{layer}"] = np.zeros((1, units), np.float32)
        width = 1 + (member.hidden[-1] if member.hidden else 0)
        self.weights["arms"] = np.zeros((1, width), np.float32)  # The row NEW_ARM holds only the base.
        self.weights["described"] = np.zeros((0, width), np.float32)
        self.weights[_SLOT_OFFSETS] = np.zeros((1, 0), np.float32)  # From slot 1: the first has no offset.
        self.average = {name: array.copy() for name, array in self.weights.items()}
        """What decides: a running average of the weights, free of the noise of the last few steps."""
        self.momentum = {name: np.zeros_like(array) for name, array in self.weights.items()}
        self.square = {name: np.zeros_like(array) for name, array in self.weights.items()}
        self.steps = 0
        self.age = 0
        """Steps since the output was last restarted."""

    @property
    def multiplications(self) -> int:
        """In one forward pass for one arm."""
        return sum(array[0].size if name == "arms" else array.size for name, array in self.weights.items())

    def _random(self, shape: tuple[int, ...], size: float) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) * np.float32(size)

    def _grow(self, name: str, size: int, axis: int, noise: float = 0.0) -> None:
        if self.weights[name].shape[axis] < size:
            known = self.weights[name].shape[axis]
            for part in (self.weights, self.average, self.momentum, self.square):
                part[name] = grown(part[name], size, axis)
            if noise:
                fresh = self.weights[name][known:]
                fresh[:] = self.average[name][known:] = self._random(fresh.shape, noise)

    def fit_inputs(self, inputs: int, arm_inputs: int, last_slot: int) -> None:
        self._grow(_SLOT_OFFSETS, last_slot, 1)
        self._grow("described", arm_inputs, 0)
        if self._depth:
            self._grow("layer0", inputs, 0, noise=self.member.first_size)
        else:
            self._grow("arms", 1 + inputs, 1)
            self._grow("described", 1 + inputs, 1)

    def reset_arm(self, arm_row: int) -> None:
        self._grow("arms", arm_row + 1, 0)
        for part in (self.weights, self.average, self.momentum, self.square):
            part["arms"][arm_row] = 0

    def restart_output(self, log_odds: float) -> None:
        """Forget which arm suits which context, and keep the picture of the contexts and of the page."""
        self.age = 0
        for part in (self.weights, self.average):
            part["arms"][:] = part["described"][:] = 0
            part["arms"][NEW_ARM, 0] = log_odds

    def _layers(self, weights: Weights, inputs: np.ndarray) -> list[np.ndarray]:
        layers = [inputs]
        for layer in range(self._depth):
            layers.append(layers[-1].dot(weights[f"layer{layer}"]))
            kernels.activate(layers[-1], weights[f"bias{layer}"])
        return layers

    def _log_odds(
        self,
        weights: Weights,
        top: np.ndarray,
        arms: np.ndarray,
        features: np.ndarray | None,
        slots: np.ndarray | None,
    ) -> np.ndarray:
        log_odds = kernels.by_arm(top, arms, weights["arms"])
        if features is not None:
            worth = top @ weights["described"][:, 1:].T + weights["described"][:, 0]  # [n, arm inputs]
            log_odds += (features @ worth[:, :, None])[:, :, 0]
        if slots is not None:
            log_odds += np.append(np.float32(0), weights[_SLOT_OFFSETS])[slots, None]
        return log_odds

    def predict(
        self, inputs: np.ndarray, arms: np.ndarray, features: np.ndarray | None, slots: np.ndarray | None = None
    ) -> np.ndarray:
        """Inputs [n, d], arms [n, k], their features [n, k, e] and slots [n] to rewards [n, k] within 0 and 1."""
        top = self._layers(self.average, inputs)[-1]
        return np.asarray(expit(self._log_odds(self.average, top, arms, features, slots), dtype=np.float64))

    def gradients(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        features: np.ndarray | None,
        target: np.ndarray,
        slots: np.ndarray | None,
        shares: np.ndarray,
    ) -> Weights:
        """Of the log losses weighted by `shares`, for one arm a row: k is 1."""
        weights = self.weights
        layers = self._layers(weights, inputs)
        top = layers[-1]
        predicted = expit(self._log_odds(weights, top, arms, features, slots))
        error = (predicted - target[:, None]) * shares[:, None]
        by_arm, back = kernels.by_arm_backward(top, arms, weights["arms"], error)
        gradients = {"arms": by_arm}
        if slots is not None:
            by_slot = np.bincount(slots, error[:, 0], 1 + weights[_SLOT_OFFSETS].size)
            gradients[_SLOT_OFFSETS] = by_slot[None, 1:].astype(np.float32)
        if features is not None:
            weighted = features[:, 0] * error
            gradients["described"] = np.column_stack([weighted.sum(axis=0), weighted.T @ top])
            if self._depth:
                back += weighted @ weights["described"][:, 1:]
        for layer in reversed(range(self._depth)):
            gradients[f"bias{layer}"] = kernels.activate_backward(back, layers[layer + 1])
            gradients[f"layer{layer}"] = layers[layer].T @ back
            if layer:
                back = back @ weights[f"layer{layer}"].T
        return gradients

    @contextmanager
    def narrowed_to(self, arms: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Within it, the weights have only these arms' rows. Yields their new rows, and the `arm_pace` for `step`."""
        parts = self.weights, self.average, self.momentum, self.square
        tables = [part["arms"] for part in parts]
        if len(tables[0]) <= _FEW_ARMS:
            yield arms, 1.0
            return
        rows, renumbered = np.unique(np.append(NEW_ARM, arms), return_inverse=True)
        for part, table in zip(parts, tables, strict=True):
            part["arms"] = table[rows]
        try:
            yield renumbered[1:, None].astype(np.int32), len(tables[0]) / len(rows)
        finally:
            for part, table in zip(parts, tables, strict=True):
                table[rows], part["arms"] = part["arms"], table

    def step(self, gradients: Weights, evidence: int, arm_pace: float = 1.0) -> None:
        """AdamW, then the average. `evidence` is the number of outcomes that the prior is weighed against.

        An arm is in one step of about `arm_pace`, so its prior and its average make up for the others.
        """
        member = self.member
        self.steps, self.age = self.steps + 1, self.age + 1
        rate = member.rate / (1 + self.age * member.settling) ** 0.5
        unbiased_rate = rate * (1 - kernels.SQUARE_MEMORY**self.steps) ** 0.5 / (1 - kernels.MOMENTUM**self.steps)
        share = 1 / (1 + min(member.averaged_share * self.age, member.longest_average))
        own, own_gradient = self.weights["arms"][1:], gradients["arms"][1:]
        own_gradient += np.float32(arm_pace * member.prior / evidence) * own
        if "described" in gradients:
            own_gradient[:, 1:] += np.float32(arm_pace * member.described_arm_prior / evidence) * own[:, 1:]
        for name, gradient in gradients.items():
            parts = self.weights[name], self.average[name], self.momentum[name], self.square[name]
            # A shrunken offset would leave the rest of a slot's effect on the arms shown there.
            decay, pull = (
                (0.0, 0.0) if name in ("arms", _SLOT_OFFSETS) else (rate * member.decay, member.prior / evidence)
            )
            kernels.adam(
                gradient, *parts, unbiased_rate, decay, pull, min(share * arm_pace, 1.0) if name == "arms" else share
            )
