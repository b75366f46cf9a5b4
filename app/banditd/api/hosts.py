"""A check on the Host header, against DNS rebinding: a page whose own name has been pointed at this server."""

import ipaddress
import logging
from fnmatch import fnmatchcase

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.errors import error_body
from banditd.records.errors import quoted
from banditd.service.settings import Settings

log = logging.getLogger(__name__)

_PROBES = ("/healthz", "/readyz")


class HostCheck:
    """Refuses a name that `allowed_hosts` does not list. With no list, it warns of the first such name."""

    def __init__(self, rest: ASGIApp, settings: Settings) -> None:
        listed = settings.allowed_hosts.split(",") if settings.allowed_hosts else []
        self._patterns = [_name_in(host) for host in ("localhost", "*.localhost", settings.host, *listed)]
        self._rest, self._refuses = rest, bool(listed)
        self._checks = self._refuses or not settings.has_keys
        self._last_allowed = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._checks and scope["type"] == "http" and scope["path"] not in _PROBES:
            for header, host in scope["headers"]:
                if header == b"host" and host != self._last_allowed and (refusal := self._judge(host)):
                    return await refusal(scope, receive, send)
        return await self._rest(scope, receive, send)

    def has_admitted(self, host: bytes) -> bool:
        return not self._checks or host == self._last_allowed

    def _judge(self, host: bytes) -> JSONResponse | None:
        name = _name_in(host.decode("latin-1"))
        if _is_address(name) or any(fnmatchcase(name, pattern) for pattern in self._patterns):
            self._last_allowed = host
        elif self._refuses:
            message = f"The host {quoted(name)} is not in this server's --allowed-hosts."
            return JSONResponse(error_body("forbidden_host", message), 403)
        else:
            self._checks = False
            log.warning(
                "A request came for the host %s. With no key set, a web page that points its own name at this server "
                "can read and change the bandits. Set the keys, or list the server's names in --allowed-hosts.",
                quoted(name),
            )
        return None


def _name_in(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    host = host.strip().lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].rstrip(".")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
