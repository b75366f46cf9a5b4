"""Personalizer's calls, carried out by the service."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from banditd.api.metrics import Metrics
from banditd.api.personalizer import bodies, configuration, ranking
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, WindowClosed
from banditd.records.requests import ActivateRequest, DecideReply, DecideRequest, FeedbackRequest, RewardRequest
from banditd.service.admin.bandits import Bandits, config_of
from banditd.service.serving.decider import Decider
from banditd.service.serving.feedback import FeedbackLogger
from banditd.service.serving.served import ServedBandits
from banditd.service.settings import Settings


class Call(NamedTuple):
    bandit: str
    event_id: str
    body: bytes


class Calls:
    def __init__(
        self,
        decider: Decider,
        feedback_logger: FeedbackLogger,
        bandits: Bandits,
        served: ServedBandits,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._decider, self._feedback_logger, self._bandits, self._served = decider, feedback_logger, bandits, served
        self.metrics, self.settings = metrics, settings

    async def rank(self, call: Call) -> dict[str, Any]:
        rank = bodies.Rank.from_json(call.body)
        return ranking.single_answer(rank, await self._decide(ranking.single_request(call.bandit, rank)))

    async def rank_slots(self, call: Call) -> dict[str, Any]:
        rank = bodies.MultiSlotRank.from_json(call.body)
        return ranking.multi_slot_answer(rank, await self._decide(ranking.multi_slot_request(call.bandit, rank)))

    async def reward(self, call: Call) -> None:
        value = bodies.Reward.from_json(call.body).value
        await self._feedback(call, [RewardRequest(bandit=call.bandit, decision_id=call.event_id, reward=value)])

    async def reward_slots(self, call: Call) -> None:
        rewards = [
            RewardRequest(bandit=call.bandit, decision_id=call.event_id, reward=each.value, slot=each.slot_id)
            for each in bodies.MultiSlotReward.from_json(call.body).reward
        ]
        await self._feedback(call, rewards)

    async def activate(self, call: Call) -> None:
        await self._feedback(call, [ActivateRequest(bandit=call.bandit, decision_id=call.event_id)])

    async def show_configuration(self, call: Call) -> dict[str, Any]:
        return configuration.shown(await self._config(call.bandit), self.settings.retention_seconds)

    async def configure(self, call: Call) -> dict[str, Any]:
        patch = configuration.Changes.from_json(call.body).patch_for(await self._config(call.bandit))
        await asyncio.to_thread(self._bandits.patch, call.bandit, patch, reset=False)
        await asyncio.to_thread(self._served.refresh, [call.bandit])
        return await self.show_configuration(call)

    async def create_bandit(self) -> None:
        await asyncio.to_thread(self._bandits.create_missing, {configuration.BANDIT: configuration.STARTING_CONFIG})
        await asyncio.to_thread(self._served.refresh, [configuration.BANDIT])

    async def _config(self, bandit: str) -> BanditConfig:
        return config_of(await asyncio.to_thread(self._bandits.state, bandit))

    async def _decide(self, request: DecideRequest) -> DecideReply:
        (decision,) = await self._decider.decide([request])
        if isinstance(decision, BanditdError):
            raise decision
        self.metrics.decided(request.bandit, decision)
        return decision

    async def _feedback(self, call: Call, feedbacks: Sequence[FeedbackRequest]) -> None:
        refusals = []
        for feedback, result in zip(feedbacks, await self._feedback_logger.feedback(feedbacks), strict=True):
            if isinstance(result, WindowClosed):  # Personalizer's callers expect a late report to be dropped quietly.
                self.metrics.refused(result.code)
            elif isinstance(result, BanditdError):
                refusals.append(result)
            elif isinstance(feedback, RewardRequest):
                self.metrics.rewarded(call.bandit, result["status"], feedback.reward)
        if refusals:
            raise refusals[0]
