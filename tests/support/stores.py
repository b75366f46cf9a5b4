"""Each store as an operator can reach it from outside, to break it. All that tests know of its layout is here."""

import re
import resource
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext

import redis

from banditd.records.events import REWARD
from support.servers import RedisServer, paused

_CHECKPOINT_PART = re.compile(r"checkpoint-\d+\.(\d+|manifest)")
_GARBAGE = b"\xff not an event"


class _Store:
    def checkpoint_parts(self, name):
        return sorted(filter(_CHECKPOINT_PART.fullmatch, self._blob_keys(name)))

    def manifests(self, name):
        return [key for key in self.checkpoint_parts(name) if key.endswith("manifest")]

    def is_in_mid_checkpoint(self, name):
        parts = self.checkpoint_parts(name)
        return bool(parts) and not parts[-1].endswith("manifest")


class SqliteFolder(_Store):
    def __init__(self, folder):
        self.path = folder / "data"
        self.flags = ["--data-dir", self.path]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def connect(self):
        return closing(sqlite3.connect(self.path / "banditd.sqlite", timeout=30, isolation_level=None))

    @contextmanager
    def between_writes(self):
        with self.connect() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.execute("COMMIT")

    hung = between_writes

    @contextmanager
    def full(self, servers):
        """Every write of theirs fails, since a small disk would take root to mount. Yields the error's code."""
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        for server in servers:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        try:
            yield "store_unavailable"
        finally:
            for server in servers:
                resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)

    def _blob_folder(self, name):
        with self.connect() as db:
            (stem,) = db.execute("SELECT log || '-' || generation FROM logs WHERE name = ?", [name]).fetchone()
        return self.path / "snapshots" / stem

    def _blob_keys(self, name):
        return [path.name for path in self._blob_folder(name).glob("*")]

    def blob(self, name, key):
        return (self._blob_folder(name) / key).read_bytes()

    def put_blob(self, name, key, data):
        (self._blob_folder(name) / key).write_bytes(data)

    def log_unreadable_reward(self, name):
        with self.between_writes() as db:
            grow = "UPDATE logs SET position = position + 1 WHERE name = ? RETURNING (log << 42) + position, time"
            ((key, logged_at),) = db.execute(grow, [name]).fetchall()
            db.execute("INSERT INTO entries VALUES (?, ?, ?, 1, ?, NULL)", [key, logged_at, REWARD, _GARBAGE])

    def heartbeats(self):
        with self.connect() as db:
            return dict(db.execute("SELECT id, alive_until FROM learners"))

    def count_records(self):
        with self.connect() as db:
            return db.execute("SELECT count(*) FROM records").fetchone()[0]

    def age_records(self, seconds):
        with self.between_writes() as db:
            db.execute("UPDATE records SET expires = expires - ?", [1000 * seconds])

    def mark_format(self, version):
        self.path.mkdir()
        with self.connect() as db:
            db.execute(f"PRAGMA user_version = {version}")

    def contents(self):
        return {path: path.read_bytes() for path in self.path.rglob("*")}


class RedisNode(_Store):
    def __init__(self, folder):
        self.server = RedisServer(folder / "redis")
        self.flags = ["--redis-url", self.server.url]
        self._client = self.server.client

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *_):
        self.server.stop()

    between_writes = nullcontext

    def hung(self):
        return paused(self.server)

    @contextmanager
    def full(self, _servers):
        self._client.config_set("maxmemory", 1)
        try:
            yield "store_full"
        finally:
            self._client.config_set("maxmemory", 0)

    def _blob_keys(self, name):
        return [key.decode() for key in self._client.hkeys(_key(name, "blobs"))]

    def blob(self, name, key):
        return self._client.hget(_key(name, "blobs"), key)

    def put_blob(self, name, key, data):
        self._client.hset(_key(name, "blobs"), key, data)

    def log_unreadable_reward(self, name):
        script = """
            local id = redis.call('HINCRBY', KEYS[1], 'position', 1) .. '-' .. redis.call('HGET', KEYS[1], 'time')
            redis.call('XADD', KEYS[2], id, 'k', ARGV[1], 'l', 1, 'b', ARGV[2])"""
        self._client.eval(script, 2, _key(name, "head"), _key(name, "log"), REWARD, _GARBAGE)

    def heartbeats(self):
        return dict(self._client.zrange("banditd:heartbeats", 0, -1, withscores=True))

    def mark_format(self, version):
        self._client.set("banditd:format", version)

    def contents(self):
        return {key: self._client.dump(key) for key in self._client.scan_iter()}


def _key(name, part):
    return f"banditd:{{{name}}}:{part}"


def push_clock(location, name, seconds, *, and_back=False):
    """Move a log's time ahead. `and_back` leaves it as if the machine's clock had jumped so far, and then returned."""
    now, milliseconds = time.time_ns() // 1_000_000, round(1000 * seconds)
    lead = 0 if and_back else milliseconds
    if "data_dir" in location:
        with closing(sqlite3.connect(location["data_dir"] / "banditd.sqlite", timeout=30)) as db, db:
            change = "UPDATE logs SET time = max(time, ? + lead) + ?, lead = lead + ? WHERE name = ?"
            db.execute(change, [now, milliseconds, lead, name])
    else:
        script = """#!lua flags=allow-oom
            local clock = redis.call('HMGET', KEYS[1], 'time', 'lead')
            local time, lead = tonumber(clock[1]), tonumber(clock[2]) or 0
            if not time then return end
            redis.call('HSET', KEYS[1], 'time', math.max(time, ARGV[1] + lead) + ARGV[2], 'lead', lead + ARGV[3])"""
        with redis.Redis.from_url(location["redis_url"]) as client:
            client.eval(script, 1, _key(name, "head"), now, milliseconds, lead)


STORE_KINDS = {"sqlite": SqliteFolder, "redis": RedisNode}
