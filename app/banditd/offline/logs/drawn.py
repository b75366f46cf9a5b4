"""A log without its sticky repeats, whose arms were not drawn for their contexts and so cannot be weighted."""

from collections.abc import Iterator

from banditd.offline.logs.base import Row, WrappedLog


class DrawnLog(WrappedLog):
    _repeats = 0

    def rows(self) -> Iterator[Row]:
        repeats = 0
        for row in self._log.rows():
            if row.outcome.repeat:
                repeats += 1
            else:
                yield row
        self._repeats = repeats

    def notes(self) -> list[str]:
        left_out = f"Rows left out because they repeat a sticky arm, and were no new draw: {self._repeats:,}."
        return super().notes() + ([left_out] if self._repeats else [])
