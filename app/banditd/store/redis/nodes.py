"""A cluster's nodes: neither a failed one nor a moving slot is waited for, and TLS goes by the URL's host name."""

# The connection classes of the Redis library have no annotations.
# mypy: allow-untyped-calls

import logging
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import redis
from redis.cluster import PRIMARY, ClusterNode

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.1
# A node that no call has wanted for this long may have left the cluster, so it is no longer probed.
_UNWANTED_SECONDS = 30.0


@dataclass
class _Failure:
    cause: str
    last_wanted: float


class SlotInMotion(redis.ResponseError):
    """Stands for TRYAGAIN, on which the library would sleep, in a thread that all bandits share."""


class Cluster(redis.RedisCluster):
    def get_node(self, host: Any = None, port: Any = None, node_name: Any = None) -> Any:
        """The library knows only nodes that own slots, so not one that is being given its first."""
        if (node := super().get_node(host, port, node_name)) is None and host and port:
            node = ClusterNode(host, port, PRIMARY)
            node = self.nodes_manager.nodes_cache.setdefault(node.name, node)
        return node


def node_pool(url_host: str) -> type[redis.ConnectionPool]:
    """The class of one client's pools, which share what they know of failed nodes."""
    failures: dict[str, _Failure] = {}

    class NodePool(redis.ConnectionPool):
        def __init__(self, connection_class: type = redis.Connection, **options: Any) -> None:
            if issubclass(connection_class, redis.SSLConnection):
                super().__init__(_TlsNodeConnection, failures=failures, url_host=url_host, **options)
            else:
                super().__init__(_NodeConnection, failures=failures, **options)

    return NodePool


class _NodeConnection(redis.Connection):
    """After a node fails, calls to it are refused at once, until a thread that pings it gets an answer."""

    def __init__(self, failures: dict[str, _Failure], **options: Any) -> None:
        super().__init__(**options)
        self._failures, self._options, self._address = failures, options, f"{self.host}:{self.port}"
        self._is_probe = False

    def connect(self) -> None:
        """The pool calls this before each command, even on an open connection."""
        if not self._is_probe and (failure := self._failures.get(self._address)):
            failure.last_wanted = time.monotonic()
            raise redis.ConnectionError(f"Node {self._address} is down: {failure.cause}")
        with self._watched():
            super().connect()

    def send_packed_command(self, *args: Any, **kwargs: Any) -> None:
        with self._watched():
            super().send_packed_command(*args, **kwargs)

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        with self._watched():
            return super().read_response(*args, **kwargs)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except redis.exceptions.TryAgainError as error:
            raise SlotInMotion(str(error)) from None
        except (redis.ConnectionError, redis.TimeoutError) as error:
            failure = _Failure(str(error), time.monotonic())
            if self._failures.setdefault(self._address, failure) is failure:
                log.warning("Redis node %s is down: %s", self._address, error)
                threading.Thread(target=self._probe, args=[failure], daemon=True).start()
            raise

    def _probe(self, failure: _Failure) -> None:
        probe = type(self)(self._failures, **self._options)
        probe._is_probe = True
        try:
            while time.monotonic() < failure.last_wanted + _UNWANTED_SECONDS:
                with suppress(redis.RedisError):
                    probe.send_command("PING")
                    probe.read_response()
                    log.info("Redis node %s answers again.", self._address)
                    return
                time.sleep(_PROBE_SECONDS)
        finally:
            probe.disconnect()
            del self._failures[self._address]


class _TlsNodeConnection(_NodeConnection, redis.SSLConnection):
    """A node's certificate must name the URL's host, or else the address that the cluster announces for the node."""

    def __init__(self, failures: dict[str, _Failure], url_host: str, **options: Any) -> None:
        super().__init__(failures, **options)
        self._options["url_host"] = self._url_host = url_host

    def _connect(self) -> Any:
        with suppress(ssl.SSLCertVerificationError):
            return super()._connect()
        with redis.Connection._connect(self) as plain:
            # The library checks the certificate against `host`, and has no option for another name.
            announced, self.host = self.host, self._url_host
            try:
                return self._wrap_socket_with_ssl(plain)
            finally:
                self.host = announced
