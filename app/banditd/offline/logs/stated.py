"""A log that names its own fields, with the propensity that a flag states."""

from collections.abc import Iterator

import msgspec

from banditd.offline.logs.base import Log, Row, WrappedLog
from banditd.offline.logs.columns import propensity_among, propensity_note


class StatedPropensityLog(WrappedLog):
    def __init__(self, log: Log, stated: float | str) -> None:
        super().__init__(log)
        self._stated = stated

    def notes(self) -> list[str]:
        return [*super().notes(), propensity_note(self._stated)]

    def rows(self) -> Iterator[Row]:
        for row in self._log.rows():
            propensity = propensity_among(len(row.outcome.arms), self._stated)
            yield row._replace(outcome=msgspec.structs.replace(row.outcome, propensity=propensity, probabilities=None))
