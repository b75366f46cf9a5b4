from dataclasses import dataclass

from banditd.store import base
from banditd.store.base import Lease
from banditd.store.sqlite.blobs import DRAFT, SqliteBlobs
from banditd.store.sqlite.database import Database, insert
from banditd.store.sqlite.records import expire
from banditd.store.sqlite.tables import fenced, head_of, now


@dataclass
class SqliteLeases:
    _database: Database
    _blobs: SqliteBlobs

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        self._database.tend_reserve()
        self._database.fold_wal()
        expire(self._database)
        # This sync also bounds how long a decision that no reward follows stays off the disk.
        with self._database.transaction(synced=True) as db:
            insert(db, "learners", [(learner, 0 if leaving else now() + base.LEASE_MS)])
            db.execute("DELETE FROM learners WHERE alive_until - ? NOT BETWEEN 0 AND ?", [now(), base.LONGEST_LEASE_MS])
            return [alive for (alive,) in db.execute("SELECT id FROM learners")]

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        with self._database.transaction() as db:
            taken = db.execute(
                "UPDATE logs SET leases = leases + 1, holder = ?1, token = (leases + 1) || ':' || ?1,"
                " held_until = ?2 + ?3 WHERE name = ?4 AND generation = ?5"
                " AND (holder = ?1 OR held_until - ?2 NOT BETWEEN 0 AND ?6)",
                [learner, now(), base.LEASE_MS, name, generation, base.LONGEST_LEASE_MS],
            ).rowcount
            lease = Lease(name, str(head_of(db, name).token)) if taken else None
        if lease:  # A learner that died may have left a file half written.
            self._blobs.drop(lease, self._blobs.keys(name, DRAFT))
        return lease

    def renew(self, lease: Lease, *, release: bool = False) -> None:
        with fenced(self._database, lease) as (db, head):
            token, until = (None, 0) if release else (lease.token, now() + base.LEASE_MS)
            db.execute("UPDATE logs SET token = ?, held_until = ? WHERE log = ?", [token, until, head.log])

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        if model is not None:
            self._blobs.put(lease, base.MODEL, model)
        with fenced(self._database, lease) as (db, head):
            db.execute(
                "UPDATE logs SET status = ?, read_up_to = ?, touched = ? WHERE log = ?",
                [status, position, now(), head.log],
            )
