"""One guarded metric's lift over the baseline, over several spans of the decisions' times.

whole     all decisions since the guardrail was set, or the bandit last stepped or resumed
ripe      those of them whose windows have all closed, so that no harm can still be on its way
recent    the latest ones, in spans of several lengths, so that a long harmless past cannot hide new harm
"""

import copy

import msgspec
import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.model.outcome import metric_column
from banditd.engine.monitor.lifts import Comparisons, Lifts, MetricLifts
from banditd.records.objective import PLAIN

_OPEN = 2**62
_RECENT_OUTCOMES = (8192, 65_536, 524_288, 4_194_304)
_COHORTS_A_WINDOW, _MOST_COHORTS = 8, 16


class Span(msgspec.Struct):
    since: int
    until: int = _OPEN
    """Both are included."""
    number: int = 0
    """Of a recent span, from 1, in the order in which they began."""
    sums: MetricLifts = msgspec.field(default_factory=lambda: MetricLifts(Lifts()))
    is_reported: bool = False
    """The metric came at least once. A metric that never comes counts as 0, which would look harmless."""

    @property
    def outcomes(self) -> int:
        return self.sums.lifts.baseline.count


class MetricEvidence(msgspec.Struct):
    whole: Span
    ripening: list[Span] = []
    """Copies of `whole` that take no later decisions, oldest first."""
    ripe: Span | None = None
    recent: list[list[Span]] = msgspec.field(default_factory=lambda: [[] for _ in _RECENT_OUTCOMES])
    """For each length, the last full span and the present one. Empty until `whole` has outgrown that length."""
    spans_begun: int = 0
    latest: int = 0
    """The time of the latest decision counted."""

    @property
    def recent_spans(self) -> list[Span]:
        return [span for spans in self.recent for span in spans]

    def add(self, name: str, batch: Columns, comparisons: Comparisons, window_ms: int) -> None:
        latest = int(batch.time[comparisons.baseline.rows].max(initial=0))
        if latest >= self.whole.since:
            self._renew_recent()
            self._cut_cohort(latest, window_ms)
            self.latest = max(self.latest, latest)
            self._count(name, batch, comparisons, amends=False)

    def amend(self, name: str, batch: Columns, comparisons: Comparisons) -> None:
        self._count(name, batch, comparisons, amends=True)

    def ripen(self, closed_before: int) -> None:
        while self.ripening and self.ripening[0].until < closed_before:
            self.ripe = self.ripening.pop(0)

    def _renew_recent(self) -> None:
        for length, spans in zip(_RECENT_OUTCOMES, self.recent, strict=True):
            if (spans[-1] if spans else self.whole).outcomes >= length:
                self.spans_begun += 1
                full = [msgspec.structs.replace(span, until=self.latest) for span in spans[-1:]]
                spans[:] = [*full, Span(self.latest + 1, number=self.spans_begun)]

    def _cut_cohort(self, latest: int, window_ms: int) -> None:
        if not self.ripening or self.ripening[-1].until < latest:
            # Only a tick ripens them, and a backlog has none. The newest equals `whole`, so it can grow instead.
            if len(self.ripening) < _MOST_COHORTS:
                self.ripening.append(copy.deepcopy(self.whole))
            self.ripening[-1].until = latest + window_ms // _COHORTS_A_WINDOW

    def _count(self, name: str, batch: Columns, comparisons: Comparisons, *, amends: bool) -> None:
        values, came = metric_column(name, batch.metrics, batch.reward), _came(name, batch)
        for span in (self.whole, *self.ripening, *self.recent_spans):
            within = (span.since <= batch.time) & (batch.time <= span.until) & (came | (not amends))
            rows, contrast = own = comparisons.baseline.among(within)
            if not len(rows):
                continue
            span.is_reported |= bool(came[rows].any())
            admitted = np.zeros(len(values))
            admitted[rows] = span.sums.admit(values[rows])
            if amends:
                span.sums.lifts.baseline.amend(admitted[rows], contrast)
            else:
                span.sums.lifts.add(batch, Comparisons(own, comparisons.uniform), admitted)


def _came(name: str, batch: Columns) -> np.ndarray:
    rows = zip(batch.metrics, (batch.reward != batch.silence).tolist(), strict=True)
    return np.array([name == PLAIN and is_heard if each is None else name in each for each, is_heard in rows])
