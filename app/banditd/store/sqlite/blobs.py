"""Blobs as files, in one folder for each generation of a bandit."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from banditd.store import base
from banditd.store.base import Lease
from banditd.store.sqlite.database import Database, translated_errors
from banditd.store.sqlite.tables import (
    Head,
    fenced,
)
from banditd.store.sqlite.wal import sync_path

DRAFT = "draft-"  # The prefix of a file that is still being written.


def blob_folder(database: Database, log: int, generation: int) -> Path:
    return database.folder / "snapshots" / f"{log}-{generation}"


def drop_all(database: Database, head: Head) -> None:
    shutil.rmtree(blob_folder(database, head.log, head.generation), ignore_errors=True)


@dataclass
class SqliteBlobs:
    _database: Database

    def _folder(self, name: str) -> Path:
        rows = self._database.query("SELECT log, generation FROM logs WHERE name = ?", [name])
        return blob_folder(self._database, *(rows[0] if rows else (0, 0)))

    def get(self, name: str, key: str) -> bytes | None:
        try:
            return (self._folder(name) / key).read_bytes()
        except OSError:  # An unreadable file is a damaged snapshot, not an outage: an older one may do.
            return None

    def keys(self, name: str, prefix: str) -> list[str]:
        with translated_errors():
            return [path.name for path in self._folder(name).glob(f"{prefix}*")]

    def put(self, lease: Lease, key: str, data: bytes) -> None:
        # These are rewritten too often to sync, and a learner can always make them again.
        durable, draft = (
            key not in (base.MODEL, base.ARM_SHARES, base.TALLY, base.LEDGER, base.RECOMMENDER),
            self._folder(lease.name) / f"{DRAFT}{lease.token.partition(':')[0]}",
        )
        with translated_errors():
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                if durable:
                    sync_path(draft)
                with fenced(self._database, lease):
                    draft.replace(draft.with_name(key))
            finally:
                draft.unlink(missing_ok=True)
            if durable:
                self._database.sync()  # A checkpoint must not outlive the log that it has read.
                sync_path(draft.parent)

    def drop(self, lease: Lease, keys: Sequence[str]) -> None:
        for key in keys:
            with fenced(self._database, lease) as (_, head):
                (blob_folder(self._database, head.log, head.generation) / key).unlink(missing_ok=True)
