"""Takes rewards, activations and voids, and acknowledges each only once the store has committed it."""

import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar, cast

from banditd.engine.deciding.offer import check_id_length
from banditd.records.errors import BanditdError, Invalid, NotFound, Unavailable, WindowClosed, quoted
from banditd.records.events import decode_decision
from banditd.records.fields import DEFAULT_BANDIT
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, with_names
from banditd.records.requests import ActivateRequest, FeedbackReply, FeedbackRequest, RewardRequest, VoidRequest
from banditd.service.admin.bandits import Bandits, unknown_bandit
from banditd.service.serving.batcher import Batcher, rows_by
from banditd.service.serving.by_unit import Search, latest_decisions
from banditd.service.serving.feedback_entries import names_slots, with_spends, writes_for
from banditd.service.serving.follower import Follower
from banditd.service.serving.ids import made_by_client_at, parse_id
from banditd.service.serving.outages import WriteOutages
from banditd.service.serving.queues import Queues
from banditd.service.serving.sticky import receipt_prefix
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.service.units import LATEST, digest_of
from banditd.store.base import PATIENCE_SECONDS, FeedbackWrite, Stale, Verdict
from banditd.store.protocols import Store

_PACE_SECONDS = 0.008
# A call with more than this counts as heavy.
_LIGHT_ITEMS = 32
# The position of a decision that was not found, so that the store counts the reward as unmatched.
_NOWHERE = -1
# A reward by unit passes over this many voided decisions, each at the cost of a call to the store.
_MOST_VOIDED = 100

FeedbackResult = FeedbackReply | BanditdError
R = TypeVar("R", bound=FeedbackRequest)


class _Pending(NamedTuple):
    bandit: str
    feedback: FeedbackRequest
    clipped: bool
    overdue: bool
    """Its id shows that the window has closed."""
    unit: str = ""
    """The digest, for a reward by unit."""
    before: int = LATEST
    """The unit's decisions from this position on were voided."""


