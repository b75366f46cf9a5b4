"""Talking to one Redis or to a cluster. It never uses CONFIG, which managed services disable."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from banditd.records.errors import Invalid, Unavailable
from banditd.store.base import PATIENCE_SECONDS, Full

_REPLICA_WAIT_MS = 1000


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError as error:
        raise Full("Redis is out of memory. Raise its maxmemory or shorten retention_seconds.") from error
    except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
        # After these words, the client quotes the command, with its users' data.
        cause = str(error).rpartition("caused error: ")[2].rstrip(".") or type(error).__name__
        raise Unavailable(f"Redis cannot be used: {cause}.") from error


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


class Connection:
    def __init__(self, url: str) -> None:
        # No retries: a command that timed out may have run, and a second try would log it twice.
        options: dict[str, Any] = {
            "socket_timeout": PATIENCE_SECONDS,
            "socket_connect_timeout": PATIENCE_SECONDS,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        with translated_errors():
            try:
                self.client: Any = redis.Redis.from_url(url, **options)
                self._info = self.client.info()
            except (ValueError, TypeError):
                raise Invalid("The Redis URL must look like redis://host:6379/0, or rediss://... for TLS.") from None
            self._is_cluster = bool(self._info.get("cluster_enabled"))
            if self._is_cluster:
                self.client.close()
                self.client = redis.RedisCluster.from_url(url, **options)

    def cautions(self) -> list[str]:
        cautions = []
        if (policy := self._info.get("maxmemory_policy", "noeviction")) != "noeviction":
            cautions.append(f"Redis's maxmemory-policy is {policy}, which can drop open decisions. Use noeviction.")
        if not self._info.get("aof_enabled", True):
            cautions.append("Redis has appendonly off, so its restart loses acknowledged rewards. Turn it on.")
        return cautions

    def run(self, script: str, keys: Sequence[str], values: Sequence[Any], replicas: int) -> Any:
        """The script's result, once this many replicas have its writes."""
        with translated_errors():
            if replicas:
                return self._run_replicated(script, keys, values, replicas)
            try:
                return self.client.evalsha(_digest(script), len(keys), *keys, *values)
            except redis.exceptions.NoScriptError:
                return self.client.eval(script, len(keys), *keys, *values)

    def _run_replicated(self, script: str, keys: Sequence[str], values: Sequence[Any], replicas: int) -> Any:
        # WAIT covers only the writes of its own connection, so both go down one pipeline to one node.
        client = self.client
        node = client.get_redis_connection(client.get_node_from_key(keys[0])) if self._is_cluster else client
        with node.pipeline(transaction=False) as pipeline:
            result, copies = pipeline.eval(script, len(keys), *keys, *values).wait(replicas, _REPLICA_WAIT_MS).execute()
        if copies < replicas:
            raise Unavailable(f"{copies} of the {replicas} replicas in redis_replicas confirmed the write. Retry.")
        return result
