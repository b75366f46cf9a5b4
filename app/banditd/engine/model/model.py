"""A bandit's encoders, arms and policy: all that deciding reads and learning changes."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from banditd.engine.deciding.draw import draw
from banditd.engine.deciding.offer import Choice, Offer, Outcome, make_offer
from banditd.engine.model.arm_table import ArmTable
from banditd.features.encoder import Encoder
from banditd.features.flatten import Features, flatten
from banditd.features.rows import ragged
from banditd.policies.base import Encoders, Offers, Outcomes
from banditd.policies.registry import parameters_of, policy_type
from banditd.records.config import BanditConfig
from banditd.records.fields import DescribedArm
from banditd.records.state import Stateful, is_finite

_ARMS_A_BATCH = 8192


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

    def decide(
        self, contexts: Sequence[Features], offers: Sequence[Offer], floor: float, rng: np.random.Generator
    ) -> list[Choice]:
        # A policy scores requests with equally many arms together, in batches of bounded memory.
        batches: dict[tuple[int, int], list[int]] = {}
        for row, offer in enumerate(offers):
            batches.setdefault((len(offer.ids), row * len(offer.ids) // _ARMS_A_BATCH), []).append(row)
        if len(batches) == 1:
            return self._decide_among_equally_many(contexts, offers, floor, rng)
        choices: dict[int, Choice] = {}
        for rows in batches.values():
            alike = [contexts[row] for row in rows], [offers[row] for row in rows]
            choices.update(zip(rows, self._decide_among_equally_many(*alike, floor, rng), strict=True))
        return [choices[row] for row in range(len(offers))]

    def _decide_among_equally_many(
        self, contexts: Sequence[Features], offers: Sequence[Offer], floor: float, rng: np.random.Generator
    ) -> list[Choice]:
        arm_features = None
        if self.policy.reads_arm_features and any(offer.descriptions for offer in offers):
            arm_features = self.arm_encoder.encode(list(chain.from_iterable(offer.features for offer in offers)))
        slots = np.array(self._slots_of([offer.ids for offer in offers]), np.int32)
        batch = Offers(self.context_encoder.encode(contexts), slots, arm_features)
        assessment = self.policy.assess(batch, rng)
        probabilities, chosen, by_floor = draw(assessment.probabilities, floor, rng)
        traces = self.policy.trace(batch, assessment, chosen, rng)
        for row in np.flatnonzero(by_floor):
            traces[row] = []
        scores = assessment.scores
        if not self.policy.scores_raw_rewards:
            scores = self._lowest + scores * (self._highest - self._lowest)
        return list(map(Choice, chosen.tolist(), probabilities.tolist(), scores.tolist(), traces))

    def learn(self, outcomes: Sequence[Outcome], elapsed: float | None = None) -> None:
        """`elapsed` is the log's time since the last call, in seconds, which bounds a policy's effort."""
        # With more outcomes than slots, a late arm of the batch could evict an early one.
        for start in range(0, len(outcomes), self.arms.capacity):
            self._learn(outcomes[start : start + self.arms.capacity], elapsed)
            elapsed = elapsed and 0.0
        self.version += 1

    def _learn(self, outcomes: Sequence[Outcome], elapsed: float | None) -> None:
        contexts, offered, chosen, arm_features, propensities, traces, rewards, places = zip(*outcomes, strict=True)
        played = tuple(ids[arm] for ids, arm in zip(offered, chosen, strict=True))
        for arm in dict.fromkeys(played):
            if (slot := self.arms.touch(arm)) is not None:
                self.policy.reset_arm(slot)
        clipped = np.clip(np.array(rewards, np.float64), self._lowest, self._highest)
        self.policy.learn(
            Outcomes(
                context=self.context_encoder.learn(contexts),
                arm=np.array(self.arms.find(played), np.int32),
                arm_features=self.arm_encoder.learn(arm_features) if self.policy.reads_arm_features else None,
                offered=ragged(self._slots_of(offered), np.int32),
                propensity=np.array(propensities, np.float64),
                reward=clipped,
                scaled_reward=(clipped - self._lowest) / (self._highest - self._lowest),
                trace=ragged(traces, np.float64),
                elapsed=elapsed,
                position=np.array(places, np.int64) if any(places) else None,
            )
        )

    def _slots_of(self, offered: Sequence[tuple[str, ...]]) -> list[list[int]]:
        slots = {ids: self.arms.find(ids) for ids in set(offered)}
        return [slots[ids] for ids in offered]


def rehearse(model: Model) -> list[Outcome]:
    """Decide on made-up requests, which loads the model's kernels. Raises if its probabilities are unsound."""
    context, rng = flatten({"number": 1, "category": "a"}), np.random.default_rng(0)
    offers = make_offer(["a", "b"]), make_offer([DescribedArm(id="a", features={"number": 1}), "b"])
    choices = [model.decide([context], [offer], 0.0, rng)[0] for offer in offers]
    return [
        Outcome(context, offer.ids, choice.arm, offer.features[0], 0.5, choice.trace, reward)
        for offer, choice, reward in zip(offers, choices, model.reward_range, strict=True)
    ]


def is_sound(model: Model) -> bool:
    """Whether it is fit to serve: its weights are finite, and so is what they compute."""
    if not is_finite(model.state(full=False)):
        return False
    try:
        rehearse(model)
    except ArithmeticError:
        return False
    return True


def warm_up(config: BanditConfig, *, learning: bool) -> None:
    """Run a throwaway model, so that its kernels are compiled before a real request waits for them."""
    model = Model(config, seed=0)
    for _ in range(3):
        outcomes = rehearse(model)
        if learning:
            model.learn(outcomes)
