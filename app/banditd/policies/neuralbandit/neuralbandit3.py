import numpy as np
from scipy.special import expit

from banditd.features.jit import kernel
from banditd.policies.base import NEW_ARM, Encoders, Offers, Outcomes, Policy, Prediction
from banditd.policies.choice import mixed_with_uniform
from banditd.policies.neuralbandit.exp3 import Exp3
from banditd.policies.neuralbandit.sigmoid_networks import CommitteeParameters, SigmoidNetworks


class NeuralBandit3(Policy[CommitteeParameters]):
    """A committee with an EXP3 for each arm: each arm draws the member that scores it, and the best plays.

    Algorithm 3 of Allesiardo, Féraud and Bouneffouf (2014). The propensity is exact over all the
    members ** arms joint draws. The trace is a member and its probability for each offered arm.
    """

    parameters_type = CommitteeParameters
    serving = ("networks", "exp3")

    def __init__(self, parameters: CommitteeParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.networks = SigmoidNetworks(parameters, encoders.context, rng)
        self.exp3 = Exp3(len(parameters.members()), parameters.gamma_model)

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        logits = np.ascontiguousarray(self.networks.logits(offers).transpose(0, 2, 1))  # [n, k, members]
        mix = self.exp3.probabilities()[offers.arms]  # The probability with which each arm draws each member.
        best_first = np.argsort(-logits.reshape(len(logits), -1), axis=1)
        return Prediction((mix * expit(logits)).sum(axis=2), details=(best_first, mix, _win_chances(best_first, mix)))

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        greedy = prediction.details[-1].sum(axis=2)
        # New arms share one network, so their scores tie. The sort broke those ties; averaging shares them.
        new = offers.arms == NEW_ARM
        if new.any():
            mean = (greedy * new).sum(axis=1, keepdims=True) / np.maximum(new.sum(axis=1, keepdims=True), 1)
            greedy = np.where(new, mean, greedy)
        return mixed_with_uniform(greedy, self.parameters.gamma)

    def trace(
        self, offers: Offers, prediction: Prediction, chosen: np.ndarray, rng: np.random.Generator
    ) -> list[list[float]]:
        best_first, mix, wins = prediction.details
        rows, (count, arms) = np.arange(len(chosen)), offers.arms.shape
        propensity = self.explore(offers, prediction, rng)[rows, chosen]
        explored = rng.random(count) * propensity < self.parameters.gamma / arms
        drawn = _members_given_winner(best_first, mix, wins, chosen, explored, rng.random((count, arms)))
        traces: list[list[float]] = drawn.reshape(count, -1).tolist()
        # A new arm's share came from the averaging above, so no one draw of members accounts for it.
        for row in np.flatnonzero(offers.arms[rows, chosen] == NEW_ARM):
            traces[row] = []
        return traces

    def reset_arm(self, arm_row: int) -> None:
        self.networks.reset_arm(arm_row)
        self.exp3.reset(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        self.networks.learn(outcomes)
        member, chance = outcomes.trace.values.reshape(-1, 2).T
        offer_sizes = np.diff(outcomes.offered.starts)
        traced = np.repeat(np.diff(outcomes.trace.starts) > 0, offer_sizes)
        arms = outcomes.offered.values[traced]
        rewards = np.repeat(outcomes.scaled_reward, offer_sizes)[traced]
        self.exp3.update(arms, member.astype(int), chance, rewards * (arms != NEW_ARM))

    def committee(self) -> dict[str, float]:
        mix = self.exp3.probabilities()
        mean_over_arms = (mix[1:] if len(mix) > 1 else mix).mean(axis=0)
        return dict(zip(self.networks.names, mean_over_arms.tolist(), strict=True))


@kernel
def _win_chances(best_first: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """[n, k, members]: the chance that the arm draws that member and no other arm draws a higher score."""
    count, arms, members = mix.shape
    wins = np.zeros_like(mix)
    for row in range(count):
        lower = np.ones(arms)  # Each arm's chance of drawing a score not yet passed.
        passed = np.zeros(arms, np.int64)
        all_lower = 1.0
        for flat in best_first[row]:
            arm, member = flat // members, flat % members
            others_lower = all_lower / lower[arm]
            wins[row, arm, member] = mix[row, arm, member] * others_lower
            lower[arm] -= mix[row, arm, member]
            passed[arm] += 1
            if passed[arm] == members or lower[arm] <= 0:
                break
            all_lower = others_lower * lower[arm]
    return wins


@kernel
def _members_given_winner(
    best_first: np.ndarray,
    mix: np.ndarray,
    wins: np.ndarray,
    chosen: np.ndarray,
    explored: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """[n, k, 2]: each arm's member and its probability, drawn given that `chosen` was played."""
    count, arms, members = mix.shape
    drawn = np.empty((count, arms, 2))
    for row in range(count):
        allowed = mix[row].copy()
        winner = chosen[row]
        if not explored[row]:
            best = _pick(wins[row, winner], noise[row, winner])
            for flat in best_first[row]:
                if flat == winner * members + best:
                    break
                allowed[flat // members, flat % members] = 0
            allowed[winner] = 0
            allowed[winner, best] = 1
        for arm in range(arms):
            member = _pick(allowed[arm], noise[row, arm])
            drawn[row, arm, 0], drawn[row, arm, 1] = member, mix[row, arm, member]
    return drawn


@kernel
def _pick(weights: np.ndarray, noise: float) -> int:
    left, picked = noise * weights.sum(), 0
    for at in range(len(weights)):
        if weights[at] > 0:
            picked = at
            left -= weights[at]
            if left < 0:
                break
    return picked