class FeedbackLogger:
    def __init__(self, store: Store, follower: Follower, settings: Settings, queues: Queues) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._bandits = Bandits(store, settings)
        self._batcher = Batcher(self._log_together, _PACE_SECONDS)
        self._queues, self._writer, self._outages = queues, Writer("feedback"), WriteOutages("feedback")

    def close(self) -> None:
        self._writer.close()

    async def log(self, requests: Sequence[FeedbackRequest]) -> list[FeedbackResult]:
        with self._queues.feedback if len(requests) <= _LIGHT_ITEMS else self._queues.heavy:
            names = list(map(bandit_of, requests))
            missing = await self._follower.missing([name for name in names if name is not None])
            batch = [
                missing.get(name or "") or self._checked(name, feedback)
                for name, feedback in zip(names, requests, strict=True)
            ]
            sound = [pending for pending in batch if isinstance(pending, _Pending)]
            verdicts = iter(await self._batcher.submit(sound) if sound else ())
        return [next(verdicts) if isinstance(pending, _Pending) else pending for pending in batch]

    def as_public(self, feedback: R) -> R | None:
        """The feedback as a caller with no key may make it, or None if such a caller may not."""
        parts = parse_id(feedback.decision_id)
        served = self._follower.served.get(parts.bandit) if parts else None
        if served is None or served.config.public_reward is None or feedback.bandit not in (None, served.name):
            return None
        if isinstance(feedback, RewardRequest) and feedback.reward == served.config.public_reward:
            # One fixed id makes it count once, also where rewards are summed.
            return feedback.model_copy(update={"reward_id": "\0"})
        return feedback if isinstance(feedback, ActivateRequest) else None

    def _checked(self, name: str | None, feedback: FeedbackRequest) -> _Pending | BanditdError:
        parts, unit = parse_id(feedback.decision_id), ""
        try:
            if parts is None:
                check_id_length(feedback.decision_id, "The decision id", self._settings)
            if isinstance(feedback, RewardRequest):
                check_id_length(feedback.reward_id or "", "The reward id", self._settings)
                unit = "" if feedback.unit is None else digest_of(feedback.unit, self._settings)
        except BanditdError as error:
            return error
        if name is None:
            return NotFound(
                f"Decision {quoted(feedback.decision_id)} is unknown: it is not an id that /decide gave out. "
                'If it is an id of your own, add "bandit".',
                "unknown_decision",
            )
        if (served := self._follower.served.get(name)) is None:
            return unknown_bandit(name)
        clipped = False
        if isinstance(feedback, RewardRequest) and feedback.metrics:
            # The objective's metrics go last, since the outcome may settle as soon as they have come.
            ordered = sorted(feedback.metrics.items(), key=lambda metric: metric[0] in served.config.objective)
            feedback = feedback.model_copy(update={"metrics": dict(ordered)})
        if isinstance(feedback, RewardRequest) and not served.rules.many_rewards:
            # Where rewards or metrics combine, only the learner sees what is clipped: their total.
            is_plain = feedback.reward is not None and served.config.objective == PLAIN_OBJECTIVE
            clipped = is_plain and served.config.clips(feedback.reward or 0.0)
        deadline = parts.deadline if parts else None
        # A void that overtakes its decision must read as unknown, however slow its client's clock, to be sent again.
        if not parts and isinstance(feedback, RewardRequest) and (made := made_by_client_at(feedback.decision_id)):
            deadline = made + served.rules.window_ms
        return _Pending(name, feedback, clipped, deadline is not None and deadline < self._follower.now(), unit)

    async def _log_together(self, batch: list[_Pending], since: float) -> list[FeedbackResult]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        groups = rows_by([pending.bandit for pending in batch])
        own = {name: [batch[row] for row in rows] for name, rows in groups.items()}
        try:
            commits = await self._writer.run(
                lambda: list(map(self._commit, own, own.values())),
                deadline,
                then=self._store.index.sync,
                rows=len(batch),
            ) or [Unavailable("The store did not answer in time. Send this again.")] * len(groups)
        except Unavailable as error:
            commits = [error] * len(groups)
        results: dict[int, FeedbackResult] = {}
        for (name, rows), commit in zip(groups.items(), commits, strict=True):
            if isinstance(commit, Unavailable):
                self._outages.failed(name, commit)
            else:
                self._outages.succeeded(name)
            results.update(zip(rows, commit if isinstance(commit, list) else [commit] * len(rows), strict=True))
        return [results[row] for row in range(len(batch))]

    def _commit(self, name: str, batch: list[_Pending], passed_over: int = 0) -> list[FeedbackResult] | BanditdError:
        try:
            return self._log_for(name, batch, passed_over)
        except (Stale, NotFound):
            return unknown_bandit(name)
        except Unavailable as error:
            return error

    def _log_for(self, name: str, batch: list[_Pending], passed_over: int) -> list[FeedbackResult]:
        planned, stuck = self._writes_for(name, batch)
        writes = [write for own in planned if isinstance(own, list) for write in own]
        verdicts = iter(self._store.index.log_feedback(name, writes))
        results: dict[int, FeedbackResult] = {}
        again: dict[int, _Pending] = {}
        for row, (pending, own) in enumerate(zip(batch, planned, strict=True)):
            # Feedback is accepted if any of its entries was, and ACCEPTED is the lowest verdict.
            if not isinstance(own, list):
                results[row] = own
            elif (verdict := min(islice(verdicts, len(own)))) == Verdict.VOIDED and pending.unit:
                again[row] = pending._replace(before=own[0].position if passed_over < _MOST_VOIDED else 0)
            else:
                try:
                    if row in stuck and verdict in (Verdict.ACCEPTED, Verdict.DUPLICATE):
                        self._store.units.unstick(name, stuck[row], receipt_prefix(pending.feedback.decision_id, name))
                    results[row] = self._reply(pending, verdict)
                except Unavailable as error:  # The others are committed, and a retry of this one is a duplicate.
                    results[row] = error
        if again:
            later = self._commit(name, list(again.values()), passed_over + 1)
            results.update(zip(again, later if isinstance(later, list) else [later] * len(again), strict=True))
        return [results[row] for row in range(len(batch))]

    def _writes_for(
        self, name: str, batch: list[_Pending]
    ) -> tuple[list[list[FeedbackWrite] | BanditdError], dict[int, str]]:
        """Also gives, by row, the unit that a void unsticks."""
        served = self._follower.served.get(name)
        unsticks = bool(served and served.rules.sticky_ms)
        budgets = served.catalogue.budgets if served and served.catalogue.budgets.metrics else None

        def needs_decision(feedback: FeedbackRequest) -> bool:
            is_spent = budgets and isinstance(feedback, RewardRequest) and budgets.metrics & feedback.values.keys()
            return names_slots(feedback) or bool(is_spent) or (unsticks and isinstance(feedback, VoidRequest))

        wanted = {each.feedback.decision_id for each in batch if not each.unit and needs_decision(each.feedback)}
        bodies = self._store.index.open_decisions(name, list(wanted)) if wanted else {}
        searches = {
            row: Search(each.unit, cast(RewardRequest, each.feedback).arm, each.before)
            for row, each in enumerate(batch)
            if each.unit
        }
        found = latest_decisions(self._store, name, searches)
        planned: list[list[FeedbackWrite] | BanditdError] = []
        stuck = {}
        for row, (_, feedback, clipped, overdue, unit, _) in enumerate(batch):
            body = bodies.get(feedback.decision_id)
            try:
                position, decision = (
                    found.get(row, (_NOWHERE, None)) if unit else (0, decode_decision(body) if body else None)
                )
                if isinstance(feedback, RewardRequest) and feedback.metrics:
                    self._register(name, feedback.metrics)
                elif isinstance(feedback, VoidRequest) and decision and decision.unit is not None:
                    stuck[row] = digest_of(decision.unit, self._settings)
                writes = writes_for(feedback, decision, clipped=clipped, overdue=overdue, position=position)
                if budgets and decision and isinstance(feedback, RewardRequest):
                    writes = with_spends(writes, feedback, decision, budgets, self._follower.now())
                planned.append(writes)
            except Invalid as error:
                planned.append(error)
        return planned, stuck

    def _register(self, name: str, metrics: Iterable[str]) -> None:
        """A new name enters the configuration, and so the log, before its first value does."""
        served = self._follower.served.get(name)
        if served and any(metric != PLAIN and metric not in served.config.metrics for metric in metrics):
            with_names(served.config.metrics, metrics)
            self._bandits.add_metrics(name, metrics)
            self._follower.served.refresh([name])

    def _reply(self, pending: _Pending, verdict: Verdict) -> FeedbackResult:
        if pending.unit and verdict in (Verdict.UNKNOWN, Verdict.CLOSED):
            return {"status": "unmatched"}
        if verdict != Verdict.NEEDS_SLOT or not names_slots(pending.feedback):
            return _answer(pending, verdict)
        # The slate is open but was not in the log: it has only just been written, or was learned whole and trimmed.
        if self._store.index.open_decisions(pending.bandit, [pending.feedback.decision_id]):
            return Unavailable("This decision was still being logged. Send this again.")
        return _answer(pending, Verdict.DUPLICATE)


