"""Answers decisions from memory, scoring and committing all that are in flight together."""

import time
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from banditd.engine.model.model import Model
from banditd.records.errors import BanditdError, Unavailable, only
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.admin.bandits import unknown_bandit
from banditd.service.serving.batcher import Batcher, rows_by
from banditd.service.serving.drafts import Draft, draft_decisions
from banditd.service.serving.follower import Follower
from banditd.service.serving.served import Served
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.store.base import FEATURES_REFRESH_SECONDS, Stale
from banditd.store.protocols import Store

_PACE_SECONDS = 0.0015
_SECONDS_A_WRITE = 0.0001
_REMEMBERED_FEATURES = 200_000

Decided = DecideReply | BanditdError


class _Outdated(NamedTuple):
    """The store refused the draft because its bandit has been reconfigured, so the request is decided again."""

    draft: Draft


class _Group(NamedTuple):
    served: Served
    rows: list[int]
    drafts: list[Draft]


class Decider:
    def __init__(self, store: Store, follower: Follower, settings: Settings) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._patience = settings.store_timeout_ms / 1000
        self._batcher = Batcher(self._decide_together, _PACE_SECONDS)
        self._writer = Writer("decisions")
        self._rng = np.random.default_rng()
        self._seeded: WeakKeyDictionary[Model, np.random.Generator] = WeakKeyDictionary()

    def close(self) -> None:
        self._writer.close()

    async def decide(self, requests: list[DecideRequest]) -> list[Decided]:
        missing = await self._follower.missing([request.bandit for request in requests])
        deadline = time.monotonic() + self._patience
        results = await self._batcher.submit(requests)
        while stale := [row for row, result in enumerate(results) if type(result) is _Outdated]:
            if not await self._follower.look_for({requests[row].bandit for row in stale}, deadline):
                break
            for row, result in zip(stale, await self._batcher.submit([requests[row] for row in stale]), strict=True):
                results[row] = result
        for row, result in enumerate(results):
            if isinstance(result, _Outdated):
                results[row] = result.draft.unlogged()
            elif isinstance(result, BanditdError):
                results[row] = missing.get(requests[row].bandit, result)
        return cast(list[Decided], results)

    async def preview(self, request: DecideRequest) -> DecideReply:
        """What the policy would answer, whatever the rollout. Nothing is logged."""
        missing = await self._follower.missing([request.bandit])
        if (served := self._follower.served.get(request.bandit)) is None:
            raise missing.get(request.bandit) or unknown_bandit(request.bandit)
        policy_alone = served._replace(config=served.config.model_copy(update={"rollout": 1.0}))
        return only(draft_decisions(policy_alone, [request], self._settings, 0, self._rng)).reply

    async def _decide_together(self, requests: list[DecideRequest], since: float) -> list[Decided | _Outdated]:
        results: dict[int, Decided | _Outdated] = {}
        groups = []
        for name, rows in rows_by([request.bandit for request in requests]).items():
            if (served := self._follower.served.get(name)) is None:
                results.update(dict.fromkeys(rows, unknown_bandit(name)))
                continue
            own = [requests[row] for row in rows]
            drafts = draft_decisions(served, own, self._settings, self._follower.now(), self._rng_for(served.model))
            results.update({row: each for row, each in zip(rows, drafts, strict=True) if not isinstance(each, Draft)})
            if sound := [draft for draft in drafts if isinstance(draft, Draft)]:
                groups.append(_Group(served, [row for row in rows if row not in results], sound))
        if groups:
            # Behind a write that stalled, these requests have already used up some of their time.
            start = since if self._writer.is_stalled else time.monotonic()
            deadline = start + self._patience + _SECONDS_A_WRITE * len(requests)
            commits = await self._writer.run(lambda: list(map(self._commit, groups)), deadline)
            for group, commit in zip(groups, commits or [None] * len(groups), strict=True):
                if isinstance(commit, list):
                    results.update(zip(group.rows, map(Draft.confirmed, group.drafts, commit), strict=True))
                else:
                    failed = [_Outdated(draft) if commit else draft.unlogged() for draft in group.drafts]
                    results.update(zip(group.rows, failed, strict=True))
        return [results[row] for row in range(len(requests))]

    def _rng_for(self, model: Model) -> np.random.Generator:
        if self._settings.seed is None:
            return self._rng
        # Each model has its own generator, so that a seeded run does not depend on timing or on other bandits.
        if model not in self._seeded:
            self._seeded[model] = np.random.default_rng([self._settings.seed, model.version])
        return self._seeded[model]

    def _commit(self, group: _Group) -> list[bytes | None] | Stale | None:
        """None if the store is unavailable."""
        served, now = group.served, time.monotonic()
        stored, outdated = served.stored_features, now - FEATURES_REFRESH_SECONDS
        features = {
            digest: body
            for draft in group.drafts
            for _, digest, body in draft.descriptions or ()
            if digest and stored.get(digest, outdated) <= outdated
        }
        writes = [draft.write for draft in group.drafts]
        try:
            receipts = self._store.index.log_decisions(served.name, served.rules, writes, features)
        except Stale as stale:
            return stale
        except Unavailable:
            stored.clear()  # The store may come back without its last writes.
            return None
        if len(stored) > _REMEMBERED_FEATURES:
            stored.clear()
        stored.update(dict.fromkeys(features, now))
        return receipts
