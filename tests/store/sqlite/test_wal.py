import fcntl
import sqlite3
from contextlib import closing

import pytest

from banditd.store.sqlite import database as module
from banditd.store.sqlite.database import Database
from loadtest.load.wal_race import race


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MOST_WAL_BYTES", 1 << 20)
    with closing(Database(tmp_path / "db")) as opened:
        opened.prepare_for_writing()
        with opened.transaction() as db:
            db.execute("CREATE TABLE rows (body BLOB)")
        yield opened


def add_row(database):
    with database.transaction() as db:
        db.execute("INSERT INTO rows VALUES (zeroblob(20000))")


def test_with_no_learner_the_writer_keeps_the_log_bounded(database, tmp_path):
    sizes = []
    for _ in range(500):
        add_row(database)
        sizes.append((tmp_path / "db-wal").stat().st_size)
    assert 1 << 20 <= max(sizes) < 1.1 * (1 << 20)
    assert database.query("SELECT count(*) FROM rows") == [(500,)]


def test_every_checkpoint_runs_beside_a_transaction_and_none_is_automatic(database):
    wal, guarded = database._wal, []
    wal._folder.set_trace_callback(lambda _: guarded.append(wal._guard.in_transaction))
    add_row(database)
    database.fold_wal(restart_bytes=0)
    assert guarded == [True] * 3
    with database.transaction() as db:
        assert db.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]


@pytest.mark.slow
def test_folding_without_a_pause_loses_no_commit(tmp_path):
    result = race(tmp_path, seconds=5)
    assert (result["Lost"], result["Integrity"], result["Committed"] > 0) == (0, "ok", True)


def test_where_fsync_is_not_enough_a_sync_is_a_full_one(database, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    database.sync()
    assert calls == [51]


def test_a_busy_writer_does_not_fail_a_fold(database, tmp_path):
    add_row(database)
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        database.fold_wal(restart_bytes=0)
    assert (tmp_path / "db").stat().st_size > 20000
