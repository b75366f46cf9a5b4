"""A primary that Sentinel names: redis+sentinel://user:password@host:26379,other:26379/service/0."""

# The Sentinel classes of the Redis library have few annotations.
# mypy: allow-untyped-calls

import copy
import logging
import re
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

log = logging.getLogger(__name__)

_URL = re.compile(r"(rediss?)\+sentinel://([^/]*@)?([^/?#]+)/([^/?#]+)(/\d*)?(\?[^#]*)?")
_PORT = 26379
# A hung sentinel is left for the next well within the time that a call waits for the store.
_TIMEOUT_SECONDS = 0.5
_POLL_SECONDS = 0.25


def is_sentinel_url(url: str) -> bool:
    return url.partition("://")[0].endswith("+sentinel")


def sentinel_pool(url: str, options: dict[str, Any]) -> "FollowingPool":
    """Raises ValueError or TypeError for a URL that it cannot read."""
    if not (parts := _URL.fullmatch(url)):
        raise ValueError
    scheme, credentials, hosts, service, database, query = parts.groups("")
    options = options | parse_url(f"redis://{credentials}{database}{query}") | {"ssl": scheme == "rediss"}
    own = {name: value for name, value in options.items() if name.startswith("ssl") or name in ("retry", "protocol")}
    own |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    own |= {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    sentinels = _Sentinels([])
    for address in (urlsplit(f"//{host}") for host in hosts.split(",")):
        if not address.hostname:
            raise ValueError
        sentinels.sentinels.append(_OneSentinel(address.hostname, address.port or _PORT, **own))
    return FollowingPool(unquote(service), sentinels, **options)


class _OneSentinel(redis.Redis):
    def __repr__(self) -> str:
        """The library puts this into errors, and its own lists the connection's options."""
        return "{host}:{port}".format_map(self.connection_pool.connection_kwargs)


class _Sentinels(Sentinel):
    def discover_master(self, service_name: str) -> Any:
        # The library reorders the list in place, and two threads that do so at once can drop a sentinel from it.
        own = copy.copy(self)
        own.sentinels = list(self.sentinels)
        try:
            address = Sentinel.discover_master(own, service_name)
        except MasterNotFoundError as error:
            causes = str(error).partition(" : ")[2] or "it is failing over, or the service's name in the URL is wrong"
            raise MasterNotFoundError(f"no sentinel names a working primary for {service_name!r}: {causes}") from None
        self.sentinels = own.sentinels
        return address


class FollowingPool(SentinelConnectionPool):
    def follow(self, closing: threading.Event) -> None:
        """The library asks only when it connects, and a primary that was replaced may take writes for long after."""
        known = self.master_address
        while not closing.wait(_POLL_SECONDS):
            with suppress(Exception):  # With no sentinel in reach, open connections stay with the last primary.
                if (address := self.get_master_address()) != known:  # The pool then drops its connections.
                    log.info("Sentinel names %s:%s as Redis's primary.", *(known := address))
        self.sentinel_manager.close()
