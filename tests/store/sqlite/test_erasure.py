"""An erased id leaves the database's file, whichever way SQLite was built."""

import re
import sqlite3

import pytest

from support.calls import Bandit, ok
from support.service import InProcessService


@pytest.mark.slow
def test_no_erased_id_is_readable_in_the_file(tmp_path, monkeypatch):
    def connect_as_upstream_builds_do(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")  # Debian's build has it on, which would hide the fault.
        return connection

    connect, units = sqlite3.connect, [f"person-{at:03}@example.com" for at in range(300)]
    monkeypatch.setattr(sqlite3, "connect", connect_as_upstream_builds_do)
    with InProcessService({"data_dir": tmp_path}, retention_seconds=60) as service:
        bandit = Bandit(service).put(sticky_seconds=3600)
        # The learner, on a connection of its own, trims the first round's entries before anyone is erased.
        for _ in range(2):
            for _ in range(3):
                service.pass_time(4000)
                service.learn()
            requests = [{"bandit": bandit.name, "unit": unit, "context": {"bio": "x" * 200}} for unit in units]
            made = ok(service.http.post("/decide/batch", json={"requests": requests}))["results"]
            bandit.reward_many(made, [1] * len(made))
        for unit in units[1:]:
            assert ok(service.http.delete(f"/units/{unit}"))["entries"]
    readable = set(re.findall(rb"person-\d+@example\.com", (tmp_path / "banditd.sqlite").read_bytes()))
    assert readable == {units[0].encode()}
