"""A bandit's encoders, arms and policy: all that deciding reads and learning changes."""

from collections import deque
from collections.abc import Sequence
from itertools import chain, groupby

import numpy as np

from banditd.engine.deciding.descriptions import UNDESCRIBED
from banditd.engine.deciding.offer import Offer
from banditd.engine.model.arm_cache import ArmCache
from banditd.engine.model.arm_table import ArmTable
from banditd.engine.model.contests import Contests
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.outcome_memory import OutcomeMemory
from banditd.features.encoder import Encoder
from banditd.features.flatten import Features
from banditd.features.rows import ragged
from banditd.policies.base import Encoders, Offers, Outcomes
from banditd.policies.registry import is_same_policy, parameters_of, policy_type
from banditd.records.config import MODEL_SETTINGS, BanditConfig
from banditd.records.state import State, Stateful

# Stands for each remembered arm that has since lost its row. No real arm has an empty id.
_FORGOTTEN_ARM = ""
_RECENT_REQUESTS = 8


class Model(Stateful):
    serving = ("version", "context_encoder", "arm_encoder", "arms", "policy", "made_under", "contests")
    training = ("rng", "memory")

    def __init__(self, config: BanditConfig, seed: int) -> None:
        parameters = parameters_of(config.policy)
        self.version = 0
        """How many batches it has learned."""
        self.rng = np.random.default_rng(seed)
        self.context_encoder, self.arm_encoder = Encoder(seals=True), Encoder()
        self._arm_cache = ArmCache(self.arm_encoder)
        self.recent: deque[tuple[Features, Offer]] = deque(maxlen=_RECENT_REQUESTS)
        """The latest contexts and offers with arm features, on which its successor can fill its caches."""
        self.arms = ArmTable(parameters.tracked_arms)
        encoders = Encoders(self.context_encoder, self.arm_encoder)
        self.policy = policy_type(config.policy.name)(parameters, encoders, self.rng)
        self.reward_range = self._lowest, self._highest = config.reward_range
        self.memory = OutcomeMemory(parameters.remembered_outcomes)
        self.policy.replay_from(self.memory)
        self.contests = Contests()
        self.objective, self._choice = config.objective, config.policy
        self.made_under = config.model_dump(include=set(MODEL_SETTINGS))

    @classmethod
    def restored(cls, state: State, config: BanditConfig, seed: int) -> "Model":
        """While a bandit retrains, its model has other settings than its configuration."""
        model = cls(config.under(state["made_under"]) if "made_under" in state else config, seed)
        model.restore(state)
        return model

    def fits(self, config: BanditConfig) -> bool:
        is_alike = (self.reward_range, self.objective) == (config.reward_range, config.objective)
        return is_alike and is_same_policy(self._choice, config.policy)

    def encode(self, contexts: Sequence[Features], offers: Sequence[Offer]) -> Offers:
        """The offers must have equally many arms."""
        arm_features, described, signals, priors = None, bytearray(), None, None
        if known := [offer.signals for offer in offers if offer.signals is not None]:
            none = np.zeros_like(known[0])
            signals = np.concatenate([none if offer.signals is None else offer.signals for offer in offers])
            priors = signals[:, 0].reshape(len(offers), -1).copy()
        if self.policy.reads_arm_features and (signals is not None or any(offer.descriptions for offer in offers)):
            each = (offer.descriptions or [UNDESCRIBED] * len(offer.ids) for offer in offers)
            arm_features, described = self._arm_cache.encode(list(chain.from_iterable(each)), signals)
            self.recent.append((contexts[0], offers[0]))
        arm_rows = self.arms.of_offers([offer.ids for offer in offers])
        prices = self._prices(offers) if any(offer.prices is not None for offer in offers) else None
        return Offers(
            self.context_encoder.encode(contexts), arm_rows, arm_features, contexts, described, prices, priors
        )

    def _prices(self, offers: Sequence[Offer]) -> np.ndarray:
        plain = np.tile([[1.0], [0.0]], len(offers[0].ids))
        value, cost = np.stack([plain if offer.prices is None else offer.prices for offer in offers], axis=1)
        if self.policy.scores_raw_rewards:
            return np.array([value, cost])
        return np.array([value * (self._highest - self._lowest), cost - value * self._lowest])

    def as_rewards(self, predicted: np.ndarray) -> np.ndarray:
        raw = self.policy.scores_raw_rewards
        return predicted if raw else self._lowest + predicted * (self._highest - self._lowest)

    def learn(self, outcomes: Sequence[Outcome], elapsed: float | None = None, silence: float = 0.0) -> None:
        """`elapsed` is the log's time since the last call, in seconds, which bounds a policy's effort."""
        for batch in self._batches(outcomes):
            encoded = self._encoded(batch)._replace(elapsed=elapsed, silence=silence)
            self.memory.remember(batch, encoded)
            self.policy.learn(encoded)
            elapsed = elapsed and 0.0
        self.version += 1

    def learn_early(self, outcomes: Sequence[Outcome]) -> None:
        for batch in self._batches(outcomes):
            self.policy.learn_early(self._encoded(batch))
        self.version += 1

    def trust_signals_anew(self) -> None:
        self.policy.trust_signals_anew()
        self.version += 1

    def recall(self, rows: np.ndarray) -> list[Outcome]:
        """Outcomes of the memory, with the features that have an index. Each is still to be given its reward."""
        memory, ids, batch = self.memory, self.arms.ids_by_row(), self.memory.recall(rows)
        played = [ids.get(arm_row, _FORGOTTEN_ARM) for arm_row in batch.arm.tolist()]
        places = {arm: at for at, arm in enumerate(dict.fromkeys(played))}
        offered = tuple(places)
        fields = zip(
            self.context_encoder.decode(batch.context)[0],
            played,
            self.arm_encoder.decode(batch.arm_features)[0],
            memory.propensity.items[rows].clip(1e-30).tolist(),
            batch.tag.tolist(),
            memory.metrics_of(rows),
            memory.key.items[rows].tolist(),
            strict=True,
        )
        return [
            Outcome(context, offered, places[arm], features, propensity, [], 0.0, slot, metrics, key)
            for context, arm, features, propensity, slot, metrics, key in fields
        ]

    def _batches(self, outcomes: Sequence[Outcome]) -> list[Sequence[Outcome]]:
        """Each was learned early whole or not at all, and is too small for one of its arms to evict another."""
        runs = [list(run) for _, run in groupby(outcomes, lambda outcome: outcome.early_reward is None)]
        size = self.arms.capacity
        return [run[start : start + size] for run in runs for start in range(0, len(run), size)]

    def _encoded(self, outcomes: Sequence[Outcome]) -> Outcomes:
        """Takes in their new arms and features."""
        columns = zip(*outcomes, strict=True)
        contexts, offered, chosen, arm_features, propensities, traces, rewards, slots, _, _, early, picked = columns
        played = tuple(ids[arm] for ids, arm in zip(offered, chosen, strict=True))
        reused = []
        for arm in dict.fromkeys(played):
            is_reused = self.arms.is_full
            if (arm_row := self.arms.touch(arm)) is not None:
                reused += [arm_row] * is_reused
                self.policy.reset_arm(arm_row)
        if reused:
            self.memory.forget_arms(reused)
        clipped = np.clip(np.array(rewards, np.float64), self._lowest, self._highest)
        is_described = self.policy.reads_arm_features or any(features.keys for features in arm_features)
        is_again = early[0] is not None
        return Outcomes(
            context=self.context_encoder.learn(contexts, slots, is_again=is_again),
            arm=np.array(self.arms.find(played), np.int32),
            arm_features=self.arm_encoder.learn(arm_features, is_again=is_again) if is_described else None,
            offered=ragged(self.arms.find_each(offered), np.int32),
            propensity=np.array(propensities, np.float64),
            reward=clipped,
            scaled_reward=(clipped - self._lowest) / (self._highest - self._lowest),
            trace=ragged(traces, np.float64),
            slot=np.array(slots, np.int64) if any(slots) else None,
            raw_contexts=contexts,
            raw_arm_features=arm_features,
            early_reward=np.clip(early, self._lowest, self._highest) if is_again else None,
            has_shortlists=any(picked),
        )
