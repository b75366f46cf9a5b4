"""Loopback ports for servers that take seconds to start, or that stop and start again.

A port that the system picks can be picked for another process before the server listens on it, and then the wrong
server answers. So these come from below the range that the system picks from, and each process has a block of its own.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice

_BLOCK = 200
_FIRST_PORTS = range(20_000, 32_000, _BLOCK)


def _own_ports() -> Iterator[int]:
    # Holding a block's first UDP port claims the block until the process ends, and leaves its TCP ports free.
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        for first in _FIRST_PORTS:
            with suppress(OSError):
                claim.bind(("127.0.0.1", first))
                yield from cycle(range(first, first + _BLOCK))


_ports, _lock = _own_ports(), threading.Lock()


def free_port() -> int:
    with _lock:
        for port in islice(_ports, _BLOCK):
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise OSError(f"Found no free port from {_FIRST_PORTS.start} to {_FIRST_PORTS.stop}.")