def _answer(pending: _Pending, verdict: Verdict) -> FeedbackResult:
    if verdict == Verdict.ACCEPTED:
        return {"status": "accepted", "clipped": True} if pending.clipped else {"status": "accepted"}
    if verdict == Verdict.DUPLICATE:
        return {"status": "duplicate"}
    if verdict == Verdict.NEEDS_SLOT:
        return Invalid(
            'This decision filled several slots. Add the "slot" or the "arm" that earned it.', "slot_required"
        )
    if verdict == Verdict.VOIDED:
        return WindowClosed("This decision was voided as never shown, so it takes nothing more.", "decision_voided")
    if verdict == Verdict.CLOSED or pending.overdue:
        return WindowClosed(
            "This decision's reward window has closed. Send rewards sooner, or raise feedback.window_seconds."
        )
    return NotFound(
        f"Decision {quoted(pending.feedback.decision_id)} is unknown to this bandit. It was never logged, its window "
        "closed long ago, or the bandit has been reset since.",
        "unknown_decision",
    )


def bandit_of(feedback: FeedbackRequest) -> str | None:
    if feedback.bandit is not None:
        return feedback.bandit
    if not feedback.decision_id:
        return DEFAULT_BANDIT
    parts = parse_id(feedback.decision_id)
    return parts.bandit if parts else None
