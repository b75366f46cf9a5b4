"""banditd's own format: one `LoggedOutcome` a line."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import msgspec

from banditd.offline.logs.base import Log, Row
from banditd.offline.logs.columns import BLANK_REWARD_ADVICE
from banditd.offline.tables.batch import listed
from banditd.offline.tables.json_lines import UNREADABLE, explained, numbered_lines
from banditd.records.errors import NewerFormat
from banditd.records.logged import FORMAT, FeatureReferences, LoggedOutcome


class Versioned(msgspec.Struct):
    format: int


_decode = msgspec.json.Decoder(LoggedOutcome).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_MOST_UNREAD = 100


def check_format(what: object, found: int) -> None:
    if found > FORMAT:
        raise NewerFormat(str(what), found, FORMAT)


def decode(line: str | bytes, source: object) -> LoggedOutcome:
    try:
        outcome = _decode(line)
    except msgspec.ValidationError:
        # A newer format need not have the fields of this one.
        with suppress(msgspec.DecodeError):
            check_format(source, msgspec.json.decode(line, type=Versioned).format)
        raise
    check_format(source, outcome.format)
    return outcome


class JsonLinesLog(Log):
    def __init__(self, path: Path, blank_reward: float | None = None) -> None:
        super().__init__(path)
        self._blank_reward, self._has_context = blank_reward, False
        self._unread: set[str] = set()

    def notes(self) -> list[str]:
        if not self._unread:
            return []
        advice = "" if self._has_context else ' The rows have no context: put their features under "context".'
        return [f"Warning: these fields were not read: {listed(sorted(self._unread))}.{advice}"]

    def rows(self) -> Iterator[Row]:
        references = FeatureReferences()
        for number, line in numbered_lines(self.path):
            try:
                yield Row(number, references.resolved(self._outcome(line)))
            except UNREADABLE as error:
                problem = explained(error)
                if "`reward`" in problem or "`null` - at `$.reward`" in problem:
                    problem += f". {BLANK_REWARD_ADVICE}"
                elif "missing" in problem:
                    problem += f'. Each line needs "format": {FORMAT}, "arms", "arm" and "reward"'
                if self._unread:
                    problem += f". These fields were not read: {listed(sorted(self._unread))}"
                raise self.fault(number, problem) from None

    def _outcome(self, line: str) -> LoggedOutcome:
        fields = _decode_fields(line)
        if len(self._unread) < _MOST_UNREAD:
            self._unread |= fields.keys() - LoggedOutcome.__struct_fields__
        if self._blank_reward is not None and bytes(fields.get("reward", b"null")) == b"null":
            line = msgspec.json.encode({**fields, "reward": self._blank_reward}).decode()
        outcome = decode(line, self.path)
        self._has_context |= bool(outcome.context)
        return outcome


def write(outcomes: Iterable[LoggedOutcome], file: BufferedIOBase) -> None:
    file.writelines(msgspec.json.encode(outcome) + b"\n" for outcome in map(FeatureReferences().shortened, outcomes))
