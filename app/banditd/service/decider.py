"""Answers decisions from memory, scoring and committing all that are in flight together."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from banditd.records.errors import BanditdError, Unavailable
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.batcher import Batcher, rows_by, within
from banditd.service.decisions import Draft, draft_decisions
from banditd.service.follower import Follower
from banditd.service.served import Served
from banditd.service.settings import Settings
from banditd.store.base import Stale, Store

_SECONDS_A_WRITE = 0.0001
_STALE_RETRIES = 3

Decided = DecideReply | BanditdError


class Decider:
    def __init__(self, store: Store, follower: Follower, settings: Settings) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._batcher = Batcher(self._decide_together)
        self._writer = ThreadPoolExecutor(1, "decisions")
        self._rng = np.random.default_rng()
        self._is_stalled = False

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)

    async def decide(self, requests: list[DecideRequest]) -> list[Decided]:
        if unknown := {request.bandit for request in requests if not self._follower.served.get(request.bandit)}:
            await self._follower.look_for(unknown)
        results: list[Decided | None] = await self._batcher.submit(requests)
        for attempt in range(_STALE_RETRIES, -1, -1):
            if None not in results:
                break
            stale = [row for row, result in enumerate(results) if result is None]
            await self._follower.look_for({requests[row].bandit for row in stale})
            again = [requests[row] for row in stale]
            for row, result in zip(
                stale, await self._batcher.submit(again) if attempt else self._unlogged(again), strict=True
            ):
                results[row] = result
        return [result for result in results if result is not None]

    def _unlogged(self, requests: list[DecideRequest]) -> list[Decided | None]:
        drafts = [self._draft(request.bandit, [request])[1][0] for request in requests]
        return [draft.unlogged() if isinstance(draft, Draft) else draft for draft in drafts]

    def _draft(self, name: str, requests: list[DecideRequest]) -> tuple[Served | None, Sequence[Draft | BanditdError]]:
        if (served := self._follower.served.get(name)) is None:
            return None, [self._follower.missing(name)] * len(requests)
        return served, draft_decisions(served, requests, self._settings, self._follower.now(), self._rng)

    async def _decide_together(self, requests: list[DecideRequest], since: float) -> list[Decided | None]:
        """None for a request whose bandit has changed in the store: it must be decided again."""
        results: list[Decided | None] = [None] * len(requests)
        groups: list[tuple[Served, list[tuple[int, Draft]]]] = []
        for name, rows in rows_by([request.bandit for request in requests]).items():
            served, drafts = self._draft(name, [requests[row] for row in rows])
            sound = []
            for row, draft in zip(rows, drafts, strict=True):
                if isinstance(draft, Draft):
                    sound.append((row, draft))
                else:
                    results[row] = draft
            if served and sound:
                groups.append((served, sound))
        if not groups:
            return results
        # Behind a write that stalled, these requests have already used up some of their time.
        start = since if self._is_stalled else time.monotonic()
        allowed = self._settings.store_timeout_ms / 1000 + _SECONDS_A_WRITE * len(requests)
        commits = await within(start + allowed - time.monotonic(), self._writer, lambda: self._log_decisions(groups))
        self._is_stalled = commits is None
        for index, (_, sound) in enumerate(groups):
            commit = commits[index] if commits else None
            if isinstance(commit, list):
                for (row, draft), receipt in zip(sound, commit, strict=True):
                    results[row] = draft.confirmed(receipt)
            elif not isinstance(commit, Stale):
                for row, draft in sound:
                    results[row] = draft.unlogged()
        return results

    def _log_decisions(
        self, groups: list[tuple[Served, list[tuple[int, Draft]]]]
    ) -> list[list[bytes | None] | Exception]:
        commits: list[list[bytes | None] | Exception] = []
        for served, sound in groups:
            try:
                commits.append(
                    self._store.log_decisions(served.name, served.rules, [draft.write for _, draft in sound])
                )
            except (Stale, Unavailable) as error:
                commits.append(error)
        return commits
