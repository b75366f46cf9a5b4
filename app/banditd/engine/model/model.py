"""A bandit's encoders, arms and policy: all that deciding reads and learning changes."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from banditd.engine.deciding.offer import Offer
from banditd.engine.model.arm_table import ArmTable
from banditd.features.encoder import Encoder
from banditd.features.flatten import Features
from banditd.features.rows import ragged
from banditd.policies.base import Encoders, Offers, Outcomes
from banditd.policies.registry import parameters_of, policy_type
from banditd.records.config import BanditConfig
from banditd.records.state import Stateful


class Outcome(NamedTuple):
    context: Features
    offered: tuple[str, ...]
    arm: int
    arm_features: Features
    propensity: float
    trace: list[float]
    reward: float
    slot: int = 0


class Model(Stateful):
    serving = ("version", "context_encoder", "arm_encoder", "arms", "policy")
    training = ("rng",)

    def __init__(self, config: BanditConfig, seed: int) -> None:
        parameters = parameters_of(config.policy)
        self.version = 0
        """How many batches it has learned."""
        self.rng = np.random.default_rng(seed)
        self.context_encoder, self.arm_encoder = Encoder(), Encoder()
        self.arms = ArmTable(parameters.tracked_arms)
        encoders = Encoders(self.context_encoder, self.arm_encoder)
        self.policy = policy_type(config.policy.name)(parameters, encoders, self.rng)
        self.reward_range = self._lowest, self._highest = config.reward_range

    def encode(self, contexts: Sequence[Features], offers: Sequence[Offer]) -> Offers:
        """The offers must have equally many arms."""
        described: list[Features] = []
        if self.policy.reads_arm_features and any(offer.descriptions for offer in offers):
            described = list(chain.from_iterable(offer.features for offer in offers))
        arm_features = self.arm_encoder.encode(described) if described else None
        arm_rows = np.array(self._arm_rows_of([offer.ids for offer in offers]), np.int32)
        return Offers(self.context_encoder.encode(contexts), arm_rows, arm_features, contexts, described)

    def as_rewards(self, predicted: np.ndarray) -> np.ndarray:
        raw = self.policy.scores_raw_rewards
        return predicted if raw else self._lowest + predicted * (self._highest - self._lowest)

    def learn(self, outcomes: Sequence[Outcome], elapsed: float | None = None) -> None:
        """`elapsed` is the log's time since the last call, in seconds, which bounds a policy's effort."""
        # With more outcomes than arm rows, a late arm of the batch could evict an early one.
        for start in range(0, len(outcomes), self.arms.capacity):
            self._learn(outcomes[start : start + self.arms.capacity], elapsed)
            elapsed = elapsed and 0.0
        self.version += 1

    def _learn(self, outcomes: Sequence[Outcome], elapsed: float | None) -> None:
        contexts, offered, chosen, arm_features, propensities, traces, rewards, slots = zip(*outcomes, strict=True)
        played = tuple(ids[arm] for ids, arm in zip(offered, chosen, strict=True))
        for arm in dict.fromkeys(played):
            if (arm_row := self.arms.touch(arm)) is not None:
                self.policy.reset_arm(arm_row)
        clipped = np.clip(np.array(rewards, np.float64), self._lowest, self._highest)
        self.policy.learn(
            Outcomes(
                context=self.context_encoder.learn(contexts),
                arm=np.array(self.arms.find(played), np.int32),
                arm_features=self.arm_encoder.learn(arm_features) if self.policy.reads_arm_features else None,
                offered=ragged(self._arm_rows_of(offered), np.int32),
                propensity=np.array(propensities, np.float64),
                reward=clipped,
                scaled_reward=(clipped - self._lowest) / (self._highest - self._lowest),
                trace=ragged(traces, np.float64),
                elapsed=elapsed,
                slot=np.array(slots, np.int64) if any(slots) else None,
                raw_contexts=contexts,
                raw_arm_features=arm_features,
            )
        )

    def _arm_rows_of(self, offered: Sequence[tuple[str, ...]]) -> list[list[int]]:
        arm_rows = {ids: self.arms.find(ids) for ids in set(offered)}
        return [arm_rows[ids] for ids in offered]
