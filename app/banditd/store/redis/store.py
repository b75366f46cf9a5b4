"""The store for several machines. All keys of a bandit share a hash tag, so its scripts run on a cluster."""

import time
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec

from banditd.records.errors import NewerFormat
from banditd.records.events import Entry
from banditd.store import base
from banditd.store.base import BanditState, DecisionRules, DecisionWrite, EventWrite, FeedbackWrite, Lease, Verdict
from banditd.store.redis import scripts as scripts
from banditd.store.redis.connection import Connection, translated_errors

_FORMAT_KEY = "banditd:format"
_BANDITS_KEY = "banditd:bandits"  # Each name, scored by its last write.
_LEARNERS_KEY = "banditd:learners"  # Each learner, scored by the end of its heartbeat.
_TOUCH_SECONDS = 0.5
_OWN_KEYS = ("state", "log", "blobs", "features", "features-written", "event-keys")
_ACKNOWLEDGED = {scripts.CONFIGURE, scripts.DELETE, scripts.LOG_DECISIONS, scripts.LOG_FEEDBACK, scripts.LOG_EVENTS}
_COUNTS = ("first", "position", "decisions", "rewards", "clipped", "late", "last_late")


def _prefix(name: str) -> str:
    return f"banditd:{{{name}}}:"


