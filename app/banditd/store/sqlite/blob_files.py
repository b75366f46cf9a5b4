"""The SQLite store's blobs: files, in one folder for each generation of a bandit."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from banditd.store.sqlite.database import sync_path, translated_errors


class SnapshotFiles:
    def __init__(self, data_folder: Path, log: int, generation: int) -> None:
        self._folder = data_folder / "snapshots" / f"{log}-{generation}"

    def keys(self) -> list[str]:
        with translated_errors():
            return [path.name for path in self._folder.glob("*")]

    def read(self, key: str) -> bytes | None:
        try:
            return (self._folder / key).read_bytes()
        except OSError:  # An unreadable file is a damaged snapshot, not an outage: an older one may do.
            return None

    @contextmanager
    def draft(self, writer: str, data: bytes, *, synced: bool) -> Iterator[Path]:
        """A whole file, which is removed unless it is renamed meanwhile."""
        path = self._folder / f"draft-{writer}"
        with translated_errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                path.write_bytes(data)
                if synced:
                    sync_path(path)
                yield path
            finally:
                path.unlink(missing_ok=True)

    def sync_names(self) -> None:
        with translated_errors():
            sync_path(self._folder)

    def drop(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def drop_all(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
