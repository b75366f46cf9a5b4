"""Reports, from the sums that a bandit's learner has published. Neither the log nor the learner is asked."""

import threading
import time
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.report.answer import answer
from banditd.engine.report.groups import totals_by
from banditd.engine.report.ledger import Ledger
from banditd.engine.report.tally import Tally
from banditd.records.errors import Damaged, Invalid, Unavailable
from banditd.records.report import GroupQuestion, GroupReport, Question, Report
from banditd.records.state import unpack
from banditd.service.admin.bandits import config_of
from banditd.store.base import LEDGER, TALLY, BanditState
from banditd.store.protocols import Store

# Reports share a core with decisions, so a costly one is used again for many times as long as it took.
_COSTLY_SECONDS, _REUSE = 0.05, 20
_MOST_KEPT = 8
_LATEST_MS = 253_370_764_800_000  # The start of the year 9999, after which a time may not fit every zone.

Answer = TypeVar("Answer", Report, GroupReport)
Sums = TypeVar("Sums", Tally, Ledger)


class _Kept(NamedTuple):
    report: Any
    until: float


class Reports:
    def __init__(self, store: Store) -> None:
        self._store, self._one_at_a_time = store, threading.Lock()
        self._kept: dict[tuple[str, Question | GroupQuestion], _Kept] = {}

    def of(self, state: BanditState, question: Question) -> Report:
        """`question.since` is on the machine's clock."""
        question = question._replace(direction=config_of(state).directions.get(question.metric or ""))
        asked = question._replace(since=_in_log(question.since, state))
        return self._reused(
            state, question, lambda: answer(self._read(state, TALLY, Tally()), asked, state.clock.as_datetime)
        )

    def by_group(self, state: BanditState, question: GroupQuestion, catalogue: Catalogue) -> GroupReport:
        zone = ZoneInfo(catalogue.timezone)
        since, until = _unix_ms(question.since, zone), _unix_ms(question.until, zone)
        if since is not None and until is not None and until < since:
            raise Invalid('"until" is before "since".')

        def work_out() -> GroupReport:
            ledger, span = self._read(state, LEDGER, Ledger()), (_in_log(since, state), _in_log(until, state))
            return totals_by(
                question.group, *span, ledger, catalogue, lambda at: state.clock.as_datetime(at).astimezone(zone)
            )

        return self._reused(state, question, work_out)

    def _reused(self, state: BanditState, question: Question | GroupQuestion, work_out: Callable[[], Answer]) -> Answer:
        with self._one_at_a_time:
            began, key = time.monotonic(), (state.origin, question)
            self._kept = {key: kept for key, kept in list(self._kept.items())[-_MOST_KEPT:] if kept.until > began}
            cpu_before = time.thread_time()
            report: Answer = self._kept[key].report if key in self._kept else work_out()
            if (cost := time.thread_time() - cpu_before) > _COSTLY_SECONDS:
                self._kept[key] = _Kept(report, began + _REUSE * cost)
            return report

    def _read(self, state: BanditState, blob: str, sums: Sums) -> Sums:
        try:
            if data := self._store.blobs.get(state.name, blob):
                sums.restore(unpack(data, f"The report of {state.name}"))
        except Damaged as error:
            raise Unavailable(f"{error} The learner will write it again after the next decision.") from None
        return sums


def _unix_ms(moment: int | date | None, zone: ZoneInfo) -> int | None:
    if isinstance(moment, date):
        moment = 1000 * int(datetime(moment.year, moment.month, moment.day, tzinfo=zone).timestamp())
    return None if moment is None else min(max(moment, 0), _LATEST_MS)


def _in_log(moment: int | None, state: BanditState) -> int | None:
    """From the machine's clock to the log's."""
    return None if moment is None else moment + state.clock.last_step(moment)[1]
