"""A table's columns as features, in the form that a live request would have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import Batch, listed
from banditd.offline.tables.structures import as_json, items_in, literal_in, looks_like_lists, structure_in
from banditd.offline.tables.values import ColumnTypes, as_typed, is_text, texts
from banditd.records.errors import Invalid, quoted

_POSTGRES_TRUTHS = {"t": "true", "f": "false"}
_SAMPLE = 500
_SIGNS = {
    "structure": r"""^[\[{]|^\(['"]""",
    "t": "^t$",
    "f": "^f$",
    "neither t nor f": r"^([^tf\\]|[tf].)",
    "NA": "^NA$",
    "padded": r"^0\d$",
    "separator": "[|;,]",
    "bar": r"^[^\[{].*\|",
    "separator but no bar": r"^[^\[{(|][^|]*[;,][^|]*$",
    "space": " ",
}


class Kinds(NamedTuple):
    """The flags that say what columns hold."""

    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    lists: Sequence[str] = ()
    decimal: str | None = None

    def spelled_as_in(self, batch: Batch) -> "Kinds":
        categorical, numeric, lists = map(batch.columns_matching, (self.categorical, self.numeric, self.lists))
        if twice := [name for name in lists if name in numeric]:
            raise Invalid(f"Both --list and --numeric name {listed(twice)}. Leave out one.")
        return Kinds(categorical, numeric, lists, self.decimal)


class FeatureColumns:
    def __init__(
        self, first: Batch, names: list[str], kinds: Kinds, numbers: Sequence[str] = (), *, lone_t_is_true: bool = False
    ) -> None:
        """`numbers` are other columns, such as a reward, which must hold numbers and share the file's decimal mark."""
        self._truths = "t" if lone_t_is_true else "tf"
        """What a column must hold to be Postgres's true and false."""
        self.names, self._lists = names, [name for name in names if name in kinds.lists]
        self.types = ColumnTypes(
            categorical=[*kinds.categorical, *self._lists], numeric=[*numbers, *kinds.numeric], decimal=kinds.decimal
        )
        self._nested = [name for name in names if pa.types.is_nested(first.cells[name].type)]
        self.to_type = [name for name in names if name not in (*self._nested, *self._lists)]
        """The columns that `values` needs typed."""
        if first.records is not None:  # JSON has its own types, which only a flag overrules.
            self.to_type = [name for name in self.to_type if name in self.types.is_numeric]
        self._open = [name for name in self.to_type if name not in self.types.is_numeric and is_text(first, name)]
        self._signs: dict[str, set[str]] = defaultdict(set)
        self._structured = dict.fromkeys([*self._nested, *self._lists])
        self._broken: dict[str, None] = {}

    def scan(self, batch: Batch) -> None:
        """What a column holds may show only late in a file, above all in a sorted one."""
        for name in (*self._open, *(name for name in self._lists if name not in self._nested)):
            values = pc.unique(as_typed(batch, name)).drop_null()
            self.types.notice(name, values)
            for sign, pattern in _SIGNS.items():
                if pc.any(pc.match_substring_regex(values, pattern)).as_py():
                    self._signs[sign].add(name)
            if name in self._signs["separator"] and looks_like_lists(name, values[:_SAMPLE].to_pylist()):
                self._signs["lists"].add(name)

    def values(self, batch: Batch, typed: pa.Table, name: str) -> list[Any]:
        """None is missing. `typed` has the batch's rows as `types` gives them."""
        if name in self.to_type:
            return self.decoded(name, typed[name].to_pylist())
        if name in self._nested:
            values = list(map(as_json, batch.cells[name].to_pylist(maps_as_pydicts="lossy")))
        elif batch.records is not None:
            values = [record.get(name) for record in batch.records]
        else:
            values = self.types.texts(batch, name).to_pylist()
        return [value and items_in(value) for value in values] if name in self._lists else self._noted(name, values)

    def decoded(self, name: str, values: list[Any]) -> list[Any]:
        """For values of a typed column."""
        if all(name in self._signs[truth] for truth in self._truths) and name not in self._signs["neither t nor f"]:
            return [_POSTGRES_TRUTHS.get(value, value) for value in values]
        if name not in self._signs["structure"] or self.types.is_numeric.get(name):
            return values
        values = [value and structure_in(value) for value in values]
        if any(isinstance(value, str) and value.startswith(('{"', '["', "{'", "['")) for value in values):
            self._broken[name] = None
        return self._noted(name, values)

    @property
    def rewritten(self) -> list[str]:
        """The columns of text for which `values_in_keys` may differ from `values`."""
        structured = [name for name in self._signs["structure"] if not self.types.is_numeric.get(name)]
        priced = filter(self.types.prices.unit_of, self._open)
        return [name for name in (*structured, *priced, *self._lists) if name not in self._nested]

    def values_in_keys(self, batch: Batch, typed: pa.Table, name: str) -> list[Any]:
        """Servers hold import keys that were made from the text of prices, and of all but the plainest lists."""
        if name not in self.rewritten:
            return self.values(batch, typed, name)
        if batch.records is not None:
            return [record.get(name) for record in batch.records]
        return [cell and literal_in(cell) for cell in texts(batch, name).to_pylist()]

    def _noted(self, name: str, values: list[Any]) -> list[Any]:
        if any(isinstance(value, dict | list) for value in values):
            self._structured[name] = None
        return values

    def notes(self) -> Iterator[str]:
        """How the columns were understood, once their values have been read."""
        plain = [name for name in self.to_type if name not in self._structured]
        numbers = [name for name in plain if self.types.is_numeric.get(name)]
        categories = [name for name in plain if name not in numbers]
        signs, prices = self._signs, self.types.prices
        kinds: dict[str, Sequence[str]] = {
            "Numbers": numbers,
            "Categories": categories,
            "Objects or lists": list(self._structured),
            "Features, as JSON has them": [name for name in self.names if name not in (*plain, *self._structured)],
            "Warning: cells that are not whole JSON were read as categories in": list(self._broken),
            "Warning: NA was read as missing. If it is a value, pass --categorical for": [
                name for name in categories if name in signs["NA"]
            ],
            "Warning: values such as 01 were read as numbers. If they are codes, pass --categorical for": [
                name for name in numbers if name in signs["padded"]
            ],
            "Warning: prices were read as categories. For numbers, give every cell an amount in one currency in": [
                name for name in categories if prices.is_mixed(name)
            ],
            "Warning: prices that could have decimals or thousands were read as categories. Pass --decimal for": (
                self.types.ambiguous_prices
            ),
            "Warning: a cell with no bar was split at its commas. If an item has a comma, end its cell with a bar in": [
                name for name in self._lists if name in signs["bar"] & signs["separator but no bar"]
            ],
            "Warning: spaces do not split a list, so each cell is one item. Put bars or commas between items in": [
                name for name in self._lists if name in signs["space"] - signs["separator"] - signs["structure"]
            ],
        }
        yield from (f"{kind}: {listed(names)}" for kind, names in kinds.items() if names)
        for name in categories:
            if name in signs["lists"] and not prices.is_mixed(name):
                yield (
                    f"Warning: {quoted(name)} seems to hold lists, and each cell was read as one category. "
                    f"Pass --list {quoted(name)} to split them, or --categorical {quoted(name)} if that is right."
                )
