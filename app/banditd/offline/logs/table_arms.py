"""The arm that each row of a table shows, and those that it offers."""

from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.logs.arm_names import KnownArms, one_spelling_each
from banditd.offline.logs.columns import Columns
from banditd.offline.tables.batch import Batch
from banditd.offline.tables.structures import items_in
from banditd.offline.tables.values import TOTALS_PROBLEM, as_typed, check_case, first_true, identifiers, is_total, texts
from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits


class ArmColumns:
    def __init__(self, columns: Columns, listed: list[str]) -> None:
        self._columns, self._listed = columns, listed
        self._shown: set[str] = set()
        self._cases: dict[str, str] = {}
        self.totals_row: Invalid | None = None
        """The refusal of the last row so far, if only it has an arm with a name such as Total."""

    def scan(self, batch: Batch) -> None:
        """Collects the arms shown, unless a flag tells those on offer."""
        if self._listed or self._columns.arms:
            return
        name = self._columns.arm
        played = self._played(batch)
        self._shown.update(pc.unique(played[:-1]).to_pylist())
        last = played[-1].as_py()
        is_sum = is_total(last) and bool(self._shown) and last not in self._shown
        self.totals_row = batch.fault(len(played) - 1, name, TOTALS_PROBLEM) if is_sum else None
        self._shown.add(last)
        check_case(batch, name, identifiers(texts(batch, name, keeps_words=True)), self._cases)
        if len(self._cases) > (most := Limits().max_arms):
            raise Invalid(
                f"{batch.path}: column {quoted(name)} has more than {most:,} different arms. Name the column that "
                "lists each row's offered arms with --arms.",
                "bad_table",
            )

    @property
    def always_offered(self) -> list[str]:
        return self._listed or sorted(set(one_spelling_each(self._shown).values()))

    def of(self, batch: Batch) -> tuple[list[str], list[list[Any]]]:
        """Each row's arm, spelled as in its offer, and each row's offer."""
        played, spellings = self._played(batch).to_pylist(), one_spelling_each(self._shown)
        offers = _offers(batch, self._columns.arms) if self._columns.arms else [self.always_offered] * len(played)
        return [
            spellings.get(arm) or (arm if arm in offer else KnownArms(offer).spelling_of(arm))
            for arm, offer in zip(played, offers, strict=True)
        ], offers

    def _played(self, batch: Batch) -> pa.ChunkedArray:
        name = self._columns.arm
        keeps_words = name in self._columns.categorical or batch.records is not None
        if (row := first_true(pc.is_null(texts(batch, name, keeps_words=keeps_words)))) is not None:
            is_word = texts(batch, name, keeps_words=True)[row].is_valid
            hint = f" If that is an arm's name, pass --categorical {quoted(name)}." if is_word else ""
            raise batch.fault(row, name, f"means a missing arm. Write it there, or delete the row.{hint}")
        return as_typed(batch, name)


def _offers(batch: Batch, name: str) -> list[list[Any]]:
    is_list = pa.types.is_nested(batch.cells[name].type)
    cells = batch.cells[name] if is_list else texts(batch, name)
    if (row := first_true(pc.is_null(cells))) is not None:
        raise batch.fault(row, name, "means a missing list of arms. Write it there, or delete the row.")
    return [list(map(str, cell)) if is_list else _split(cell) for cell in cells.to_pylist()]


@lru_cache(256)
def _split(cell: str) -> list[str]:
    return items_in(cell, by_spaces=True)
