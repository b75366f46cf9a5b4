"""A table's other columns as contexts, in the form that a live request would have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.logs.columns import Columns
from banditd.offline.tables.batch import Batch, folded, listed
from banditd.offline.tables.structures import as_json, structure_in
from banditd.offline.tables.values import ColumnTypes, as_typed, is_text

_WHOLE_CONTEXT = ("context", "features")
_ROWS_AT_ONCE = 1024
_POSTGRES_TRUTHS = {"t": "true", "f": "false"}
_SIGNS = {
    "structure": r"^[\[{]",
    "t": "^t$",
    "neither t nor f": r"^([^tf\\]|[tf].)",
    "NA": "^NA$",
    "padded": r"^0\d$",
}


class ContextColumns:
    def __init__(self, first: Batch, columns: Columns, types: ColumnTypes) -> None:
        self._types, self._are_records = types, first.records is not None
        self.names = [name for name in first.cells.column_names if name not in (*columns.roles, *columns.ignore)]
        self._nested = [name for name in self.names if pa.types.is_nested(first.cells[name].type)]
        self.to_type = [name for name in self.names if name not in self._nested]
        """The columns that `of` needs typed."""
        if self._are_records:  # JSON has its own types, which only a flag overrules.
            self.to_type = [name for name in self.to_type if name in (*columns.categorical, *columns.numeric)]
        self._open = [name for name in self.to_type if name not in types.is_numeric and is_text(first, name)]
        self._signs: dict[str, set[str]] = defaultdict(set)
        self._structured: dict[str, None] = {}
        self._broken: dict[str, None] = {}

    def scan(self, batch: Batch) -> None:
        """What a column holds may show only late in a file, above all in a sorted one."""
        for name in self._open:
            values = pc.unique(as_typed(batch, name))
            self._types.notice_codes(name, values)
            for sign, pattern in _SIGNS.items():
                if pc.any(pc.match_substring_regex(values, pattern)).as_py():
                    self._signs[sign].add(name)

    def of(self, batch: Batch, typed: pa.Table) -> Iterator[dict[str, Any] | None]:
        if not self.names:
            yield from [None] * len(batch.lines)
            return
        for start in range(0, len(batch.lines), _ROWS_AT_ONCE):
            columns = [self._values(batch, typed, name, slice(start, start + _ROWS_AT_ONCE)) for name in self.names]
            wrappers = [name for name in self._structured if folded(name) in _WHOLE_CONTEXT]
            for values in zip(*columns, strict=True):
                context = {name: value for name, value in zip(self.names, values, strict=True) if value is not None}
                for name in wrappers:
                    if isinstance(inner := context.get(name), dict) and not context.keys() & inner.keys() - {name}:
                        del context[name]
                        context |= inner
                yield context

    def _values(self, batch: Batch, typed: pa.Table, name: str, rows: slice) -> list[Any]:
        values: list[Any]
        if name in self._nested:
            values = list(map(as_json, batch.cells[name][rows].to_pylist(maps_as_pydicts="lossy")))
        elif batch.records is not None and name not in self.to_type:
            values = [record.get(name) for record in batch.records[rows]]
        else:
            values = typed[name][rows].to_pylist()
            if name in self._signs["t"] and name not in self._signs["neither t nor f"]:
                return [_POSTGRES_TRUTHS.get(value, value) for value in values]
            if name not in self._signs["structure"]:
                return values
            values = [value and structure_in(value) for value in values]
            if any(isinstance(value, str) and value.startswith(('{"', '["', "{'", "['")) for value in values):
                self._broken[name] = None
        if any(isinstance(value, dict | list) for value in values):
            self._structured[name] = None
        return values

    def notes(self) -> list[str]:
        plain = [name for name in self.to_type if name not in self._structured]
        numbers = [name for name in plain if self._types.is_numeric.get(name)]
        categories = [name for name in plain if name not in numbers]
        kinds: dict[str, Sequence[str]] = {
            "Numbers": numbers,
            "Categories": categories,
            "Objects or lists": list(self._structured),
            "Features, as JSON has them": [name for name in self.names if name not in (*plain, *self._structured)],
            "Warning: cells that are not whole JSON were read as categories in": list(self._broken),
            "Warning: NA was read as missing. If it is a value, pass --categorical for": [
                name for name in categories if name in self._signs["NA"]
            ],
            "Warning: values such as 01 were read as numbers. If they are codes, pass --categorical for": [
                name for name in numbers if name in self._signs["padded"]
            ],
        }
        return [f"{kind}: {listed(names)}" for kind, names in kinds.items() if names]
