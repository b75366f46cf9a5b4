"""Reports, from the tally that a bandit's learner has published. Neither the log nor the learner is asked."""

import threading
import time
from typing import NamedTuple

from banditd.engine.report.answer import answer
from banditd.engine.report.tally import Tally
from banditd.records.errors import Damaged, Unavailable
from banditd.records.report import Question, Report
from banditd.records.state import unpack
from banditd.store.base import TALLY, BanditState
from banditd.store.protocols import Store

# Reports share a core with decisions, so a costly one is used again for many times as long as it took.
_COSTLY_SECONDS, _REUSE = 0.05, 20
_MOST_KEPT = 8


class _Kept(NamedTuple):
    report: Report
    until: float


class Reports:
    def __init__(self, store: Store) -> None:
        self._store, self._one_at_a_time = store, threading.Lock()
        self._kept: dict[tuple[str, Question], _Kept] = {}

    def of(self, state: BanditState, question: Question) -> Report:
        """`question.since` is on the machine's clock."""
        with self._one_at_a_time:
            began, key = time.monotonic(), (state.origin, question)
            self._kept = {key: kept for key, kept in list(self._kept.items())[-_MOST_KEPT:] if kept.until > began}
            if key in self._kept:
                return self._kept[key].report
            if question.since is not None:
                question = question._replace(since=question.since + state.clock.last_step(question.since)[1])
            cpu_before = time.thread_time()
            report = answer(self._tally(state), question, state.clock.as_datetime)
            if (cost := time.thread_time() - cpu_before) > _COSTLY_SECONDS:
                self._kept[key] = _Kept(report, began + _REUSE * cost)
            return report

    def _tally(self, state: BanditState) -> Tally:
        tally = Tally()
        try:
            if data := self._store.blobs.get(state.name, TALLY):
                tally.restore(unpack(data, f"The report of {state.name}"))
        except Damaged as error:
            raise Unavailable(f"{error} The learner will write it again after the next decision.") from None
        return tally
