"""The one way in which logs, catalogues, events and replay open a table."""

from collections.abc import Generator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from banditd.offline.tables.batch import Batch
from banditd.offline.tables.json_lines import FlatJson
from banditd.offline.tables.reader import read_batches

_MOST_WARNINGS = 5


class Table:
    def __init__(self, path: Path, column: str, *, is_json: bool = False) -> None:
        """The header is the row that names `column`."""
        self._read = FlatJson(path).batches if is_json else partial(read_batches, path, column)
        self.warnings: list[str] = []
        """Of quoted cells that may have swallowed rows, among the batches read so far."""

    def batches(self) -> Generator[Batch, None, None]:
        with closing(self._read()) as batches:
            for batch in batches:
                self.warnings = list(dict.fromkeys([*self.warnings, *batch.warnings]))[:_MOST_WARNINGS]
                yield batch

    @cached_property
    def first(self) -> Batch:
        with closing(self.batches()) as batches:
            return next(batches)

    def whole(self) -> Batch:
        batches = list(self.batches())
        return batches[0]._replace(
            cells=pa.concat_tables(batch.cells for batch in batches),
            lines=np.concatenate([batch.lines for batch in batches]),
            records=batches[0].records and [record for batch in batches for record in batch.records or ()],
        )
