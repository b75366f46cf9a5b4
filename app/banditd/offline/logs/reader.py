"""Opens a log by its content, whatever its file is called."""

from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path

import msgspec

from banditd.offline.logs import dsjson, parquet
from banditd.offline.logs.base import Log
from banditd.offline.logs.columns import Columns
from banditd.offline.logs.jsonl import UNREADABLE, JsonLinesLog
from banditd.offline.logs.table import TableLog
from banditd.offline.tables.reader import opened
from banditd.records.errors import Invalid


def open_log(path: Path, columns: Columns | None = None) -> Log:
    columns = columns or Columns()
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file. A log is read more than once, so save it to one file first.")
    kind = _kind(path)
    if kind is None:
        return TableLog(path, columns)
    if columns != Columns():
        raise Invalid(f"{path} names its own fields. Leave out the flags for a table's columns, such as --arm.")
    return kind(path)


def _kind(path: Path) -> type[Log] | None:
    """None for a table."""
    with opened(path) as content:
        if not isinstance(content, TextIOWrapper):
            return parquet.ParquetLog if parquet.is_export(path, content.schema_arrow) else None
        first = next(filter(None, map(str.strip, content)), "")
    if first.startswith(dsjson.CHECKPOINT):
        return dsjson.DsjsonLog
    if first == "[" or first.startswith("[{"):
        raise Invalid(f"{path} is one JSON list. Write each record on a line of its own, as `jq -c '.[]'` does.")
    if not first.startswith("{"):
        return None
    with suppress(*UNREADABLE):
        if dsjson.KEYS & (keys := msgspec.json.decode(first).keys()) and "format" not in keys:
            return dsjson.DsjsonLog
    return JsonLinesLog
