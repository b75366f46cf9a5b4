"""banditd's own format: one `LoggedOutcome` a line."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import msgspec

from banditd.offline.logs.base import Log, Row
from banditd.offline.tables.reader import opened
from banditd.records.errors import NewerFormat
from banditd.records.logged import FORMAT, FeatureReferences, LoggedOutcome

UNREADABLE = (msgspec.DecodeError, RecursionError)


class Versioned(msgspec.Struct):
    format: int


_decode = msgspec.json.Decoder(LoggedOutcome).decode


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


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Any may start with a byte order mark, if files were joined end to end."""
    with opened(path) as text:
        for number, line in enumerate(text, 1):
            if content := line.lstrip("\ufeff").strip():
                yield number, content


def explained(error: Exception) -> str:
    if isinstance(error, msgspec.ValidationError):
        return str(error)
    return f"not one whole JSON object ({error}). Write each record on a line of its own, with null for NaN"


class JsonLinesLog(Log):
    def rows(self) -> Iterator[Row]:
        references = FeatureReferences()
        for number, line in numbered_lines(self.path):
            try:
                yield Row(number, references.resolved(decode(line, self.path)))
            except UNREADABLE as error:
                hint = f'. Each line needs "format": {FORMAT}, "arms", "arm" and "reward"'
                raise self.fault(number, explained(error) + (hint if "missing" in str(error) else "")) from None


def write(outcomes: Iterable[LoggedOutcome], file: BufferedIOBase) -> None:
    file.writelines(msgspec.json.encode(outcome) + b"\n" for outcome in map(FeatureReferences().shortened, outcomes))
