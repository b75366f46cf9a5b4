"""banditd's own format as Parquet: a column for each field of `LoggedOutcome`."""

from collections.abc import Iterable, Iterator
from io import BufferedIOBase, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from banditd.offline.logs.base import Log, Row, id_of
from banditd.offline.logs.jsonl import check_format
from banditd.offline.tables.json_lines import UNREADABLE
from banditd.offline.tables.reader import opened
from banditd.records.logged import FORMAT, FeatureReferences, LoggedOutcome

_FORMAT_KEY = b"banditd.format"
_SCHEMA = pa.schema(
    {
        "format": pa.int32(),
        "id": pa.string(),
        "time": pa.timestamp("us", "UTC"),
        "context": pa.string(),
        "arms": pa.string(),
        "arm": pa.string(),
        "propensity": pa.float64(),
        "reward": pa.float64(),
        "slot": pa.int32(),
        "model_version": pa.int64(),
        "probabilities": pa.list_(pa.float64()),
        "source": pa.string(),
        "baseline": pa.string(),
        "origin": pa.string(),
        "unit": pa.string(),
        "metrics": pa.string(),
        "cursor": pa.string(),
        "rollout": pa.float64(),
        "forced": pa.bool_(),
        "repeat": pa.bool_(),
        "campaign": pa.string(),
    },
    {_FORMAT_KEY: str(FORMAT)},
)
# These have no fixed shape, so they are JSON text. An arm's id is text, and `arms` tells whether it was a number.
_AS_JSON, _ARM_IDS = ("context", "arms", "metrics"), ("arm", "baseline", "unit")
_GROUP_ROWS = 4096


def is_export(path: Path, schema: pa.Schema) -> bool:
    """Whether banditd wrote the file. Its columns decide, since tools that rewrite a file drop its metadata."""
    version = (schema.metadata or {}).get(_FORMAT_KEY, b"")
    if version.isdigit():
        check_format(path, int(version))
    return {"format", "context", "arms", "arm", "reward"} <= set(schema.names)


class ParquetLog(Log):
    unit = "row"

    def rows(self) -> Iterator[Row]:
        references = FeatureReferences()
        with opened(self.path) as parquet:
            assert not isinstance(parquet, TextIOWrapper)
            records = chain.from_iterable(batch.to_pylist() for batch in parquet.iter_batches(_GROUP_ROWS))
            for number, record in enumerate(records, 1):
                try:
                    yield Row(number, references.resolved(self._outcome(record)))
                except (*UNREADABLE, TypeError) as error:
                    raise self.fault(number, error) from None

    def _outcome(self, record: dict[str, Any]) -> LoggedOutcome:
        fields = {name: value for name, value in record.items() if value is not None}
        check_format(self.path, fields.get("format", FORMAT))
        fields |= {name: msgspec.json.decode(fields[name]) for name in _AS_JSON if name in fields}
        outcome = msgspec.convert(fields, LoggedOutcome)
        if numbers := {str(arm): arm for arm in map(id_of, outcome.arms) if isinstance(arm, int)}:
            outcome.arm = numbers.get(str(outcome.arm), outcome.arm)
            outcome.baseline = numbers.get(str(outcome.baseline), outcome.baseline)
        return outcome


def write(outcomes: Iterable[LoggedOutcome], file: BufferedIOBase) -> None:
    records = map(_record, map(FeatureReferences().shortened, outcomes))
    with ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
        while group := list(islice(records, _GROUP_ROWS)):
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))


def _record(outcome: LoggedOutcome) -> dict[str, Any]:
    fields = {name: value for name, value in msgspec.structs.asdict(outcome).items() if value is not None}
    fields |= {name: msgspec.json.encode(fields[name]).decode() for name in _AS_JSON if name in fields}
    return fields | {name: str(fields[name]) for name in _ARM_IDS if name in fields}
