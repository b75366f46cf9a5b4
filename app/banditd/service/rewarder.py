"""Takes rewards, and acknowledges each only once the store has committed it."""

import time
from typing import NamedTuple

from banditd.engine.offer import check_id_length
from banditd.records.errors import BanditdError, NotFound, Unavailable, WindowClosed, quoted
from banditd.records.events import Reward, encode_event
from banditd.records.requests import RewardReply, RewardRequest
from banditd.service.bandits import unknown_bandit
from banditd.service.batcher import Batcher, Writer, rows_by
from banditd.service.follower import Follower
from banditd.service.ids import parse_id
from banditd.service.settings import Settings
from banditd.store.base import PATIENCE_SECONDS, RewardWrite, Stale, Store, Verdict

Rewarded = RewardReply | BanditdError


class _Claim(NamedTuple):
    bandit: str
    write: RewardWrite


class Rewarder:
    def __init__(self, store: Store, follower: Follower, settings: Settings) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._batcher = Batcher(self._reward_together)
        self._writer = Writer("rewards")

    def close(self) -> None:
        self._writer.close()

    async def reward(self, requests: list[RewardRequest]) -> list[Rewarded]:
        names = [bandit_of(request) for request in requests]
        missing = await self._follower.missing([name for name in names if name is not None])
        claims = [
            missing.get(name or "") or self._claim(name, request) for name, request in zip(names, requests, strict=True)
        ]
        sound = [claim for claim in claims if isinstance(claim, _Claim)]
        verdicts = iter(await self._batcher.submit(sound) if sound else ())
        return [next(verdicts) if isinstance(claim, _Claim) else claim for claim in claims]

    def as_public(self, request: RewardRequest) -> RewardRequest | None:
        """The request as a caller with no key may make it, or None if such a caller may not."""
        parts = parse_id(request.decision_id)
        served = self._follower.served.get(parts.bandit) if parts else None
        if served is None or request.bandit not in (None, served.name) or request.reward != served.config.public_reward:
            return None
        # One fixed id makes it count once, also where rewards are summed.
        return request.model_copy(update={"reward_id": "\0"})

    def _claim(self, name: str | None, request: RewardRequest) -> _Claim | BanditdError:
        try:
            if parse_id(request.decision_id) is None:
                check_id_length(request.decision_id, "The decision id", self._settings)
            check_id_length(request.reward_id or "", "The reward id", self._settings)
        except BanditdError as error:
            return error
        if name is None:
            return NotFound(
                f"Decision {quoted(request.decision_id)} is unknown: it is not an id that /decide gave out. "
                'If it is an id of your own, add "bandit".',
                "unknown_decision",
            )
        if (served := self._follower.served.get(name)) is None:
            return unknown_bandit(name)
        body = encode_event(Reward(request.reward, request.reward_id))
        return _Claim(
            name,
            RewardWrite(request.decision_id, request.reward_id, body, served.config.clips(request.reward)),
        )

    async def _reward_together(self, claims: list[_Claim], since: float) -> list[Rewarded]:
        results = await self._writer.run(lambda: self._log_rewards(claims), time.monotonic() + PATIENCE_SECONDS)
        return results or [Unavailable("The store did not answer in time. Send the reward again.")] * len(claims)

    def _log_rewards(self, claims: list[_Claim]) -> list[Rewarded]:
        results: dict[int, Rewarded] = {}
        for name, rows in rows_by([claim.bandit for claim in claims]).items():
            writes = [claims[row].write for row in rows]
            try:
                results.update(zip(rows, map(self._answer, writes, self._store.log_rewards(name, writes)), strict=True))
            except Stale:
                results.update(dict.fromkeys(rows, unknown_bandit(name)))
            except Unavailable as error:
                results.update(dict.fromkeys(rows, error))
        return [results[row] for row in range(len(claims))]

    def _answer(self, write: RewardWrite, verdict: Verdict) -> Rewarded:
        if verdict == Verdict.ACCEPTED:
            return {"status": "accepted", "clipped": True} if write.clipped else {"status": "accepted"}
        if verdict == Verdict.DUPLICATE:
            return {"status": "duplicate"}
        parts = parse_id(write.decision_id)
        if verdict == Verdict.CLOSED or (parts and parts.deadline < self._follower.now()):
            return WindowClosed(
                "This decision's reward window has closed. Send rewards sooner, or raise feedback.window_seconds."
            )
        return NotFound(
            f"Decision {quoted(write.decision_id)} is unknown to this bandit. It was never logged, its window "
            "closed long ago, or the bandit has been reset since.",
            "unknown_decision",
        )


def bandit_of(request: RewardRequest) -> str | None:
    if request.bandit is not None:
        return request.bandit
    parts = parse_id(request.decision_id)
    return parts.bandit if parts else None
