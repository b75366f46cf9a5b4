"""Personalizer's calls, carried out by the service."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from banditd.api.metrics import Metrics
from banditd.api.personalizer import bodies, configuration, ranking
from banditd.records.errors import BanditdError, WindowClosed, only
from banditd.records.requests import ActivateRequest, DecideReply, DecideRequest, FeedbackRequest, RewardRequest
from banditd.service.facade import Service


class Call(NamedTuple):
    bandit: str
    event_id: str
    body: bytes


@dataclass
class Calls:
    service: Service
    metrics: Metrics

    async def rank(self, call: Call) -> dict[str, Any]:
        """Choose an action, as `/decide` does."""
        rank = bodies.Rank.from_json(call.body)
        return ranking.single_answer(await self._decide(ranking.single_request(call.bandit, rank)))

    async def rank_slots(self, call: Call) -> dict[str, Any]:
        """Choose an action for each slot."""
        rank = bodies.MultiSlotRank.from_json(call.body)
        return ranking.multi_slot_answer(rank, await self._decide(ranking.multi_slot_request(call.bandit, rank)))

    async def reward(self, call: Call) -> None:
        """Reward an event."""
        value = bodies.Reward.from_json(call.body).value
        await self._feedback([RewardRequest(bandit=call.bandit, decision_id=call.event_id, reward=value)])

    async def reward_slots(self, call: Call) -> None:
        """Reward some of an event's slots."""
        rewards = [
            RewardRequest(bandit=call.bandit, decision_id=call.event_id, reward=each.value, slot=each.slot_id)
            for each in bodies.MultiSlotReward.from_json(call.body).reward
        ]
        await self._feedback(rewards)

    async def activate(self, call: Call) -> None:
        """Say that a deferred event was shown."""
        await self._feedback([ActivateRequest(bandit=call.bandit, decision_id=call.event_id)])

    async def show_configuration(self, call: Call) -> dict[str, Any]:
        """Show the bandit's settings under Personalizer's names."""
        config = await asyncio.to_thread(self.service.show, call.bandit)
        return configuration.shown(config, self.service.settings.retention_seconds)

    async def configure(self, call: Call) -> dict[str, Any]:
        """Change the bandit's settings by Personalizer's names."""
        changes = configuration.Changes.from_json(call.body)
        patch = changes.patch_for(await asyncio.to_thread(self.service.show, call.bandit))
        await asyncio.to_thread(self.service.patch, call.bandit, patch, reset=False)
        return await self.show_configuration(call)

    async def _decide(self, request: DecideRequest) -> DecideReply:
        return only(await self.service.decide([request]))

    async def _feedback(self, requests: Sequence[FeedbackRequest]) -> None:
        errors = [result for result in await self.service.take_feedback(requests) if isinstance(result, BanditdError)]
        # Personalizer's callers expect late feedback to be dropped quietly.
        for late in (error for error in errors if isinstance(error, WindowClosed)):
            self.metrics.refused(late.code)
        if refusal := next((error for error in errors if not isinstance(error, WindowClosed)), None):
            raise refusal
