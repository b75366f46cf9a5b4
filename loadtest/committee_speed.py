"""Rounds a second of neuralbandit2 on covertype-binary: the fused kernels against packed torch tensors.

Both sides run the same replay, with the same encoder, EXP3, draw, batches and initial weights, on one
thread. Only the networks' arithmetic differs. Both score a batch at once, and both take one gradient step
for each outcome, as the algorithm requires.
"""

import argparse
from statistics import median

import numpy as np
import torch

from banditd.features.rows import Rows, grown
from banditd.offline.player import LocalPlayer
from banditd.offline.replay import run
from banditd.offline.streams.registry import load_stream
from banditd.policies.base import Offers, Outcomes
from banditd.policies.sigmoid_networks import SigmoidNetworks
from banditd.records.config import BanditConfig


class TorchNetworks(SigmoidNetworks):
    """All members in one matrix for each arm, with gradients written out: no modules and no autograd."""

    def __init__(self, original: SigmoidNetworks) -> None:
        vars(self).update(vars(original))
        sizes = np.diff(self._bounds)
        self._membership = torch.tensor(np.eye(len(sizes), dtype=np.float32).repeat(sizes, axis=0))
        self._rate_of_unit = self._membership * torch.tensor(self._rates, dtype=torch.float32)

    def _dense(self, context: Rows) -> torch.Tensor:  # [n, inputs]
        starts, columns, values = self.view(context)
        dense = np.zeros((context.size, self.view.width), np.float32)
        np.add.at(dense, (np.repeat(np.arange(context.size), np.diff(starts)), columns), values)
        return torch.from_numpy(dense)

    @torch.inference_mode()
    def logits(self, offers: Offers) -> np.ndarray:
        hidden, output = torch.from_numpy(self.hidden), torch.from_numpy(self.output)
        units = (self._dense(offers.context) @ hidden).sigmoid_()  # [slots, n, units]
        by_slot = (units.mul_(output[:, None]) @ self._membership).numpy()  # [slots, n, members]
        offered: np.ndarray = by_slot[offers.arms, np.arange(len(offers.arms))[:, None]]
        return offered.transpose(0, 2, 1).astype(float)

    @torch.inference_mode()
    def learn(self, outcomes: Outcomes) -> None:
        self.hidden = grown(self.hidden, self.view.width, axis=1, fill=self._initial)
        hidden, output = torch.from_numpy(self.hidden).unbind(), torch.from_numpy(self.output).unbind()
        for inputs, arm, reward, weight in zip(
            self._dense(outcomes.context),
            outcomes.arm.tolist(),
            outcomes.scaled_reward.tolist(),
            np.minimum(1 / outcomes.propensity, self._cap).tolist(),
            strict=True,
        ):
            units = (inputs @ hidden[arm]).sigmoid_()
            weighted = units * output[arm]
            predicted = (weighted @ self._membership).sigmoid_()
            slope = torch.addcmul(predicted, predicted, predicted, value=-1)
            steps = self._rate_of_unit @ slope.mul_(reward - predicted)
            hidden[arm].addr_(inputs, torch.addcmul(weighted, weighted, units, value=-1).mul_(steps), alpha=weight)
            output[arm].addcmul_(steps, units, value=weight)


def torch_player(config: BanditConfig, seed: int) -> LocalPlayer:
    player = LocalPlayer(config, seed)
    committee = vars(player.model.policy)
    committee["networks"] = TorchNetworks(committee["networks"])
    return player


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=200_000, help="rounds in each run")
    parser.add_argument("--runs", type=positive, default=3, help="runs of each side, taken in turns")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    stream = load_stream("covertype-binary")
    config = BanditConfig.from_fields({"policy": {"name": "neuralbandit2"}})
    players = {"fused kernels": LocalPlayer, "packed torch": torch_player}
    rates: dict[str, list[float]] = {name: [] for name in players}
    for seed in range(arguments.runs):
        for name, make_player in players.items():
            score = run(stream, config, rounds=arguments.rounds, seed=seed, make_player=make_player)
            rates[name].append(score.rounds / score.seconds)
            print(f"seed {seed}  {name:<14}{rates[name][-1]:>9,.0f} rounds/s  accuracy {score.mean_reward:.1%}")
    fused, packed = map(median, rates.values())
    print(f"medians: fused {fused:,.0f} rounds/s, torch {packed:,.0f} rounds/s, ratio {fused / packed:.1f}")


if __name__ == "__main__":
    main()
