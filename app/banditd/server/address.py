"""Where a server listens."""

import ipaddress
import os
import socket

from banditd.records.errors import Invalid
from banditd.service.settings import Settings

_EVERY_ADDRESS = "::"


def check_address(settings: Settings, port: int, flag: str) -> None:
    host = _usable(settings.host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # A learner's port serves only probes and metrics.
    may_be_public = settings.has_keys or settings.allow_unauthenticated or settings.role == "learner"
    try:
        address = ipaddress.ip_address(socket.getaddrinfo(host, None, family)[0][4][0])
        if not (address.is_loopback or may_be_public):
            raise Invalid(
                f"Anyone who can reach {settings.host} could change or delete the bandits. Set BANDITD_API_KEY and "
                "BANDITD_ADMIN_KEY, give --keys-file, or pass --allow-unauthenticated if the network itself is closed."
            )
        socket.create_server((host, port), family=family, dualstack_ipv6=host == _EVERY_ADDRESS).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        shown = f"[{host}]" if ":" in host else host
        raise Invalid(f"Cannot listen on {shown}:{port}: {reason}. Try another {flag} or --host.") from None


def uvicorn_host(host: str, workers: int = 1) -> str:
    """Several workers share one socket, which takes IPv4 too on `::`.

    A lone worker leaves the socket to its event loop, for which `::` is IPv6 alone, and "" is both families.
    """
    host = _usable(host)
    return "" if host == _EVERY_ADDRESS and workers == 1 else host


def _usable(host: str) -> str:
    return "0.0.0.0" if host == _EVERY_ADDRESS and not socket.has_dualstack_ipv6() else host