class RedisStore:
    kind = "redis"

    def __init__(self, url: str, max_backlog: int, replicas: int = 0) -> None:
        self._max_backlog, self._replicas = max_backlog, replicas
        self._touched: dict[str, float] = {}
        self._connection = Connection(url)
        self._redis = self._connection.client
        with translated_errors():
            found = self._redis.get(_FORMAT_KEY)
            if found is None:
                self._redis.set(_FORMAT_KEY, base.FORMAT, nx=True)
        if found is not None and int(found) > base.FORMAT:
            self.close()
            raise NewerFormat("The data in Redis", int(found), base.FORMAT)

    def cautions(self) -> list[str]:
        return self._connection.cautions()

    def _run(self, script: str, keys: Sequence[str], *values: Any) -> Any:
        result = self._connection.run(script, keys, values, self._replicas if script in _ACKNOWLEDGED else 0)
        if result == b"STALE":
            raise base.Stale
        if result == b"FENCED":
            raise base.Fenced
        if result == b"FULL":
            raise base.backlog_full(self._max_backlog)
        return result

    def _run_on(self, name: str, script: str, *values: Any, keys: Sequence[str] = ()) -> Any:
        prefix = _prefix(name)
        return self._run(script, [*(prefix + key for key in _OWN_KEYS), *keys], *values)

    def _touch(self, name: str) -> None:
        """Comes before the write that it announces, which may lie on another node."""
        if time.monotonic() - self._touched.get(name, -1) > _TOUCH_SECONDS:
            self._run(scripts.STAMP, [_BANDITS_KEY], name, int(_TOUCH_SECONDS * 1000))
            self._touched[name] = time.monotonic()

    def _now(self) -> int:
        return int(self._run(scripts.NOW, [_BANDITS_KEY]))

    def names(self, *, active_only: bool = False) -> list[str]:
        since = self._now() - base.ACTIVE_MS if active_only else 0
        with translated_errors():
            return [name.decode() for name in self._redis.zrangebyscore(_BANDITS_KEY, since, "+inf")]

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        if not names:
            return {}
        now = self._now()
        with translated_errors(), self._redis.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hmget(f"{_prefix(name)}state", "generation", "revision", "config", "status", "time", *_COUNTS)
            rows = pipeline.execute()
        states = {}
        for name, (generation, revision, config, status, log_time, *counts) in zip(names, rows, strict=True):
            if generation:
                fields = (name, int(generation), int(revision), config, *map(int, counts), status)
                states[name] = BanditState._make((*fields, max(now, int(log_time))))
        if gone := [name for name in names if name not in states]:
            self._run(scripts.PRUNE, [_BANDITS_KEY], *gone)
        return states

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        self._touched.pop(name, None)
        self._touch(name)
        self._run_on(name, scripts.CONFIGURE, config, revision, int(reset))

    def delete(self, name: str) -> bool:
        """The name stays listed for a while, so that every decider sees it go. `states` then prunes it."""
        self._touched.pop(name, None)
        self._touch(name)
        return bool(self._run_on(name, scripts.DELETE))

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        self._touch(name)
        index = f"{_prefix(name)}d:"
        # Redis reads MessagePack's strings but not its binaries.
        states, fields = "mM" if rules.many_rewards else "oO", []
        for write in writes:
            fields += [write.body.decode(), write.receipt.decode(), states[write.several_slots]]
        values = rules.revision, rules.window_ms, self._max_backlog, msgspec.msgpack.encode(fields)
        described = msgspec.msgpack.encode({digest: body.decode() for digest, body in features.items()})
        results: list[bytes | None] = [None] * len(writes)
        for at, receipt in self._run_on(
            name, scripts.LOG_DECISIONS, *values, described, keys=[index + write.id for write in writes]
        ):
            results[at] = receipt or base.NO_RECEIPT
        return results

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        bodies = self._run_on(name, scripts.OPEN_DECISIONS, keys=[f"{_prefix(name)}d:{id}" for id in ids])
        return {id: body for id, body in zip(ids, bodies, strict=True) if body}

    def log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        self._touch(name)
        prefix = _prefix(name)
        keys = [f"{prefix}{kind}:{write.decision_id}" for write in writes for kind in "dr"]
        packed = msgspec.msgpack.encode(
            [
                (kind, body.decode(), part, reward_id is not None and reward_id, clipped, overdue)
                for _, reward_id, body, clipped, overdue, kind, part in writes
            ]
        )
        return list(map(Verdict, self._run_on(name, scripts.LOG_FEEDBACK, self._max_backlog, packed, keys=keys)))

    def sync(self) -> None:
        """Redis has already done what its `appendfsync` says, before it answered."""

    def log_events(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        self._touch(name)
        return list(self._run_on(name, scripts.LOG_EVENTS, generation, self._max_backlog, *chain.from_iterable(writes)))

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        with translated_errors():
            rows = self._redis.xrange(f"{_prefix(name)}log", after + 1, "+", limit)
        return [_entry(stream_id, *fields.values()) for stream_id, fields in rows]

    def fetch(self, name: str, positions: Sequence[int]) -> dict[int, Entry]:
        rows = self._run_on(name, scripts.FETCH, *positions)
        return {entry.position: entry for entry in (_entry(stream_id, *fields[1::2]) for stream_id, fields in rows)}

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        with translated_errors():
            bodies = self._redis.hmget(f"{_prefix(name)}features", digests)
        return {digest: body for digest, body in zip(digests, bodies, strict=True) if body}

    def blob(self, name: str, key: str) -> bytes | None:
        with translated_errors():
            data: bytes | None = self._redis.hget(f"{_prefix(name)}blobs", key)
        return data

    def blob_keys(self, name: str) -> list[str]:
        with translated_errors():
            return [key.decode() for key in self._redis.hkeys(f"{_prefix(name)}blobs")]

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        now = self._run(scripts.STAMP, [_LEARNERS_KEY], learner, -1 if leaving else base.LEASE_MS)
        with translated_errors():
            self._redis.zremrangebyscore(_LEARNERS_KEY, 0, now - 1)
            return [alive.decode() for alive in self._redis.zrange(_LEARNERS_KEY, 0, -1)]

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        token = self._run_on(name, scripts.ACQUIRE, generation, learner)
        return Lease(name, token.decode()) if token else None

    def renew(self, lease: Lease, *, release: bool = False) -> None:
        self._run_on(lease.name, scripts.RELEASE if release else scripts.RENEW, lease.token)

    def tick(self, lease: Lease) -> int:
        return int(self._run_on(lease.name, scripts.TICK, lease.token))

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        self._touch(lease.name)
        self._run_on(lease.name, scripts.PUBLISH, lease.token, status, position, *([model] if model else []))

    def put_blob(self, lease: Lease, key: str, data: bytes) -> None:
        self._run_on(lease.name, scripts.PUT_BLOB, lease.token, key, data)

    def drop_blobs(self, lease: Lease, keys: Sequence[str]) -> None:
        self._run_on(lease.name, scripts.DROP_BLOBS, lease.token, *keys)

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        while not self._run_on(lease.name, scripts.TRIM, lease.token, before, features_before):
            pass

    def close(self) -> None:
        self._redis.close()


def _entry(stream_id: bytes, kind: bytes, link: bytes, body: bytes) -> Entry:
    position, log_time = stream_id.split(b"-")
    return Entry(int(position), int(log_time), kind.decode(), int(link), body)
