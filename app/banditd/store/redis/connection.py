"""Talking to one Redis or to a cluster. It never uses CONFIG, which managed services disable."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from banditd.records.errors import Invalid, Unavailable
from banditd.store.base import PATIENCE_SECONDS, Full
from banditd.store.redis.nodes import node_pool

OUT_OF_MEMORY = "Redis is out of memory. Raise its maxmemory, or restart with a shorter retention_seconds."
_REPLICA_WAIT_MS = 1000


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError as error:
        raise Full(OUT_OF_MEMORY) from error
    except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
        # Before the first words the client quotes the command, with its users' data; after the second, Redis does.
        cause = str(error).rpartition("caused error: ")[2].partition(", with args beginning")[0].rstrip(".")
        raise Unavailable(f"Redis cannot be used: {cause or type(error).__name__}.") from None


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def _check_credentials(url: str) -> None:
    """A raw / ? or # in a password ends the address early, and errors would then show part of it as the port."""
    if url.count("@") > urlsplit(url).netloc.count("@"):
        raise Invalid("The Redis URL has an @ after its address: percent-encode the password, as in %2F for /.")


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
                _check_credentials(url)
                self.client: Any = redis.Redis.from_url(url, **options)
                self._info = self.client.info()
            except (ValueError, TypeError):
                raise Invalid("The Redis URL must look like redis://host:6379/0, or rediss://... for TLS.") from None
            self.is_cluster = bool(self._info.get("cluster_enabled"))
            if self.is_cluster:
                self.client.close()
                pool = node_pool(urlsplit(url).hostname or "localhost")
                self.client = redis.RedisCluster.from_url(
                    url, require_full_coverage=False, connection_pool_class=pool, **options
                )

    def cautions(self, replicas: int) -> list[str]:
        cautions = []
        if (policy := self._info.get("maxmemory_policy", "noeviction")) != "noeviction":
            cautions.append(f"Redis's maxmemory-policy is {policy}, which can drop open decisions. Use noeviction.")
        if not self._info.get("aof_enabled", True) and not replicas:
            cautions.append(
                "Redis has appendonly off, so acknowledged rewards are lost if it restarts and no replica takes over. "
                "Turn it on. Where a managed service has no such setting, as on ElastiCache, use a replica in "
                "another zone with automatic failover, and set redis_replicas to 1."
            )
        return cautions

    def unless_node_is_down(self) -> AbstractContextManager[None]:
        """For work that the bandits on a cluster's other nodes can do without. A lone Redis has no others."""
        return suppress(Unavailable) if self.is_cluster else nullcontext()

    def node_of(self, key: str) -> Any:
        return self.client.get_redis_connection(self.client.get_node_from_key(key)) if self.is_cluster else self.client

    def run(self, script: str, keys: Sequence[str], values: Sequence[Any], replicas: int) -> Any:
        """The script's result, once this many replicas have its writes."""
        with translated_errors():
            try:
                return self._call("evalsha", _digest(script), keys, values, replicas)
            except redis.exceptions.NoScriptError:
                return self._call("eval", script, keys, values, replicas)
            except redis.exceptions.ReadOnlyError:
                # After a failover the address leads to the new primary, but open connections stay with the old.
                if not self.is_cluster:
                    self.client.connection_pool.disconnect(inuse_connections=False)
                raise

    def _call(self, command: str, script: str, keys: Sequence[str], values: Sequence[Any], replicas: int) -> Any:
        arguments = (script, len(keys), *keys, *values)
        if not replicas:
            return getattr(self.client, command)(*arguments)
        # WAIT covers only the writes of its own connection, so both go down one pipeline to one node.
        with self.node_of(keys[0]).pipeline(transaction=False) as pipeline:
            result, copies = getattr(pipeline, command)(*arguments).wait(replicas, _REPLICA_WAIT_MS).execute()
        if copies < replicas:
            raise Unavailable(f"{copies} of the {replicas} replicas in redis_replicas confirmed the write. Retry.")
        return result
