"""The user's own table: one column is the class, and the others are the context."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.streams.labelled import LabelledStream
from banditd.offline.tables.batch import Batch, listed
from banditd.offline.tables.reader import read_batches
from banditd.offline.tables.values import ColumnTypes, check_case, first_true, identifiers, texts
from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits


class TableStream(LabelledStream):
    def __init__(
        self,
        path: Path,
        label: str,
        *,
        shuffle: bool = True,
        categorical: Sequence[str] = (),
        decimal: str | None = None,
    ) -> None:
        batches = list(read_batches(path, label))
        cells = pa.concat_tables(batch.cells for batch in batches)
        table = batches[0]._replace(cells=cells, lines=np.concatenate([batch.lines for batch in batches]))
        label = table.column_named(label)
        categorical = [table.column_named(name) for name in categorical]
        if table.cells.num_columns == 1:
            raise Invalid(f"{path} has no column but {quoted(label)}. Add columns to use as the context.", "bad_table")
        context = table._replace(cells=table.cells.drop_columns(label))
        self._features = ColumnTypes(categorical=categorical, decimal=decimal).typed(context).combine_chunks()
        self._start = table.location(0)
        super().__init__(self._contexts, *_classes(table, label), shuffle=shuffle)

    def describe(self) -> str:
        """How the file was understood."""
        numbers = [field.name for field in self._features.schema if field.type == pa.float64()]
        categories = [field.name for field in self._features.schema if field.type != pa.float64()]
        kinds = {"Arms": list(map(str, self.arms)), "Numbers": numbers, "Categories": categories}
        lines = (f"{kind}: {listed(names)}" for kind, names in kinds.items() if names)
        return "\n".join([f"Read {self.length:,} rows from {self._start} on.", *lines])

    def _contexts(self, rows: np.ndarray) -> list[Any]:
        return list(self._features.take(rows).to_pylist())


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
