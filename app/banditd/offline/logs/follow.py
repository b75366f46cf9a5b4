"""Copies a live bandit's outcomes to an archive, until it is told to stop."""

import io
import time
from collections.abc import Callable, Iterator
from datetime import date
from threading import Event

import httpx

from banditd.offline.logs import parquet
from banditd.offline.logs.archive import Archive
from banditd.offline.logs.download import outcomes_of
from banditd.records.errors import BanditdError, CursorExpired
from banditd.records.logged import LoggedOutcome

_PAGE = 20_000
_FILE_BYTES = 32 << 20
_POLL_SECONDS = 1.0
# Any other refusal, such as that of a wrong key, would only be repeated.
_PASSING_FAULTS = {"unreachable", "store_unavailable", "overloaded", "not_ready", "internal_error", "unexpected_reply"}


class Follower:
    def __init__(
        self, client: httpx.Client, name: str, archive: Archive, stop: Event, say: Callable[[str], None]
    ) -> None:
        self._client, self._name, self._archive, self._stop, self._say = client, name, archive, stop, say
        self._outcomes = self._polled()
        self._next: LoggedOutcome | None = None

    def run(self, file_seconds: float) -> Iterator[tuple[str, int]]:
        """Gives each file's name and its count of outcomes."""
        while not self._stop.is_set():
            if first := self._next or next(self._outcomes):
                yield self._write_file(first, time.monotonic() + file_seconds)

    def _write_file(self, first: LoggedOutcome, due: float) -> tuple[str, int]:
        file, day, last, count = io.BytesIO(), max(_day_of(first), self._archive.day), first, 0

        def rows() -> Iterator[LoggedOutcome]:
            nonlocal last, count
            self._next = first
            while not (self._next and _day_of(self._next) > day):
                if self._next:
                    last, self._next, count = self._next, None, count + 1
                    yield last
                if self._stop.is_set() or time.monotonic() >= due or file.tell() >= _FILE_BYTES:
                    return
                self._next = next(self._outcomes)

        parquet.write(rows(), file)
        return self._archive.add(day, file.getvalue(), last.cursor or ""), count

    def _polled(self) -> Iterator[LoggedOutcome | None]:
        """Without end. None stands for a pause."""
        cursor, skips_gap, has_answered, is_failing = self._archive.cursor, False, False, False
        while True:
            count = 0
            try:
                for outcome in outcomes_of(
                    self._client, self._name, after=cursor, limit=_PAGE, final=True, skip_gap=skips_gap
                ):
                    if not outcome.cursor:
                        raise BanditdError("The server gives no cursors. Upgrade it to follow its outcomes.")
                    cursor, skips_gap, count = outcome.cursor, False, count + 1
                    yield outcome
                if is_failing:
                    self._say("The server answers again.")
                has_answered, is_failing = True, False
            except BanditdError as error:
                if error.code == CursorExpired.code:
                    cause = str(error).partition(" To go on")[0]
                    message = f"ERROR: the archive has a gap after the cursor {cursor}. {cause}"
                    self._say(message)
                    self._archive.note_gap(message)
                    skips_gap = True
                elif error.code not in _PASSING_FAULTS or not has_answered:
                    raise
                elif not is_failing:
                    is_failing = True
                    self._say(f"{error} Retrying every second.")
            if count < _PAGE:
                self._stop.wait(_POLL_SECONDS)
                yield None


def _day_of(outcome: LoggedOutcome) -> date:
    return outcome.time.date() if outcome.time else date.min
