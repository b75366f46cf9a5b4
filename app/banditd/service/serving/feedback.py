"""Takes rewards, activations, voids and events, and acknowledges each only once the store has committed it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec

from banditd.engine.books import feedback, history, ids
from banditd.engine.books.books import Books, Unread, keys_of_showing
from banditd.engine.deciding.offer import check_id_length
from banditd.engine.history.kinds import kinds_of
from banditd.features.flatten import flatten
from banditd.records.errors import BanditdError, Invalid, NotFound, Unavailable, quoted
from banditd.records.fields import DEFAULT_BANDIT
from banditd.records.requests import ActivateRequest, EventRequest, FeedbackReply, FeedbackRequest, RewardRequest
from banditd.records.transaction import Snapshot
from banditd.service.admin.bandits import Bandits, unknown_bandit
from banditd.service.bookkeeping import BUSY, Records, judged
from banditd.service.serving.batcher import Answer, Batcher, Errands, gathering, grouped
from banditd.service.serving.counters import Counters
from banditd.service.serving.follower import Follower
from banditd.service.serving.outages import MOVE_POLL_SECONDS, WriteOutages
from banditd.service.serving.queues import Queue, Queues
from banditd.service.serving.slicing import SLICE_WORK, Slicer, work_to_read
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.store.base import PATIENCE_SECONDS, Moving
from banditd.store.protocols import Store

_PACE_SECONDS = 0.008
# A call with more than this counts as heavy.
_LIGHT_ITEMS = 32
# So that no one transaction keeps a store busy for long.
_ITEMS_A_COMMIT = 256
_TIMED_OUT = Unavailable("The store did not answer in time. Send this again.")

FeedbackResult = FeedbackReply | BanditdError
Report = FeedbackRequest | EventRequest
R = TypeVar("R", bound=FeedbackRequest)


@dataclass(slots=True)
class _Claim:
    bandit: str
    request: Report
    unit: str
    """The digest, for an event or a reward by unit."""
    answer: Answer | None
    queue: Queue | None = None
    """In which it holds a place of its own."""
    kinds: tuple[int, ...] = ()
    """Of an event's context."""

    def finish(self, result: Any) -> None:
        answer, self.answer = self.answer, None
        if answer:
            if self.queue:
                self.queue.leave()
            answer(result)

    @property
    def keys(self) -> tuple[str, ...]:
        if self.unit or isinstance(self.request, EventRequest):
            return (ids.unit_key(self.unit),)
        return keys_of_showing(ids.showing_key(self.request.decision_id, self.bandit))

    def judge(self, books: Books) -> FeedbackReply:
        request = self.request
        if isinstance(request, EventRequest):
            return history.take_event(books, self.unit, request, self.kinds)
        if isinstance(request, RewardRequest):
            earned = feedback.Earned(request.values, request.reward_id, request.slot, request.arm, request.after)
            if self.unit:
                return feedback.reward_unit(books, self.unit, earned)
            return feedback.reward(books, *feedback.open_showing(books, request.decision_id, is_reward=True), earned)
        key, showing = feedback.open_showing(books, request.decision_id)
        if isinstance(request, ActivateRequest):
            return feedback.activate(books, key, showing, request.slots)
        return feedback.void(books, key, showing)


