"""Objects and lists in a table's cells."""

import ast
import csv
import math
import re
import warnings
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from banditd.offline.tables.batch import folded

_POSTGRES_ARRAY = re.compile(r"\{([^{}\"':=]+)\}")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = rf"(?:{_STRING}|[-+]?\.?\d[\d.]*+(?:e[-+]?\d+)?|nan|None|True|False)"
# pandas writes a list that came from Parquet as NumPy prints it, with no commas. Python would join its strings.
_NUMPY_ARRAY = re.compile(rf"\[\s*{_ITEM}(?:\s+{_ITEM})*\s*\]")
_NOT_LITERAL = re.compile(rf"({_STRING})|\bnp\.\w+|\b(nan)\b")
_QUOTED_POSTGRES_ARRAY = re.compile(r"""\{(?:(?:"(?:[^"\\]|\\.)*+"|[^{}"',:=]++)(?:,|(?=\})))+\}""")
_SEPARATORS = "|;,"
_USUAL_LISTS = ("tags", "genres", "categories", "keywords", "labels")


def structure_in(cell: str) -> Any:
    """The object or list that JSON, Python, pandas or Postgres wrote there, or else the text itself."""
    if cell[:1] + cell[-1:] not in ("{}", "[]") and not (cell.startswith(("('", '("')) and "," in cell):
        return cell
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    if array := _POSTGRES_ARRAY.fullmatch(cell):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(f"[{array[1]}]")
        return [item.strip() for item in array[1].split(",")]
    source = f"[{','.join(re.findall(_ITEM, cell))}]" if _NUMPY_ARRAY.fullmatch(cell) else cell
    source = _NOT_LITERAL.sub(lambda found: found[1] or ("None" if found[2] else ""), source)
    with suppress(SyntaxError, ValueError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
        if not isinstance(found := ast.literal_eval(source), str):
            return as_json(found)
    if _QUOTED_POSTGRES_ARRAY.fullmatch(cell):
        return next(csv.reader([" ".join(cell[1:-1].splitlines())], escapechar="\\"))
    return cell


def items_in(cell: Any, *, by_spaces: bool = False) -> list[str]:
    """A cell that is known to be a list. Text is split at its bars, or else at its semicolons, or else at commas."""
    found = structure_in(cell) if isinstance(cell, str) else cell
    items = [item for item in (found if isinstance(found, list) else [found]) if item is not None]
    # Any other number keeps its spelling, such as 1.50.
    if not isinstance(cell, str) or (isinstance(found, list) and all(type(item) in (str, int) for item in items)):
        return list(map(str, items))
    is_wrapped = cell[:1] + cell[-1:] in ("[]", "{}", "()" if by_spaces else "[]")
    inner = cell[1:-1] if is_wrapped else cell
    separator = next((mark for mark in _SEPARATORS if mark in inner), None if by_spaces else ",")
    quotes = "'\"" if is_wrapped or by_spaces else ""
    return [item for part in inner.split(separator) if (item := part.strip().strip(quotes))]


def looks_like_lists(name: str, cells: list[str]) -> bool:
    """Whether a column's different `cells` seem to be lists with separators. Titles and prose have commas too."""
    several = [cell for cell in cells if cell[:1] not in "[{" and any(mark in cell for mark in _SEPARATORS)]
    if not several or folded(name) in _USUAL_LISTS:
        return bool(several)
    if 10 * sum(bool(re.search(r"\S\|\S", cell)) for cell in several) >= len(cells):
        return True
    items = Counter(item for cell in cells for item in items_in(cell))
    return 3 * len(several) >= len(cells) and 2 * len(items) <= items.total() and max(map(len, items), default=99) <= 40


def as_json(value: Any) -> Any:
    """Without nulls in objects, since a Parquet struct has every field in every row."""
    if isinstance(value, dict):
        return {str(name): as_json(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple | set):
        return list(map(as_json, sorted(value, key=str) if isinstance(value, set) else value))
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
