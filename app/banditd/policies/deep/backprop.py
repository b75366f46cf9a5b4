"""All that the deep policies ask of torch. Importing it takes seconds, so only learning does."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.optim.adam import adam

from banditd.policies.deep.network import Weights, predict

# torch sizes its pool by the machine's cores, whatever the container's quota.
torch.set_num_threads(1)


def gradients(weights: Weights, inputs: np.ndarray, arm: np.ndarray, target: np.ndarray, share: np.ndarray) -> Weights:
    """Of half the squared errors, each weighted by `share`: [n], or [members, n]."""
    # BLAS may round by where an array lies in memory. Clones are aligned alike in every run.
    leaves = {name: torch.from_numpy(weight).clone().requires_grad_() for name, weight in weights.items()}
    predicted = predict(leaves, torch.from_numpy(inputs).clone(), arm.astype(np.int64)[:, None], torch.relu)
    errors = (predicted.detach().numpy()[..., 0] - target) * share
    found = torch.autograd.grad(predicted, list(leaves.values()), torch.from_numpy(errors[..., None]))
    return {name: gradient.contiguous().numpy() for name, gradient in zip(leaves, found, strict=True)}


def adam_step(weights: Weights, gradient: Weights, first: Weights, second: Weights, done: int, rate: float) -> None:
    """Updates the weights and both moments in place. `done` counts the steps before this one."""

    def views(arrays: Weights) -> list[torch.Tensor]:
        return [torch.from_numpy(arrays[name]) for name in weights]

    steps = list(torch.full((len(weights),), float(done)).unbind())
    with _denormals_flushed():
        adam(
            views(weights),
            views(gradient),
            views(first),
            views(second),
            max_exp_avg_sqs=[],
            state_steps=steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """The moments of a rare input decay into denormal numbers, on which arithmetic is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