class FeedbackLogger:
    def __init__(
        self, store: Store, follower: Follower, settings: Settings, queues: Queues, slicer: Slicer, counters: Counters
    ) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._bandits, self._counters, self._errands = Bandits(store, settings), counters, Errands()
        self._slicer = slicer
        self._batcher = Batcher(self._log_together, _PACE_SECONDS)
        self._queues, self._writer, self._outages = queues, Writer("feedback"), WriteOutages("feedback")

    def close(self) -> None:
        self._writer.close()

    def begin(self, request: Report, answer: Answer) -> None:
        """Like `log` for one request, but with no task unless its bandit is not loaded."""
        if not self._follower.served.get((name := bandit_of(request)) or ""):
            return self._errands.answer_from(self.log([request]), answer)
        claim = self._checked(name, request, answer)
        claim.queue = self._queues.feedback
        claim.queue.enter()
        return self._batcher.add((claim,))

    async def log(self, requests: Sequence[Report]) -> list[FeedbackResult]:
        with self._queues.feedback if len(requests) <= _LIGHT_ITEMS else self._queues.heavy:
            names = list(map(bandit_of, requests))
            missing = await self._follower.missing([name for name in names if name is not None])
            (results, answers), claims = gathering(len(requests)), []
            work = 0
            for name, request, answer in zip(names, requests, answers, strict=True):
                if isinstance(request, EventRequest) and request.context:
                    work += work_to_read(msgspec.json.encode(request.context))
                    if work > SLICE_WORK:  # Flattening many large contexts would hold up the loop.
                        work = 0
                        await self._slicer.pause()
                try:
                    if name in missing:
                        raise missing[name]
                    claims.append(self._checked(name, request, answer))
                except BanditdError as error:
                    answer(error)
            if claims:
                self._batcher.add(claims)
            return await results

    def as_public(self, request: R) -> R | None:
        """The feedback as a caller with no key may make it, or None if such a caller may not."""
        parts = ids.parse_id(request.decision_id)
        served = self._follower.served.get(parts.bandit) if parts else None
        if served is None or served.config.public_reward is None or request.bandit not in (None, served.name):
            return None
        if isinstance(request, RewardRequest) and request.reward == served.config.public_reward:
            return request.model_copy(update={"reward_id": feedback.PUBLIC_REWARD_ID})
        return request if isinstance(request, ActivateRequest) else None

    def _checked(self, name: str | None, request: Report, answer: Answer) -> _Claim:
        if isinstance(request, EventRequest):
            check_id_length(str(request.arm), "The arm id", self._settings)
            check_id_length(request.event_id or "", "The event id", self._settings)
            kinds = kinds_of(flatten(request.context, self._settings)) if request.context else ()
            return _Claim(request.bandit, request, ids.digest_of(request.unit, self._settings), answer, kinds=kinds)
        unit = ""
        if len(request.decision_id) > self._settings.max_id_length and not ids.parse_id(request.decision_id):
            check_id_length(request.decision_id, "The decision id", self._settings)
        if isinstance(request, RewardRequest):
            check_id_length(request.reward_id or "", "The reward id", self._settings)
            unit = "" if request.unit is None else ids.digest_of(request.unit, self._settings)
        if name is None:
            raise foreign_id(request.decision_id)
        return _Claim(name, request, unit, answer)

    async def _log_together(self, claims: list[_Claim], since: float) -> None:
        deadline, groups = time.monotonic() + PATIENCE_SECONDS, grouped(claims, lambda claim: claim.bandit)

        def commit_each() -> list[list[FeedbackResult]]:
            return [self._commit(name, own, deadline) for name, own in groups.items()]

        try:
            commits = await self._writer.run(commit_each, deadline, then=self._store.records.sync, rows=len(claims))
            failure = _TIMED_OUT
        except Unavailable as error:
            commits, failure = None, error
        for at, (name, own) in enumerate(groups.items()):
            results = commits[at] if commits else [failure] * len(own)
            if commits and self._outages.is_worth_waiting(name, results[-1]):  # Or else they may be written.
                done = sum(not isinstance(result, Moving) for result in results)
                self._batcher.add_after(MOVE_POLL_SECONDS, own[done:])
                own, results = own[:done], results[:done]
            elif isinstance(results[-1], Unavailable):
                self._outages.failed(name, results[-1])
            else:
                self._outages.succeeded(name)
            for claim, result in zip(own, results, strict=True):
                if isinstance(claim.request, RewardRequest) and isinstance(result, dict):
                    self._counters.rewarded(name, result["status"], claim.request.reward)
                claim.finish(result)

    def _commit(self, name: str, claims: list[_Claim], deadline: float) -> list[FeedbackResult]:
        """Claims that the store refuses together are halved, so that a contended one holds up few others."""
        while len(claims) <= _ITEMS_A_COMMIT:
            try:
                if time.monotonic() > deadline:
                    raise BUSY
                if (results := self._attempt(name, claims)) is not None:
                    return results
            except BanditdError as error:
                return [error] * len(claims)
            if len(claims) > 1:
                break
        half = len(claims) // 2
        first, rest = self._commit(name, claims[:half], deadline), claims[half:]
        if isinstance(first[-1], Moving):  # The rest must not overtake those that wait for the move.
            return first + [first[-1]] * len(rest)
        return first + self._commit(name, rest, deadline)

    def _attempt(self, name: str, claims: list[_Claim]) -> list[FeedbackResult] | None:
        keys = [key for claim in claims for key in claim.keys]
        results, books, transaction = judged(
            self._store, name, keys, partial(self._books, name), partial(_judge, claims)
        )
        if books.metrics != books.config.metrics:
            # A new name enters the configuration, and so the log, before its first value does.
            try:
                self._bandits.add_metrics(name, books.metrics)
            except Invalid as error:
                if error.code != "too_many_metrics":  # Another process has taken the room, as the next attempt finds.
                    raise
            self._follower.served.refresh([name])
            return None
        if not (transaction.writes or self._store.records.has_replicas):
            return results
        result = self._store.records.commit(name, transaction)
        books.budgets.update(result.counts)
        return results if result.is_applied else None

    def _books(self, name: str, records: Records, snapshot: Snapshot) -> Books:
        if (served := self._follower.served.get(name)) is None or served.revision != snapshot.revision:
            self._follower.served.refresh([name])
            served = self._follower.served.get(name)
        if served is None:
            raise unknown_bandit(name)
        return Books(name, served.config, served.catalogue, records, snapshot.time, self._follower.now())


def _judge(claims: list[_Claim], books: Books) -> list[FeedbackResult]:
    results: list[FeedbackResult] = []
    unread: list[str] = []
    for claim in claims:
        try:
            results.append(claim.judge(books))
        except BanditdError as error:
            results.append(error)
        except Unread as missing:  # The others go on, so that one more read serves all.
            unread += missing.keys
    if unread:
        raise Unread(*unread)
    return results


def foreign_id(decision_id: str) -> NotFound:
    return NotFound(
        f"Decision {quoted(decision_id)} is unknown: it is not an id that /decide gave out. "
        'If it is an id of your own, add "bandit".',
        "unknown_decision",
    )


def bandit_of(request: Report) -> str | None:
    if isinstance(request, EventRequest) or request.bandit is not None:
        return request.bandit
    if not request.decision_id:
        return DEFAULT_BANDIT
    parts = ids.parse_id(request.decision_id)
    return parts.bandit if parts else None
