"""The server's HTTP protocol. It hands ordinary traffic to the app's lane, and sends each answer in one write."""

import asyncio
import time
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from banditd.api.errors import error_headers
from banditd.api.lane import Lane
from banditd.server.connections import BoundedProtocol


class LaneProtocol(BoundedProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._pairing = _Pairing(transport, self.loop)
        self.transport = cast(asyncio.Transport, self._pairing)
        self._lane = self.app if isinstance(self.app, Lane) else None

    def start_request(self) -> None:
        is_plain = self.parser.get_method() == b"POST" and self.parser.get_http_version() == "1.1"
        is_next = (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused
        if self._lane and is_plain and is_next and (path := self._lane.path_of(self.url, self.headers)):
            self.scope["path"] = path
            self.cycle = cast(Any, _Exchange(self.parser.should_keep_alive() and time.monotonic() < self.deadline))
        else:
            super().start_request()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if type(exchange := cast(Any, self.cycle)) is _Exchange and not (exchange.more_body or exchange.has_begun):
            exchange.has_begun, self._exchange = True, exchange
            cast(Lane, self._lane).begin(cast(Any, self.scope), exchange.body, self._respond)

    def _respond(self, status: int, body: bytes) -> None:
        exchange, head = self._exchange, STATUS_LINE[status] + cast(Lane, self._lane).headers
        exchange.response_started = exchange.response_complete = True
        for header in self.server_state.default_headers:
            head += b"%s: %s\r\n" % header
        for name, value in error_headers(status).items():
            head += f"{name}: {value}\r\n".encode()
        if not exchange.keep_alive:
            head += b"connection: close\r\n"
        self._pairing.send(
            b"%scontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (head, len(body), body)
        )
        if not exchange.keep_alive:
            self.transport.close()
        self.on_response_complete()


class _Exchange:
    """Stands in for uvicorn's cycle of a request and its response, where there is no task to wake."""

    body, more_body, has_begun = b"", True, False
    response_started = response_complete = disconnected = False

    def __init__(self, keep_alive: bool) -> None:
        self.keep_alive = keep_alive

    @property
    def message_event(self) -> "_Exchange":
        return self

    def set(self) -> None:
        """Nothing waits for the body."""


class _Pairing:
    """A transport that holds a write until the next one, or until the end of this turn of the loop."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._unsent = transport, loop, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._unsent:
            self.send(data)
        else:
            self._unsent = data
            self._loop.call_soon(self.send)

    def send(self, data: bytes = b"") -> None:
        """At once, after anything that is held."""
        data, self._unsent = self._unsent + data, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self.send()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
