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
_NOT_LITERAL = re.compile(rf"({_STRING})|\bnp\.\w+(?=\()|\b(?:np\.)?(nan)\b")
_QUOTED_POSTGRES_ARRAY = re.compile(r"""\{(?:(?:"(?:[^"\\]|\\.)*+"|[^{}"',:=]++)(?:,|(?=\})))+\}""")
_SEPARATORS = "|;,"
_USUAL_LISTS = ("tags", "genres", "categories", "keywords", "labels")


def structure_in(cell: str) -> Any:
    """The object or list that JSON, Python, pandas or Postgres wrote there, or else the text itself."""
    ends = cell[:1] + cell[-1:]
    if ends == "()" and cell[1] in "'\"" and "," in cell:
        source = f"[{cell[1:-1]}]"
    elif ends in ("{}", "[]"):
        source = f"[{','.join(re.findall(_ITEM, cell))}]" if _NUMPY_ARRAY.fullmatch(cell) else cell
    else:
        return cell
    if isinstance(found := literal_in(source), str):
        found = literal_in(_NOT_LITERAL.sub(lambda word: word[1] or ("None" if word[2] else ""), source))
    if not isinstance(found, str):
        return found
    if _QUOTED_POSTGRES_ARRAY.fullmatch(cell):
        return next(csv.reader([" ".join(cell[1:-1].splitlines())], escapechar="\\"))
    return cell


def literal_in(cell: str) -> Any:
    """Only the plainest of those forms. Import keys are made from it, so what it gives must never change."""
    if cell[:1] + cell[-1:] not in ("{}", "[]"):
        return cell
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    if array := _POSTGRES_ARRAY.fullmatch(cell):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(f"[{array[1]}]")
        return [item.strip() for item in array[1].split(",")]
    with suppress(SyntaxError, ValueError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
        return as_json(ast.literal_eval(cell))
    return cell


def items_in(cell: Any, *, by_spaces: bool = False) -> list[str]:
    """A cell that is known to be a list. Text is split at its bars, or else at its semicolons, or else at commas."""
    # Braces with no quotes in them may hold any separator, as in {a|b}.
    found = structure_in(cell) if isinstance(cell, str) and not _POSTGRES_ARRAY.fullmatch(cell) else cell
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
