"""Answers decisions from memory, scoring and committing all that are in flight together.

A heavy call is scored apart from them, a slice at a time, and joins them only to be committed.
"""

import asyncio
import copy
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from banditd.engine.deciding.influences import influences
from banditd.engine.deciding.stages import Result, Steps
from banditd.engine.model.model import Model
from banditd.records.errors import BanditdError, Unavailable, only
from banditd.records.report import Preview
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.admin.bandits import unknown_bandit
from banditd.service.serving.batcher import Batcher, rows_by
from banditd.service.serving.drafts import Draft, draft_decisions, draft_in_steps
from banditd.service.serving.feedback_entries import activation
from banditd.service.serving.follower import Follower
from banditd.service.serving.outages import WriteOutages
from banditd.service.serving.queues import Queues
from banditd.service.serving.served import Served
from banditd.service.serving.slicing import LIGHT_WORK, SLICE_WORK, Slicer, work_to_decide
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.store.base import FEATURES_REFRESH_SECONDS, OVER_BUDGET, Stale
from banditd.store.protocols import Store

_PACE_SECONDS = 0.0015
_SECONDS_A_WRITE = 0.0001
_REMEMBERED_FEATURES = 200_000
_TIMED_OUT = Unavailable("It did not answer within store_timeout_ms.")

_BUDGET_UNKNOWN = Unavailable("A budget has just run out, and the store has not said which. Retry soon.")
Decided = DecideReply | BanditdError


class _Outdated(NamedTuple):
    """The store refused the draft since its bandit was reconfigured or a budget reached, so it is decided again."""

    draft: Draft
    is_over_budget: bool = False


_Commit = list[Decided | _Outdated] | Stale | Unavailable


class _Group(NamedTuple):
    served: Served
    rows: list[int]
    drafts: list[Draft]


class _Drafted(NamedTuple):
    served: Served
    draft: Draft


def _with_bandit(served: Served, draft: Draft | BanditdError) -> _Drafted | BanditdError:
    return _Drafted(served, draft) if isinstance(draft, Draft) else draft


