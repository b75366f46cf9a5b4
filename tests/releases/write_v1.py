"""Writes the folder v1, which writing.py describes. From the root of the checkout, with redis-server installed:

    release=$(mktemp -d) && git archive ec9774b | tar -x -C $release
    PYTHONPATH=$release/app:$release/tests python tests/releases/write_v1.py tests/releases/v1

The log's time is all that this script writes into a store itself.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from writing import CONFIGS, STORES, RedisData, empty_store, exports_in, write_folder, write_store


def set_log_time(data, milliseconds):
    if isinstance(data, RedisData):
        for key in data.server.client.keys("banditd:{*}:state"):
            data.server.client.hset(key, "time", milliseconds)
        return
    with closing(sqlite3.connect(data.folder / "banditd.sqlite", timeout=60)) as db, db:
        db.execute("UPDATE bandits SET time = ?", [milliseconds])


def main(out):
    with tempfile.TemporaryDirectory() as temporary:
        scratch, expected = Path(temporary), {}
        for store in STORES:
            folder, exports = scratch / "stored" / store, exports_in(out) if store == "sqlite" else []
            with empty_store(store, scratch) as data:
                expected[store] = write_store(data, CONFIGS, partial(set_log_time, data), scratch, folder, exports)
        write_folder(out, scratch / "stored", expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
