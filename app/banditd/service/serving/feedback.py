"""Takes rewards, activations and voids, and acknowledges each only once the store has committed it."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from banditd.engine.deciding.offer import check_id_length
from banditd.records.errors import BanditdError, Invalid, NotFound, Unavailable, WindowClosed, quoted
from banditd.records.events import decode_decision
from banditd.records.requests import ActivateRequest, Report, ReportReply, RewardRequest
from banditd.service.admin.bandits import unknown_bandit
from banditd.service.serving.batcher import Batcher, rows_by
from banditd.service.serving.feedback_entries import names_slots, writes_for
from banditd.service.serving.follower import Follower
from banditd.service.serving.ids import parse_id
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.store.base import PATIENCE_SECONDS, ReportWrite, Stale, Store, Verdict

_PACE_SECONDS = 0.008

Reported = ReportReply | BanditdError
R = TypeVar("R", bound=Report)


class _Claim(NamedTuple):
    bandit: str
    report: Report
    clipped: bool
    overdue: bool
    """Its id shows that the window has closed."""


class Reporter:
    def __init__(self, store: Store, follower: Follower, settings: Settings) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._batcher = Batcher(self._report_together, _PACE_SECONDS)
        self._writer = Writer("reports")

    def close(self) -> None:
        self._writer.close()

    async def report(self, reports: Sequence[Report]) -> list[Reported]:
        names = list(map(bandit_of, reports))
        missing = await self._follower.missing([name for name in names if name is not None])
        claims = [
            missing.get(name or "") or self._claim(name, report) for name, report in zip(names, reports, strict=True)
        ]
        sound = [claim for claim in claims if isinstance(claim, _Claim)]
        verdicts = iter(await self._batcher.submit(sound) if sound else ())
        return [next(verdicts) if isinstance(claim, _Claim) else claim for claim in claims]

    def as_public(self, report: R) -> R | None:
        """The report as a caller with no key may make it, or None if such a caller may not."""
        parts = parse_id(report.decision_id)
        served = self._follower.served.get(parts.bandit) if parts else None
        if served is None or served.config.public_reward is None or report.bandit not in (None, served.name):
            return None
        if isinstance(report, RewardRequest) and report.reward == served.config.public_reward:
            # One fixed id makes it count once, also where rewards are summed.
            return report.model_copy(update={"reward_id": "\0"})
        return report if isinstance(report, ActivateRequest) else None

    def _claim(self, name: str | None, report: Report) -> _Claim | BanditdError:
        parts = parse_id(report.decision_id)
        try:
            if parts is None:
                check_id_length(report.decision_id, "The decision id", self._settings)
            if isinstance(report, RewardRequest):
                check_id_length(report.reward_id or "", "The reward id", self._settings)
        except BanditdError as error:
            return error
        if name is None:
            return NotFound(
                f"Decision {quoted(report.decision_id)} is unknown: it is not an id that /decide gave out. "
                'If it is an id of your own, add "bandit".',
                "unknown_decision",
            )
        if (served := self._follower.served.get(name)) is None:
            return unknown_bandit(name)
        clipped = isinstance(report, RewardRequest) and served.config.clips(report.reward)
        return _Claim(name, report, clipped, parts is not None and parts.deadline < self._follower.now())

    async def _report_together(self, claims: list[_Claim], since: float) -> list[Reported]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            results = await self._writer.run(lambda: self._log_all(claims), deadline, then=self._store.sync)
        except Unavailable as error:
            return [error] * len(claims)
        return results or [Unavailable("The store did not answer in time. Send this again.")] * len(claims)

    def _log_all(self, claims: list[_Claim]) -> list[Reported]:
        results: dict[int, Reported] = {}
        for name, rows in rows_by([claim.bandit for claim in claims]).items():
            try:
                results.update(zip(rows, self._log(name, [claims[row] for row in rows]), strict=True))
            except Stale:
                results.update(dict.fromkeys(rows, unknown_bandit(name)))
            except Unavailable as error:
                results.update(dict.fromkeys(rows, error))
        return [results[row] for row in range(len(claims))]

    def _log(self, name: str, claims: list[_Claim]) -> list[Reported]:
        wanted = list({claim.report.decision_id for claim in claims if names_slots(claim.report)})
        bodies = self._store.open_decisions(name, wanted) if wanted else {}
        planned: list[list[ReportWrite] | BanditdError] = []
        for _, report, clipped, overdue in claims:
            body = bodies.get(report.decision_id) if names_slots(report) else None
            try:
                decision = decode_decision(body) if body else None
                planned.append(writes_for(report, decision, clipped=clipped, overdue=overdue))
            except BanditdError as error:
                planned.append(error)
        writes = [write for own in planned if isinstance(own, list) for write in own]
        verdicts = iter(self._store.log_reports(name, writes))
        # The least verdict is ACCEPTED, which a report is if any of its entries was.
        return [
            self._reply(claim, min(islice(verdicts, len(own)))) if isinstance(own, list) else own
            for claim, own in zip(claims, planned, strict=True)
        ]

    def _reply(self, claim: _Claim, verdict: Verdict) -> Reported:
        if verdict != Verdict.NEEDS_SLOT or not names_slots(claim.report):
            return _answer(claim, verdict)
        # The slate is open but was not in the log: it has only just been written, or was learned whole and trimmed.
        if self._store.open_decisions(claim.bandit, [claim.report.decision_id]):
            return Unavailable("This decision was still being logged. Send this again.")
        return _answer(claim, Verdict.DUPLICATE)


def _answer(claim: _Claim, verdict: Verdict) -> Reported:
    if verdict == Verdict.ACCEPTED:
        return {"status": "accepted", "clipped": True} if claim.clipped else {"status": "accepted"}
    if verdict == Verdict.DUPLICATE:
        return {"status": "duplicate"}
    if verdict == Verdict.NEEDS_SLOT:
        return Invalid(
            'This decision filled several slots. Add the "slot" or the "arm" that earned it.', "slot_required"
        )
    if verdict == Verdict.VOIDED:
        return WindowClosed("This decision was voided as never shown, so it takes nothing more.", "decision_voided")
    if verdict == Verdict.CLOSED or claim.overdue:
        return WindowClosed(
            "This decision's reward window has closed. Send rewards sooner, or raise feedback.window_seconds."
        )
    return NotFound(
        f"Decision {quoted(claim.report.decision_id)} is unknown to this bandit. It was never logged, its window "
        "closed long ago, or the bandit has been reset since.",
        "unknown_decision",
    )


def bandit_of(report: Report) -> str | None:
    if report.bandit is not None:
        return report.bandit
    parts = parse_id(report.decision_id)
    return parts.bandit if parts else None
