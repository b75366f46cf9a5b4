"""Rounds a second of neuralbandit2 on covertype-binary: the fused kernels against packed torch tensors.

All sides run the same replay, with the same encoder, EXP3, draw and initial weights, on one thread, and take
one gradient step for each outcome, as the algorithm requires. Each kind of arithmetic runs twice: scoring
batches of up to 64 rounds, as `banditd replay` does, and scoring and updating one round at a time. The
second pays the engine's overhead in every round, so the time spent in the networks alone is shown too.
"""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch

from banditd.features.rows import Rows, grown
from banditd.offline.replay.player import LocalPlayer
from banditd.offline.replay.run import run
from banditd.offline.replay.score import Score
from banditd.offline.streams.registry import load_stream
from banditd.policies.base import Offers, Outcomes
from banditd.policies.neuralbandit.sigmoid_networks import SigmoidNetworks
from banditd.records.config import BanditConfig
from loadtest.script import Row, bounded, new_parser, print_table, run_script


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


class Side:
    def __init__(self, *, in_torch: bool, batch: int | None) -> None:
        self.in_torch, self.batch = in_torch, batch
        self.scores: list[Score] = []
        self.network_seconds: list[float] = []

    def make_player(self, config: BanditConfig, seed: int) -> LocalPlayer:
        player = LocalPlayer(config, seed, self.batch)
        committee = vars(player.model.policy)
        if self.in_torch:
            committee["networks"] = TorchNetworks(committee["networks"])
        networks = committee["networks"]
        networks.logits, networks.learn = self._timed(networks.logits), self._timed(networks.learn)
        self.network_seconds.append(0.0)
        return player

    @property
    def rate(self) -> float:
        return median(score.rounds / score.seconds for score in self.scores)

    def row(self, fused: "Side") -> Row:
        rounds = self.scores[0].rounds
        return {
            "Networks": "packed torch tensors" if self.in_torch else "fused kernels",
            "Scoring": "one round at a time" if self.batch else "in batches",
            "Rounds": rounds,
            "Rounds a second": self.rate,
            "µs a round": 1e6 / self.rate,
            "Of which in the networks": 1e6 * median(self.network_seconds) / rounds,
            "Fused in batches is faster by": fused.rate / self.rate,
            "Accuracy": f"{median(score.mean_reward for score in self.scores):.1%}",
        }

    def _timed(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def timed(argument: Any) -> Any:
            began = perf_counter()
            result = method(argument)
            self.network_seconds[-1] += perf_counter() - began
            return result

        return timed


def main() -> None:
    parser, positive = new_parser(__doc__), bounded(int, 1)
    parser.add_argument("--rounds", type=positive, default=200_000, help="rounds in a run that scores in batches")
    parser.add_argument("--single-rounds", type=positive, default=20_000, help="rounds in one that scores singly")
    parser.add_argument("--runs", type=positive, default=3, help="runs of each side, taken in turns")
    options = parser.parse_args()
    torch.set_num_threads(1)
    stream = load_stream("covertype-binary")
    config = BanditConfig.from_fields({"policy": {"name": "neuralbandit2"}})
    sides = [Side(in_torch=in_torch, batch=batch) for batch in (None, 1) for in_torch in (False, True)]
    for seed in range(options.runs):
        for side in sides:
            rounds = options.single_rounds if side.batch else options.rounds
            side.scores.append(run(stream, config, rounds=rounds, seed=seed, make_player=side.make_player))
    print_table(f"neuralbandit2 on covertype-binary, medians of {options.runs}", [side.row(sides[0]) for side in sides])


if __name__ == "__main__":
    run_script(main)
