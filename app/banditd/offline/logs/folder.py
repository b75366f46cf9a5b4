"""A folder of exported Parquet files, read as one log."""

from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path

from banditd.offline.logs.base import Log, Row
from banditd.offline.logs.parquet import ParquetLog, is_export
from banditd.offline.tables.reader import opened
from banditd.records.errors import Invalid


class FolderLog(Log):
    unit = "row"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Listed once, so that every pass reads the same rows while a follower adds more.
        self._files = sorted(path.rglob("[!._]*.parquet"))
        if not self._files:
            raise Invalid(f"{path} is a folder with no Parquet file. Give a log, or a folder of `export --follow`.")

    def rows(self) -> Iterator[Row]:
        number = 0
        for file in self._files:
            with opened(file) as content:
                if isinstance(content, TextIOWrapper) or not is_export(file, content.schema_arrow):
                    raise Invalid(f"{file} was not written by `banditd export`. Give a table as one file.")
            for row in ParquetLog(file).rows():
                yield row._replace(line=(number := number + 1))

    def notes(self) -> list[str]:
        gaps = [f"Outcomes may be missing: see {gap}." for gap in sorted(self.path.glob("_gap-*"))]
        return [f"Read {len(self._files):,} files of the folder, in the order of their names.", *gaps]
