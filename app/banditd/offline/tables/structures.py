"""Objects and lists in a table's cells."""

import ast
import math
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

_POSTGRES_ARRAY = re.compile(r"\{([^{}\"':=]+)\}")


def structure_in(cell: str) -> Any:
    """The object or list that JSON, Python or Postgres wrote there, or else the text itself."""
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


def as_json(value: Any) -> Any:
    """Without nulls in objects, since a Parquet struct has every field in every row."""
    if isinstance(value, dict):
        return {str(name): as_json(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple | set):
        return list(map(as_json, sorted(value, key=str) if isinstance(value, set) else value))
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
