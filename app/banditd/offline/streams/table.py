"""The user's own table: one column is the class, and the others are the context."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from banditd.offline.streams.labelled import LabelledStream
from banditd.offline.tables.batch import Batch, listed
from banditd.offline.tables.features import FeatureColumns, Kinds
from banditd.offline.tables.reader import is_json_lines
from banditd.offline.tables.table import Table
from banditd.offline.tables.values import check_case, first_true, identifiers, texts
from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits

_SAMPLE = 2000


class TableStream(LabelledStream):
    def __init__(
        self,
        path: Path,
        label: str,
        *,
        shuffle: bool = True,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        lists: Sequence[str] = (),
        decimal: str | None = None,
    ) -> None:
        # A pipe can be read only once.
        self._table = Table(path, label, is_json=path.is_file() and is_json_lines(path))
        whole = self._table.whole()
        label = whole.column_named(label)
        left_out = [label, *whole.columns_matching(ignore)]
        names = [name for name in whole.cells.column_names if name not in left_out]
        if not names:
            raise Invalid(
                f"{path} has no column but {listed(left_out)}. Add columns to use as the context.", "bad_table"
            )
        self._features = FeatureColumns(whole, names, Kinds(categorical, numeric, lists, decimal).spelled_as_in(whole))
        self._features.scan(whole)
        self._typed = self._features.types.typed(whole.select(self._features.to_type)).combine_chunks()
        self._rest = whole._replace(cells=whole.cells.drop_columns(self._features.to_type).combine_chunks())
        super().__init__(self._contexts, *_classes(whole, label), shuffle=shuffle)

    def describe(self) -> str:
        """How the file was understood."""
        self._contexts(np.linspace(0, self.length - 1, min(self.length, _SAMPLE), dtype=int))
        read = f"Read {self.length:,} rows from {self._rest.location(0)} on."
        arms = f"Arms: {listed(list(map(str, self.arms)))}"
        return "\n".join([read, arms, *self._features.notes(), *self._table.warnings])

    def _contexts(self, rows: np.ndarray) -> list[Any]:
        rest, names = self._rest.take(rows), self._features.names
        typed = self._typed.take(rows) if self._features.to_type else self._typed
        columns = [self._features.values(rest, typed, name) for name in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _classes(table: Batch, label: str) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the classes, and the classes as they first appear."""
    cells = texts(table, label)
    if (row := first_true(pc.is_null(cells))) is not None:
        raise table.fault(row, label, "means a missing label. Write the row's class there, or delete the row.")
    cells = identifiers(cells)
    encoded = cells.combine_chunks().dictionary_encode()
    labels, classes = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    most = Limits().max_arms
    if not 2 <= len(classes) <= most:
        raise Invalid(
            f"{table.path}: a label takes from 2 to {most:,} different values, and column {quoted(label)} has "
            f"{len(classes):,}. Choose a column of classes.",
            "bad_table",
        )
    check_case(table, label, cells, {})
    return labels, classes
