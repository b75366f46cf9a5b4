"""One process commits while another folds SQLite's write-ahead log without a pause, which triggers the WAL-reset bug.

`--unguarded` folds with plain checkpoints instead, to show that this machine's SQLite has the bug.
"""

import multiprocessing
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from banditd.records.errors import Unavailable
from banditd.store.sqlite.database import Database
from loadtest.script import Row, bounded, new_parser, print_table, run_script


def fold(path: Path, until: float, guarded: bool) -> None:
    with closing(Database(path)) as database, closing(sqlite3.connect(path, 0.02)) as plain:
        database.prepare_for_writing()
        while time.monotonic() < until:
            with suppress(Unavailable, sqlite3.DatabaseError):
                if guarded:
                    database.fold_wal(restart_bytes=0)
                else:
                    for mode in ("PASSIVE", "PASSIVE", "PASSIVE", "RESTART"):
                        plain.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()


def race(folder: Path, seconds: float, guarded: bool = True) -> Row:
    path, until, committed, largest_wal = folder / "race.sqlite", time.monotonic() + seconds, 0, 0
    folder_process = multiprocessing.get_context("spawn").Process(target=fold, args=[path, until, guarded])
    with closing(Database(path)) as database:
        database.prepare_for_writing()
        with database.transaction() as db:
            db.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, body BLOB)")
        folder_process.start()
        try:
            while time.monotonic() < until:
                with database.transaction() as db:
                    db.execute("INSERT INTO rows VALUES (?, zeroblob(300))", [committed])
                committed += 1
                largest_wal = max(largest_wal, path.with_name("race.sqlite-wal").stat().st_size)
            folder_process.join()
            lost = committed - database.query("SELECT count(*) FROM rows")[0][0]
            integrity = database.query("PRAGMA integrity_check(1)")[0][0]
        except Unavailable as error:
            lost, integrity = "unknown", str(error)
        folder_process.join()
    return {"Committed": committed, "Lost": lost, "Integrity": integrity[:60], "Largest WAL, MB": largest_wal / 1e6}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=bounded(int, 1, 100), default=10, help="races")
    parser.add_argument("--seconds", type=bounded(float, 1, 600), default=40, help="of each")
    parser.add_argument("--folder", default="/dev/shm", help="where the databases go")
    parser.add_argument("--unguarded", action="store_true", help="fold with plain checkpoints")
    options, rows = parser.parse_args(), []
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            rows.append(race(Path(folder), options.seconds, not options.unguarded))
    print_table(f"SQLite {sqlite3.sqlite_version}, {options.seconds:g} s a run", rows)


if __name__ == "__main__":
    run_script(main)