class Decider:
    def __init__(
        self,
        store: Store,
        follower: Follower,
        settings: Settings,
        queues: Queues,
        slicer: Slicer,
        count_fallback: Callable[[str], None],
    ) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._queues, self._slicer, self._count_fallback = queues, slicer, count_fallback
        self._patience = settings.store_timeout_ms / 1000
        self._batcher = Batcher(self._decide_together, _PACE_SECONDS)
        self._writer, self._outages = Writer("decisions"), WriteOutages("decisions")
        self._rng = np.random.default_rng()
        self._seeded: WeakKeyDictionary[Model, np.random.Generator] = WeakKeyDictionary()

    def close(self) -> None:
        self._writer.close()

    async def decide(self, requests: list[DecideRequest]) -> list[Decided]:
        is_light = self._is_light(requests)
        with self._queues.decisions if is_light else self._queues.heavy:
            missing = await self._follower.missing([request.bandit for request in requests])
            results = await (self._batcher.submit([*requests]) if is_light else self._decide_in_slices(requests))
            deadline = time.monotonic() + self._patience
            while stale := [row for row, result in enumerate(results) if type(result) is _Outdated]:
                if not await self._follower.look_for({requests[row].bandit for row in stale}, deadline):
                    break
                again = await self._decide_in_slices([requests[row] for row in stale])
                for row, result in zip(stale, again, strict=True):
                    results[row] = result
                if not all(type(result) is _Outdated for result in again):  # A batch may use up many budgets in turn.
                    deadline = time.monotonic() + self._patience
            # Where budgets run out faster than a decider can follow, the arms that have none can still be shown.
            if over := [row for row in stale if cast(_Outdated, results[row]).is_over_budget]:
                again = await self._decide_in_slices([requests[row] for row in over], withholds_budgets=True)
                for row, result in zip(over, again, strict=True):
                    results[row] = results[row] if isinstance(result, BanditdError) else result
        for row, result in enumerate(results):
            if isinstance(result, _Outdated):
                is_over = result.is_over_budget and result.draft.write.spends
                results[row] = _BUDGET_UNKNOWN if is_over else result.draft.unlogged()
            elif isinstance(result, BanditdError):
                results[row] = missing.get(requests[row].bandit, result)
        return cast(list[Decided], results)

    async def preview(self, request: DecideRequest) -> Preview:
        """What the policy would answer, whatever the rollout. Nothing is logged."""
        with self._queues.heavy:
            missing = await self._follower.missing([request.bandit])
            if (served := self._follower.served.get(request.bandit)) is None:
                raise missing.get(request.bandit) or unknown_bandit(request.bandit)
            config = served.config.model_copy(update={"rollout": 1.0})
            policy_alone = served._replace(config=config, shares=copy.deepcopy(served.shares))
            await self._slicer.pause()
            draft = only(await self._draft_slice(policy_alone, [request], self._rng))
            return Preview(
                model_version=draft.reply["model_version"],
                probabilities=draft.reply["probabilities"],
                scores=draft.reply["scores"],
                influences=await self._in_turns(influences(served.model, draft.planned)),
            )

    def _work_of(self, request: DecideRequest) -> int:
        return work_to_decide(request, self._follower.served.get(request.bandit))

    def _is_light(self, requests: list[DecideRequest]) -> bool:
        return all(total <= LIGHT_WORK for total in accumulate(map(self._work_of, requests)))

    async def _decide_in_slices(
        self, requests: list[DecideRequest], *, withholds_budgets: bool = False
    ) -> list[Decided | _Outdated]:
        rows, commits = [], []
        for name, own in rows_by([request.bandit for request in requests]).items():
            rows += own
            async for part in self._slicer.slices([requests[row] for row in own], self._work_of):
                if (served := self._follower.served.get(name)) is None:
                    commits.append(self._batcher.submit([unknown_bandit(name)] * len(part)))
                    continue
                served = served._replace(withholds_budgets=withholds_budgets)
                drafts = await self._draft_slice(served, part, self._rng_for(served.model))
                # It is not waited for here, or a stalled store would cost the call one timeout for each slice.
                commits.append(self._batcher.submit([_with_bandit(served, draft) for draft in drafts]))
        results = [result for commit in await asyncio.gather(*commits) for result in commit]
        by_row = dict(zip(rows, results, strict=True))
        return [by_row[row] for row in range(len(requests))]

    async def _draft_slice(
        self, served: Served, requests: list[DecideRequest], rng: np.random.Generator
    ) -> list[Draft | BanditdError]:
        if len(requests) > 1 or self._work_of(requests[0]) <= SLICE_WORK:
            return draft_decisions(served, requests, self._settings, self._follower.now(), rng)
        # One request is more than a slice. Its features are flattened on a thread, and each slot is a slice.
        steps = draft_in_steps(served, requests, self._settings, self._follower.now(), rng)
        await asyncio.to_thread(next, steps)
        return await self._in_turns(steps)

    async def _in_turns(self, steps: Steps[Result]) -> Result:
        try:
            while True:
                await self._slicer.pause()
                next(steps)
        except StopIteration as end:
            return cast(Result, end.value)

    async def _decide_together(
        self, items: list[DecideRequest | _Drafted | BanditdError], since: float
    ) -> list[Decided | _Outdated]:
        requests = {row: item for row, item in enumerate(items) if type(item) is DecideRequest}
        for row, drafted in zip(requests, self._draft_together(list(requests.values())), strict=True):
            items[row] = drafted
        return await self._log_together(cast(list[_Drafted | BanditdError], items), since)

    def _draft_together(self, requests: list[DecideRequest]) -> list[_Drafted | BanditdError]:
        results: dict[int, _Drafted | BanditdError] = {}
        for name, rows in rows_by([request.bandit for request in requests]).items():
            if (served := self._follower.served.get(name)) is None:
                results.update(dict.fromkeys(rows, unknown_bandit(name)))
                continue
            own = [requests[row] for row in rows]
            drafts = draft_decisions(served, own, self._settings, self._follower.now(), self._rng_for(served.model))
            results.update({row: _with_bandit(served, draft) for row, draft in zip(rows, drafts, strict=True)})
        return [results[row] for row in range(len(requests))]

    async def _log_together(self, items: list[_Drafted | BanditdError], since: float) -> list[Decided | _Outdated]:
        results: dict[int, Decided | _Outdated] = {}
        # A slice may have been drafted under an earlier configuration than the rest of its bandit's drafts.
        groups: dict[tuple[str, int, int, bool], _Group] = {}
        for row, item in enumerate(items):
            if isinstance(item, BanditdError):
                results[row] = item
                continue
            key = (
                item.served.name,
                item.served.rules.revision,
                item.served.catalogue.version,
                item.served.withholds_budgets,
            )
            group = groups.get(key) or groups.setdefault(key, _Group(item.served, [], []))
            group.rows.append(row)
            group.drafts.append(item.draft)
        if groups:
            # Behind a write that stalled, these requests have already used up some of their time.
            start = since if self._writer.is_stalled else time.monotonic()
            deadline = start + self._patience + _SECONDS_A_WRITE * len(items)
            commits = await self._writer.run(
                lambda: list(map(self._commit, groups.values())), deadline, rows=len(items)
            )
            for group, commit in zip(groups.values(), commits or [_TIMED_OUT] * len(groups), strict=True):
                results.update(zip(group.rows, self._answers(group, commit), strict=True))
        return [results[row] for row in range(len(items))]

    def _answers(self, group: _Group, commit: _Commit) -> list[Decided | _Outdated]:
        if isinstance(commit, Stale):
            for draft in group.drafts:
                draft.slate.discard()
            return [_Outdated(draft) for draft in group.drafts]
        budgets = group.served.catalogue.budgets
        for draft in group.drafts:
            if draft.model_failed:
                self._count_fallback(group.served.name)
        if isinstance(commit, Unavailable):
            self._outages.failed(group.served.name, commit)
            budgets.uncounted.write_failed(self._follower.now())
            return [draft.unlogged() for draft in group.drafts]
        self._outages.succeeded(group.served.name)
        budgets.uncounted.write_succeeded()
        for draft, answer in zip(group.drafts, commit, strict=True):
            if answer is not draft.reply:
                draft.slate.discard()
        return [*commit]

    def _rng_for(self, model: Model) -> np.random.Generator:
        if self._settings.seed is None:
            return self._rng
        # Each model has its own generator, so that a seeded run does not depend on timing or on other bandits.
        if model not in self._seeded:
            self._seeded[model] = np.random.default_rng([self._settings.seed, model.version])
        return self._seeded[model]

    def _commit(self, group: _Group) -> _Commit:
        served, now = group.served, time.monotonic()
        stored, outdated = served.stored_features, now - FEATURES_REFRESH_SECONDS
        features = {
            digest: body
            for draft in group.drafts
            for _, digest, body in draft.planned.offer.descriptions or ()
            if digest and stored.get(digest, outdated) <= outdated
        }
        try:
            answers = self._log_drafts(served, group.drafts, features)
        except Stale as stale:
            return stale
        except Unavailable as error:
            stored.clear()  # The store may come back without its last writes.
            return error
        if len(stored) > _REMEMBERED_FEATURES:
            stored.clear()
        stored.update(dict.fromkeys(features, now))
        return answers

    def _log_drafts(self, served: Served, drafts: list[Draft], features: dict[str, bytes]) -> list[Decided | _Outdated]:
        rules = served.rules
        if budgets := served.catalogue.budgets:
            offered = {arm for draft in drafts for arm in draft.planned.offer.ids}
            rules = rules._replace(limits=budgets.limits(offered, self._follower.now()))

        shown: set[str] = set()

        def answer(draft: Draft, receipt: bytes | None) -> Decided | _Outdated | Draft:
            result = _Outdated(draft, True) if receipt == OVER_BUDGET else draft.confirmed(receipt, served.name)
            if receipt and isinstance(result, dict) and draft.shows_deferred(receipt, self._follower.now()):
                shown.add(result["decision_id"])
            return result

        receipts = self._store.index.log_decisions(served.name, rules, [each.write for each in drafts], features)
        answers = list(map(answer, drafts, receipts))
        # Each round commits at least one draft of each unit, so the rounds end.
        while again := {row: each for row, each in enumerate(answers) if type(each) is Draft}:
            writes = [draft.write for draft in again.values()]
            try:
                receipts = self._store.index.log_decisions(served.name, rules, writes, {})
            except (Stale, Unavailable):  # The others are committed, so the group must not be decided again.
                return [each.unlogged() if isinstance(each, Draft) else each for each in answers]
            for (row, draft), receipt in zip(again.items(), receipts, strict=True):
                answers[row] = answer(draft, receipt)
        if shown:
            with suppress(Stale, Unavailable):  # The answers stand, and the next repeat activates them.
                self._store.index.log_feedback(served.name, list(map(activation, sorted(shown))))
        return cast(list[Decided | _Outdated], answers)
