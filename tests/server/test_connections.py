"""The HTTP protocol over real sockets, in front of an app that echoes the body."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.client import parse_headers

import pytest
import uvicorn

from banditd.server.connections import MAX_HEAD_BYTES
from banditd.server.http_protocol import LaneProtocol
from support.servers import eventually

H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
WEBSOCKET = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"


async def echo(scope, receive, send):
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    if body == b"think":
        await asyncio.sleep(1)
    body = bytes(16 << 20) if body == b"large" else body
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})


def post(body, headers=b""):
    return b"POST / HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


@contextmanager
def serving(patience=75):
    """Gives a function that connects and sends, and the server's set of connections."""

    def connect(data=b""):
        client = stack.enter_context(socket.create_connection(address, timeout=20))
        client.sendall(data)
        return client, stack.enter_context(client.makefile("rb"))

    options = {"lifespan": "off", "log_config": None, "ws": "none", "timeout_graceful_shutdown": 1}
    server = uvicorn.Server(uvicorn.Config(echo, http=LaneProtocol, timeout_keep_alive=patience, **options))
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address, thread = listener.getsockname(), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        yield connect, server.server_state.connections


def answer(reader):
    status = int(reader.readline().split()[1])
    return status, reader.read(int(parse_headers(reader)["content-length"]))


def refusal(reader):
    status, body = answer(reader)
    return status, json.loads(body)["error"]["code"]


@pytest.mark.parametrize("offer", [H2C, WEBSOCKET], ids=["h2c", "websocket"])
def test_an_offer_to_upgrade_keeps_the_body_and_the_requests_after_it(offer):
    bodies = [b"one", b"", b"x" * 300_000, *[b"%d" % number for number in range(200)]]
    with serving() as (connect, _):
        client, reader = connect(CHUNKED + offer + b"\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
        assert answer(reader) == (200, b"abc")
        client.sendall(post(b"late", offer + b"Expect: 100-continue\r\n").removesuffix(b"late"))
        assert reader.readline() + reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"late")
        assert answer(reader) == (200, b"late")
        client.sendall(b"".join(post(body, offer) for body in bodies))
        assert [answer(reader)[1] for _ in bodies] == bodies


@pytest.mark.parametrize("data", [b"CONNECT / HTTP/1.1\r\n\r\n", b"hello\r\n\r\n"])
def test_what_is_not_a_request_is_refused(data):
    with serving() as (connect, _):
        assert refusal(connect(data)[1]) == (400, "malformed_http")


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nCookie: ", CHUNKED + b"\r\n0\r\nTrailer: "])
def test_an_endless_url_header_or_trailer_is_refused(start):
    with serving() as (connect, _):
        client, reader = connect(post(b"fits", b"Cookie: %s\r\n" % (b"a" * (MAX_HEAD_BYTES - 100))))
        assert answer(reader) == (200, b"fits")
        client.sendall(start + b"a" * (MAX_HEAD_BYTES + 8192))
        assert refusal(reader) == (431, "headers_too_large")


def test_a_client_that_pipelines_and_never_reads_is_held_back():
    with serving() as (connect, connections):
        client, _ = connect(post(b"large"))
        client.settimeout(0.5)
        with pytest.raises(TimeoutError):
            client.sendall(post(b"x") * 1_000_000)
        (connection,) = connections
        assert 0 < len(connection.pipeline) <= 4096 // len(post(b"x")) + 1
        assert len(connection._unparsed) < 1 << 20


def test_stalled_clients_are_closed_and_a_slow_answer_is_not():
    with serving(patience=0.4) as (connect, connections):
        silent, half_head, half_body, done, thinking, _never_reads = (
            connect(data)[1]
            for data in (b"", b"GET / HT", post(b"body")[:-1], post(b"hi"), post(b"think"), post(b"large"))
        )
        assert refusal(half_body) == (408, "request_timeout")
        assert (answer(done), answer(thinking)) == ((200, b"hi"), (200, b"think"))
        assert [reader.read() for reader in (silent, half_head, done)] == [b""] * 3
        eventually(lambda: not connections, 20)


@pytest.mark.parametrize("start", [b"GET /", b"POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"])
def test_a_trickle_does_not_hold_a_connection(start):
    def is_closed():
        with suppress(ConnectionError):
            client.sendall(b"a")
        return not connections

    with serving(patience=0.4) as (connect, connections):
        client, _ = connect(start)
        eventually(lambda: connections)
        eventually(is_closed, 20)


def test_at_the_limit_an_idle_connection_makes_room_and_a_busy_one_does_not(monkeypatch):
    monkeypatch.setattr("banditd.server.connections.most_connections", lambda: 1)
    with serving() as (connect, connections):
        _, idle = connect(post(b"first"))
        assert answer(idle) == (200, b"first")
        client, busy = connect(post(b"second")[:-1])
        assert refusal(idle) == (503, "too_many_connections")
        eventually(lambda: [each.cycle and each.cycle.more_body for each in list(connections)] == [True])
        assert refusal(connect()[1]) == (503, "too_many_connections")
        client.sendall(b"d")
        assert answer(busy) == (200, b"second")
