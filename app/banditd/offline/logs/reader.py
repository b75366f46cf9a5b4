"""Opens a log by its content, whatever its file is called."""

from contextlib import suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from banditd.offline.logs import dsjson, parquet
from banditd.offline.logs.base import Log
from banditd.offline.logs.columns import Columns, constant_propensity
from banditd.offline.logs.folder import FolderLog
from banditd.offline.logs.jsonl import JsonLinesLog
from banditd.offline.logs.stated import StatedPropensityLog
from banditd.offline.logs.table import TableLog
from banditd.offline.logs.vw_text import VwTextLog, is_vw_text
from banditd.offline.tables.json_lines import UNREADABLE
from banditd.offline.tables.reader import opened
from banditd.records.errors import Invalid

# A first line that is damaged must not make JSON lines look like a table.
_JSON_LINES = 3
# Vowpal Wabbit's first label may follow a line for each of many actions.
_HEAD_LINES, _HEAD_CHARACTERS = 1002, 200


def open_log(path: Path, columns: Columns | None = None, *, needs_times: bool = False) -> Log:
    """If it `needs_times`, a table's are looked for under the usual names."""
    flags = columns or Columns()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise Invalid(f"{path} is not a regular file. A log is read more than once, so save it to one file first.")
    log = FolderLog(path) if path.is_dir() else _by_content(path, flags)
    if isinstance(log, TableLog):
        if needs_times:
            log.find_times()
        return StatedPropensityLog(log, log.stated, log.columns.arm) if log.stated else log
    if _names_columns(flags._replace(arms=None) if isinstance(log, VwTextLog) else flags):
        raise Invalid(f"{path} names its own fields. Leave out the flags for a table's columns, such as --arm.")
    stated = constant_propensity(flags.propensity)
    return StatedPropensityLog(log, stated, "arm") if stated else log


def _names_columns(flags: Columns) -> bool:
    propensity = None if constant_propensity(flags.propensity) else flags.propensity
    return flags._replace(propensity=propensity, blank_reward=None) != Columns()


def _by_content(path: Path, flags: Columns) -> Log:
    with opened(path) as content:
        if not isinstance(content, TextIOWrapper):
            is_export = parquet.is_export(path, content.schema_arrow)
            return parquet.ParquetLog(path) if is_export else TableLog(path, flags)
        lines = filter(None, map(str.strip, content))
        head = list(islice(lines, _JSON_LINES))
        starts = head + [line[:_HEAD_CHARACTERS] for line in islice(lines, _HEAD_LINES)]
    first = head[0] if head else ""
    if first.startswith(dsjson.CHECKPOINT):
        return dsjson.DsjsonLog(path, flags.blank_reward)
    if first == "[" or first.startswith("[{"):
        raise Invalid(f"{path} is one JSON list. Write each record on a line of its own, as `jq -c '.[]'` does.")
    if (fields := _first_object(head)) is not None:
        return _json_log(path, fields, flags)
    if is_vw_text(starts):
        return VwTextLog(path, [arm.strip() for arm in flags.arms.split(",")] if flags.arms else ())
    return JsonLinesLog(path) if first.startswith("{") else TableLog(path, flags)


def _first_object(lines: list[str]) -> dict[str, Any] | None:
    for line in lines:
        with suppress(*UNREADABLE):
            return msgspec.json.decode(line, type=dict[str, Any])
    return None


def _json_log(path: Path, fields: dict[str, Any], flags: Columns) -> Log:
    has_format, has_arms = type(fields.get("format")) is int, {"arm", "arms"} <= fields.keys()
    if dsjson.is_dsjson(fields) and not has_format:
        return dsjson.DsjsonLog(path, flags.blank_reward)
    # With one of the two, it is more likely a flawed file of banditd's own than a table, unless flags say otherwise.
    if (has_format and has_arms) or ((has_format or has_arms) and not _names_columns(flags)):
        return JsonLinesLog(path, flags.blank_reward)
    return TableLog(path, flags, is_json=True)
