"""JSON lines, and those with fields of the user's own as the batches of a table."""

from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from banditd.offline.tables.batch import Batch
from banditd.offline.tables.reader import opened
from banditd.records.errors import Invalid

UNREADABLE = (msgspec.DecodeError, RecursionError)
_BATCH_ROWS, _MOST_NAMES = 1024, 4096
_decode = msgspec.json.Decoder(dict[str, Any]).decode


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


class FlatJson:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A line may leave out a field, so only the whole file tells the columns.
        self._names: dict[str, None] = {}
        for line, record in self._records():
            self._names |= dict.fromkeys(record)
            if len(self._names) > _MOST_NAMES:
                problem = f'there are over {_MOST_NAMES:,} different fields. Put the features in an object, "context".'
                raise Invalid(f"{path}, line {line}: {problem}", "bad_log")

    def batches(self) -> Generator[Batch, None, None]:
        numbered = self._records()
        while part := list(islice(numbered, _BATCH_ROWS)):
            lines, records = zip(*part, strict=True)
            cells = {
                name: pa.array([_text(record.get(name)) for record in records], pa.large_string())
                for name in self._names
            }
            yield Batch(self._path, pa.table(cells), np.array(lines), ",", records)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in numbered_lines(self._path):
            try:
                yield line, _decode(text)
            except UNREADABLE as error:
                raise Invalid(f"{self._path}, line {line}: {explained(error)}.", "bad_log") from None


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
