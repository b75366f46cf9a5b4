"""ReLU networks as named numpy arrays, each with a leading axis of members.

The forward pass uses only what numpy and torch spell alike, so deciding and training run the same code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banditd.features.rows import grown
from banditd.records.state import Stateful

Weights = dict[str, np.ndarray]

FILTERS, FILTER_SIDE, STRIDE = 5, 5, 3
_BY_ARM = ("head", "head_bias", "arm")  # [members, arm rows, ...]
# Zero weights predict the middle of the reward range.
_MIDDLE = 0.5
_BIAS_SCALE = 0.1


class Layout(NamedTuple):
    hidden_layers: int
    hidden_size: int
    arm_as_input: bool = False
    """One output, and the arm one-hot beside the context. Otherwise each arm has an output: its head."""
    image_shape: tuple[int, int] | None = None
    """With it, a convolution comes before the hidden layers."""

    def shapes(self, inputs: int, arm_rows: int) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self.image_shape:
            shapes |= {"filters": (FILTER_SIDE**2, FILTERS), "filters_bias": (1, FILTERS)}
            inputs = FILTERS * math.prod((side - FILTER_SIDE) // STRIDE + 1 for side in self.image_shape)
        for layer in range(self.hidden_layers):
            shapes |= {f"layer{layer}": (inputs, self.hidden_size), f"layer{layer}_bias": (1, self.hidden_size)}
            inputs = self.hidden_size
        if self.arm_as_input:
            return shapes | {"arm": (arm_rows, self.hidden_size), "output": (inputs, 1), "output_bias": (1, 1)}
        return shapes | {"head": (arm_rows, inputs), "head_bias": (arm_rows, 1)}

    def bytes(self, inputs: int, arm_rows: int) -> int:
        return 4 * sum(map(math.prod, self.shapes(inputs, arm_rows).values()))


class Network(Stateful):
    """Weights that grow with the inputs and the arms."""

    serving = ("weights",)

    def __init__(self, layout: Layout, members: int, rng: np.random.Generator) -> None:
        self.layout, self.members, self._rng = layout, members, rng
        self.weights = {name: self._random(name, shape) for name, shape in layout.shapes(0, 1).items()}

    @property
    def arm_rows(self) -> int:
        return int(self.weights["arm" if self.layout.arm_as_input else "head"].shape[1])

    def widen(self, inputs: int, *, untrained: bool) -> None:
        """New inputs get zero weights, which change no prediction, unless there is nothing yet to disturb."""
        for name, shape in self.layout.shapes(inputs, self.arm_rows).items():
            if (old := self.weights[name]).shape[1:] != shape:
                new = self._random(name, shape) if untrained else np.zeros((self.members, *shape), np.float32)
                new[tuple(map(slice, old.shape))] = old
                self.weights[name] = new

    def reset_arm(self, arm_row: int) -> None:
        clear_arm(self.weights, arm_row, 0.0)
        name = "arm" if self.layout.arm_as_input else "head"
        self.weights[name][:, arm_row] = self._random(name, self.weights[name].shape[2:])

    def _random(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith("_bias"):
            scale = _BIAS_SCALE
        elif name == "arm":
            scale = 2 * _BIAS_SCALE
        else:
            fan_in = shape[-1] if name == "head" else shape[0]
            scale = 0.5 / math.sqrt(max(fan_in, 1))
        return scale * self._rng.standard_normal((self.members, *shape), np.float32)


def clear_arm(arrays: Weights, arm_row: int, fill: float) -> None:
    """Set the arm row's part of weights, or of arrays shaped like them, adding the arm row if it is new."""
    for name in _BY_ARM:
        if name in arrays:
            arrays[name] = grown(arrays[name], arm_row + 1, axis=1)
            arrays[name][:, arm_row] = fill


def shaped_like(weights: Weights, arrays: Weights, fill: float) -> Weights:
    """`arrays`, with `fill` wherever the weights have outgrown them."""
    shaped = {}
    for name, weight in weights.items():
        array = arrays[name] if name in arrays else np.full_like(weight, fill)
        for axis, size in enumerate(weight.shape):
            array = grown(array, size, axis, fill)
        shaped[name] = array
    return shaped


def patches(images: np.ndarray, shape: tuple[int, int]) -> np.ndarray:  # [n, places, filter pixels]
    windows = sliding_window_view(images.reshape(-1, *shape), (FILTER_SIDE, FILTER_SIDE), axis=(1, 2))
    return np.array(windows[:, ::STRIDE, ::STRIDE]).reshape(len(images), -1, FILTER_SIDE**2)


def _relu(values: np.ndarray) -> Any:
    return np.maximum(values, 0)


def represent(weights: dict[str, Any], inputs: Any, relu: Callable[[Any], Any] = _relu) -> Any:
    """What the heads read: [members, n, hidden size], or the inputs themselves without a hidden layer."""
    if "filters" in weights:
        filtered = relu(inputs.reshape(-1, FILTER_SIDE**2) @ weights["filters"] + weights["filters_bias"])
        inputs = filtered.reshape(len(filtered), len(inputs), -1)
    for name in ("layer0", "layer1"):
        if name in weights:
            inputs = relu(_through(weights, name, inputs))
    return inputs


def predict(weights: dict[str, Any], inputs: Any, arms: np.ndarray, relu: Callable[[Any], Any] = _relu) -> Any:
    """The scaled reward of each of [n, k] arm rows: [members, n, k]."""
    if "head" in weights:
        by_arm = _times(represent(weights, inputs, relu), weights["head"].mT) + weights["head_bias"].mT
        return by_arm[:, np.arange(len(arms))[:, None], arms] + _MIDDLE
    hidden = relu(_through(weights, "layer0", inputs)[:, :, None] + weights["arm"][:, arms])
    hidden = hidden.reshape(len(hidden), arms.size, -1)
    if "layer1" in weights:
        hidden = relu(_through(weights, "layer1", hidden))
    return _through(weights, "output", hidden).reshape(-1, *arms.shape) + _MIDDLE


def _through(weights: dict[str, Any], layer: str, inputs: Any) -> Any:
    return _times(inputs, weights[layer]) + weights[f"{layer}_bias"]


def _times(inputs: Any, matrix: Any) -> Any:
    """Inputs newer than the matrix count for nothing."""
    known = matrix.shape[1]
    return (inputs if inputs.shape[-1] == known else inputs[..., :known]) @ matrix
