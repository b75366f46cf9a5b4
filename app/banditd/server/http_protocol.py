"""The server's HTTP protocol, sending a response's head and body in one system call instead of two."""

import asyncio
from typing import Any, cast

from banditd.server.connections import BoundedProtocol


class OneWriteProtocol(BoundedProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Pairing(transport, self.loop))


class _Pairing:
    """A transport that holds a write until the next one, or until the end of this turn of the loop."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._unsent = transport, loop, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._unsent:
            self._unsent += data
            self._send()
        else:
            self._unsent = data
            self._loop.call_soon(self._send)

    def _send(self) -> None:
        if self._unsent and not self.is_closing():
            self._transport.write(self._unsent)
        self._unsent = b""

    def close(self) -> None:
        self._send()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
