"""uvicorn's HTTP protocol, with bounds on the memory, time and descriptors that clients can take."""

import asyncio
import json
from collections.abc import Sized

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from banditd.api.errors import error_body, error_headers
from banditd.server.descriptors import most_connections

MAX_HEAD_BYTES = 64 << 10
# The parser cannot be stopped within what it is fed, so this bounds the pipelined requests that wait as objects.
_SLICE_BYTES = 4 << 10
# A body must bring this much within each `timeout_keep_alive`.
_LEAST_BODY_BYTES = 16 << 10

# This process's connections that have no request under way, the longest idle first.
_idle: dict["BoundedProtocol", None] = {}


class BoundedProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _PipelineFlow(transport, self.pipeline)
        self._unparsed = b""
        self._head_bytes = self._body_bytes = self._unsent_bytes = 0
        self._offers_upgrade = False
        self._progress_at = self.loop.time()
        # One timer that looks at `_progress_at` costs less than a new timer for each request.
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_stalled)
        if self.server_state.lame_duck:
            self.app_state["draining"] = True
        _idle[self] = None
        if len(self.connections) > most_connections():
            # Where all the others are at work, this is the new connection itself.
            idlest = next(other for other in _idle if not other.transport.get_write_buffer_size())
            idlest._refuse(503, "too_many_connections", f"A worker holds {most_connections()} connections at most.")

    def connection_lost(self, exc: Exception | None) -> None:
        _idle.pop(self, None)
        self._timer.cancel()
        super().connection_lost(exc)

    def retire(self, within: float) -> None:
        self.app_state["draining"] = True
        super().retire(within)

    def data_received(self, data: bytes) -> None:
        if len(data) <= _SLICE_BYTES and not self.pipeline:
            return self._parse(data)
        data, start = self._unparsed + data, 0
        while start < len(data) and not self.pipeline and not self.transport.is_closing():
            self._parse(data[start : start + _SLICE_BYTES])
            start += _SLICE_BYTES
        self._unparsed = data[start:]
        return None

    def _parse(self, data: bytes) -> None:
        # A head's end and each part of a body set the count back, so it covers a chunked body's trailers too.
        self._head_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade() + data[offer.args[0] :]
            except httptools.HttpParserError:
                return self._refuse(400, "malformed_http", "The request is not valid HTTP/1.1.")
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(431, "headers_too_large", f"The URL and headers are larger than {MAX_HEAD_BYTES} bytes.")
        return None

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body after an offer to upgrade. This is the head without it, for a new parser."""
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([*lines, b"", b""])

    def on_headers_complete(self) -> None:
        self._offers_upgrade = self.parser.should_upgrade()
        if not self._offers_upgrade:
            self._head_bytes, self._progress_at = 0, self.loop.time()
            _idle.pop(self, None)
            self.start_request()
        elif self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError("CONNECT is an upgrade with no header to leave out.")

    def start_request(self) -> None:
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes += len(body)
        if self._body_bytes >= _LEAST_BODY_BYTES:
            self._body_bytes, self._progress_at = 0, self.loop.time()
        if not (cycle := self.cycle).response_complete:
            cycle.body += body
            if len(cycle.body) > HIGH_WATER_LIMIT:
                self.flow.pause_reading()
            cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self._offers_upgrade:
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        self._progress_at = self.loop.time()
        if self.transport.is_closing():
            return
        if not self.pipeline:
            _idle[self] = None
        else:
            self._start_asgi_task(*self.pipeline.pop())
            if not self.pipeline:
                unparsed, self._unparsed = self._unparsed, b""
                self.data_received(unparsed)
        self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._progress_at = self.loop.time()
        super().resume_writing()

    def _close_if_stalled(self) -> None:
        unsent, now = self.transport.get_write_buffer_size(), self.loop.time()
        is_answering = self.cycle is not None and not self.cycle.response_complete
        awaits_body = is_answering and self.cycle.more_body and not self.flow.read_paused
        is_our_turn = is_answering and not awaits_body and not unsent
        if is_our_turn or (unsent and unsent != self._unsent_bytes):
            self._progress_at = now
        self._unsent_bytes = unsent
        if (left := self._progress_at + self.timeout_keep_alive - now) > 0.001:
            self._timer = self.loop.call_later(left, self._close_if_stalled)
        elif unsent:
            self.transport.abort()  # `close` would wait for the client to read.
        elif awaits_body:
            message = f"Less than {_LEAST_BODY_BYTES} bytes of the body came in {self.timeout_keep_alive} seconds."
            self._refuse(408, "request_timeout", message)
        else:
            self.transport.close()

    def _refuse(self, status: int, code: str, message: str) -> None:
        """Closes the connection. It says why, unless the client would take that for an earlier request's answer."""
        _idle.pop(self, None)
        cycle = self.cycle
        is_next = cycle is None or cycle.response_complete or (cycle.more_body and not cycle.response_started)
        if is_next and not self.pipeline:
            body = json.dumps(error_body(code, message))
            headers = {"content-type": "application/json", "content-length": len(body), "connection": "close"}
            head = "".join(f"{name}: {value}\r\n" for name, value in (headers | error_headers(status)).items())
            self.transport.write(STATUS_LINE[status] + f"{head}\r\n{body}".encode())
        self.transport.close()


class _PipelineFlow(FlowControl):
    """Reads no more while requests wait their turn, so a client that runs ahead is held back by TCP."""

    def __init__(self, transport: asyncio.Transport, waiting: Sized) -> None:
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if self.read_paused and not self._waiting:
            super().resume_reading()
