"""A minimal HTTP client for timing: keep-alive sockets, requests encoded beforehand, and httptools.

It uses no event loop because their timers round to a millisecond, which an open-loop test would count
as the server's latency.
"""

import select
import selectors
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import httptools
import httpx

from loadtest.script import Failed

NO_ANSWER = 0
Answered = Callable[[int, int, bytes], None]
"""Gets the request's tag, the status or NO_ANSWER, and the body."""

_OPENED_AHEAD = 32
_CONNECT_SECONDS = 1


def encoded_head(client: httpx.Client, path: str) -> bytes:
    """The start of a POST to the client's server, with its key. `framed` completes it."""
    lines = [
        b"POST %s%s HTTP/1.1" % (client.base_url.raw_path.rstrip(b"/"), path.encode()),
        b"host: " + client.base_url.netloc,
        b"content-type: application/json",
        *(b"authorization: " + value for name, value in client.headers.raw if name.lower() == b"authorization"),
    ]
    return b"\r\n".join([*lines, b"content-length: "])


def framed(head: bytes, body: bytes) -> bytes:
    return b"%s%d\r\n\r\n%s" % (head, len(body), body)


class _Connection:
    def __init__(self, address: tuple[str, int]) -> None:
        self.socket = socket.create_connection(address, _CONNECT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.parser = httptools.HttpResponseParser(self)
        self.caller: tuple[Answered, int] | None = None
        self.body, self.is_complete, self.is_reusable = b"", False, True

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.is_complete, self.is_reusable = True, self.parser.should_keep_alive()


class Pool:
    """One request at a time on each connection. With all of them busy, requests wait in order."""

    def __init__(self, url: httpx.URL, size: int, opened_ahead: int = _OPENED_AHEAD) -> None:
        if url.scheme != "http":
            raise Failed("The load scripts speak plain http:// only.")
        self._address, self._size = (url.host, url.port or 80), size
        self._selector = selectors.DefaultSelector()
        self._idle: list[_Connection] = []
        self._queue: deque[tuple[bytes, Answered, int]] = deque()
        self.unanswered = 0
        self.queued = 0
        """How many requests found no free connection."""
        with suppress(OSError):  # Each request will report it.
            while len(self._idle) < min(size, opened_ahead):
                self._idle.append(self._open())

    def send(self, request: bytes, answered: Answered, tag: int) -> None:
        self.unanswered += 1
        if self._has_room():
            self._write(request, answered, tag)
        else:
            self.queued += 1
            self._queue.append((request, answered, tag))

    def poll(self, seconds: float) -> None:
        """Wait at most this long for answers, and hand over those that came."""
        # `select` takes microseconds, where epoll takes milliseconds.
        if seconds > 0 and not select.select([self._selector], [], [], seconds)[0]:
            return
        for key, _ in self._selector.select(0):
            self._read(key.data)
        while self._queue and self._has_room():
            self._write(*self._queue.popleft())

    def close(self) -> None:
        """Whatever is still open gets NO_ANSWER."""
        for key in list(self._selector.get_map().values()):
            self._drop(key.data)
        for _, answered, tag in self._queue:
            self._answer((answered, tag), NO_ANSWER, b"")
        self._selector.close()

    def _has_room(self) -> bool:
        return bool(self._idle) or len(self._selector.get_map()) < self._size

    def _open(self) -> _Connection:
        connection = _Connection(self._address)
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        return connection

    def _write(self, request: bytes, answered: Answered, tag: int) -> None:
        try:
            connection = self._idle.pop() if self._idle else self._open()
        except OSError:
            return self._answer((answered, tag), NO_ANSWER, b"")
        connection.caller = answered, tag
        try:
            try:
                sent = connection.socket.send(request)
            except BlockingIOError:
                sent = 0
            if sent < len(request):
                connection.socket.settimeout(_CONNECT_SECONDS)
                connection.socket.sendall(request[sent:])
                connection.socket.setblocking(False)
        except OSError:
            self._drop(connection)
        return None

    def _read(self, connection: _Connection) -> None:
        try:
            connection.parser.feed_data(data := connection.socket.recv(65536))
        except (OSError, httptools.HttpParserError):
            data = b""
        if not data or connection.caller is None:
            self._drop(connection)
        elif connection.is_complete:
            caller, body = connection.caller, connection.body
            connection.caller, connection.body, connection.is_complete = None, b"", False
            self._idle.append(connection)
            self._answer(caller, connection.parser.get_status_code(), body)
            if not connection.is_reusable:
                self._drop(connection)

    def _drop(self, connection: _Connection) -> None:
        self._selector.unregister(connection.socket)
        connection.socket.close()
        if connection.caller:
            self._answer(connection.caller, NO_ANSWER, b"")
        else:
            self._idle.remove(connection)

    def _answer(self, caller: tuple[Answered, int], status: int, body: bytes) -> None:
        self.unanswered -= 1
        answered, tag = caller
        answered(tag, status, body)
