"""Talking to one Redis, Sentinel's primary or a cluster. It never uses CONFIG, which managed services disable."""

import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from banditd.records.errors import BanditdError, Invalid, Unavailable
from banditd.store.base import PATIENCE_SECONDS, Full, Moving
from banditd.store.redis.nodes import Cluster, SlotInMotion, node_pool
from banditd.store.redis.requirements import ALWAYS, TO_UPGRADE, cause_of, check_node, cluster_caution, needed
from banditd.store.redis.sentinel import is_sentinel_url, sentinel_pool

OUT_OF_MEMORY = "Redis is out of memory. Raise its maxmemory, or restart with a shorter retention_seconds."
_REPLICA_WAIT_MS = 1000
_URL_FORM = "The Redis URL must look like redis://host:6379/0, or rediss://... for TLS."
_SENTINEL_URL_FORM = (
    "A Sentinel URL must look like redis+sentinel://:password@host:26379,other:26379/service/0?sentinel_password=..., "
    "or rediss+sentinel://... for TLS. Percent-encode the passwords."
)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError as error:
        raise Full(OUT_OF_MEMORY) from error
    except (SlotInMotion, redis.exceptions.AskError):
        raise Moving("Redis is moving this bandit's slot to another node. Retry when it has.") from None
    except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis cannot be used: {cause_of(error)}.") from None
    except (BanditdError, MemoryError):
        raise
    except Exception as error:  # A cluster that changes under the library can make it fail in any way.
        raise Unavailable(f"Redis cannot be used: its client failed with {type(error).__name__}.") from error


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def _check_credentials(url: str) -> None:
    """A raw / ? or # in a password ends the address early, and errors would then show part of it as the port."""
    if re.search("://.*[/?#].*@", url):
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
        self._has_sentinels, self._closing = is_sentinel_url(url), threading.Event()
        _check_credentials(url)
        with translated_errors(), needed():
            try:
                if self._has_sentinels:
                    self.client: Any = redis.Redis.from_pool(sentinel_pool(url, options))
                else:
                    self.client = redis.Redis.from_url(url, **options)
                self._info = self.client.info()
            except (ValueError, TypeError):
                raise Invalid(_SENTINEL_URL_FORM if self._has_sentinels else _URL_FORM) from None
            if "sentinel_masters" in self._info:
                raise Invalid(f"The Redis URL leads to a sentinel. {_SENTINEL_URL_FORM}")
            self.is_cluster = bool(self._info.get("cluster_enabled"))
            if self.is_cluster:
                with self.client:  # The library would take a refusal of this for a Redis that is no cluster.
                    self.client.execute_command("CLUSTER SLOTS")
                pool = node_pool(urlsplit(url).hostname or "localhost")
                self.client = Cluster.from_url(url, require_full_coverage=False, connection_pool_class=pool, **options)
        if self._has_sentinels:
            threading.Thread(target=self.client.connection_pool.follow, args=[self._closing], daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self.client.close()

    def check_commands(self, replicas: int, *, upgrades: bool) -> None:
        """A node that cannot answer now is passed over: that is an outage, for the calls that need it to report."""
        commands = ALWAYS + TO_UPGRADE * upgrades
        for node in self._primaries():
            with suppress(Unavailable), translated_errors():
                check_node(node, str(self._info.get("redis_version")), commands, replicas)

    def _primaries(self) -> list[Any]:
        if not self.is_cluster:
            return [self.client]
        return [self.client.get_redis_connection(node) for node in self.client.get_primaries()]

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
        if self._has_sentinels and replicas < (promotable := self._info.get("connected_slaves", 0)):
            cautions.append(
                f"Sentinel may promote a replica that lacks acknowledged rewards, since redis_replicas is {replicas}. "
                f"Set it to {promotable}, the number of replicas, to lose none in a failover."
            )
        for node in self._primaries() if self.is_cluster else ():
            with suppress(Unavailable), translated_errors():
                if (caution := cluster_caution(node)) and caution not in cautions:
                    cautions.append(caution)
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
                return self._evaluate(script, keys, values, replicas)
            except redis.exceptions.MovedError:  # The library learns of a new owner only from a command that it routes.
                self.client.exists(keys[0])
                return self._evaluate(script, keys, values, replicas)
            except redis.exceptions.ReadOnlyError:
                # After a failover the address leads to the new primary, but open connections stay with the old.
                if not self.is_cluster:
                    self.client.connection_pool.disconnect(inuse_connections=False)
                raise

    def _evaluate(self, script: str, keys: Sequence[str], values: Sequence[Any], replicas: int) -> Any:
        try:
            return self._call("evalsha", _digest(script), keys, values, replicas)
        except redis.exceptions.NoScriptError:
            return self._call("eval", script, keys, values, replicas)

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
