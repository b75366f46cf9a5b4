"""A log whose rewards are another weighting of its metrics, or their worth."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from banditd.offline.logs.base import Log, Row, WrappedLog, id_of
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid, quoted
from banditd.records.logged import LoggedArm
from banditd.records.objective import PLAIN, Metrics


def parse_objective(text: str) -> Metrics:
    """From JSON, or from `revenue=1,unsubscribe=-20`, where a name alone has the weight 1."""
    weights: object = None
    with suppress(ValueError):
        if text.lstrip().startswith("{"):
            weights = msgspec.json.decode(text)
        else:
            parts = [part.partition("=") for part in text.split(",")]
            weights = {name.strip(): float(weight) if equals else 1.0 for name, equals, weight in parts}
    if weights is None:
        raise Invalid(f"--objective takes weights such as revenue=1,unsubscribe=-20, not {quoted(text)}.")
    return BanditConfig.from_fields({"objective": weights}).objective


def silence_in(log: Log) -> float | None:
    """What the bandit that made an export gave for silence, as the first row with no metrics shows."""
    return next((row.outcome.reward for row in log.rows() if row.outcome.metrics == {}), None)


class ReweighedLog(WrappedLog):
    def __init__(self, log: Log, objective: Metrics, silence: float | None = None) -> None:
        super().__init__(log)
        self._objective, self._silence = objective, silence
        self._names: set[str] = set()

    def rows(self) -> Iterator[Row]:
        for row in self._log.rows():
            outcome = row.outcome
            metrics = {PLAIN: outcome.reward} if outcome.metrics is None else outcome.metrics
            self._names.update(metrics)
            reward = outcome.reward_under(self._objective, self._silence)
            yield row._replace(outcome=msgspec.structs.replace(outcome, reward=reward, metrics=metrics))

    def check_names(self, *, every: bool, advice: str = "") -> None:
        """Once it has been read: the log must have `every` metric of the objective, or else at least one."""
        missing = [name for name in self._objective if name not in self._names]
        if missing and (every or len(missing) == len(self._objective)):
            known = ", ".join(map(quoted, sorted(self._names))) or "none"
            problem = f"No row of {self.path} has the metric {quoted(missing[0])}. Its metrics are: {known}."
            raise Invalid(problem + (advice if self._names else ""))


class WorthLog(WrappedLog):
    """Each reward times the value of the arm shown, less its cost."""

    def rows(self) -> Iterator[Row]:
        is_priced = False
        for row in self._log.rows():
            outcome = row.outcome
            shown = next((arm for arm in outcome.arms if str(id_of(arm)) == str(outcome.arm)), None)
            if isinstance(shown, LoggedArm) and (shown.value, shown.cost) != (None, None):
                worth = (1.0 if shown.value is None else shown.value) * outcome.reward - (shown.cost or 0.0)
                outcome, is_priced = msgspec.structs.replace(outcome, reward=worth), True
            yield row._replace(outcome=outcome)
        if not is_priced:
            raise Invalid(f"No arm shown in {self.path} has a value or a cost. Leave out --worth.")
