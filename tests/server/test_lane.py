"""The same bytes get the same answers from the server's own protocol and from plain uvicorn."""

import json
import re
import socket
import threading
from contextlib import contextmanager
from http.client import parse_headers
from unittest import mock

import httpx
import pytest
import uvicorn

from banditd.api.app import create_app
from banditd.api.traffic import TrafficRoutes
from banditd.server.http_protocol import LaneProtocol
from banditd.service.settings import Settings
from support.keys import key_table, mount

KEY, HOST = "Authorization: Bearer caller", "Host: localhost"
SHOP = {"bandit": "shop"}


def post(path, body, *headers, version="1.1", method="POST"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"{method} {path} HTTP/{version}", *(headers or (HOST, KEY)), f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


def own(id, **fields):
    return SHOP | {"decision_id": id, **fields}


# Each is sent in these pieces on a connection of its own, with the number of answers to expect.
ORDINARY = [
    ([post("/decide", SHOP)], 1),
    ([post("/decide", own("a", context={"n": 1}, explain=True))], 1),
    ([post("/decide", own("a", context={"n": 2}))], 1),
    ([post("/reward", own("a", reward=1))], 1),
    ([post("/reward", own("a", reward=1))], 1),
    ([post("/decide", own("b", deferred=True, unit="u"))], 1),
    ([post("/activate", own("b"))], 1),
    ([post("/void", own("b"))], 1),
    ([post("/reward", own("b", reward=1))], 1),
    ([post("/reward", {"decision_id": "none", "reward": 1})], 1),
    ([post("/decide", {"bandit": "missing"})], 1),
    ([post("/decide", SHOP | {"arms": list(range(900))})], 1),
    *(([post("/decide", body)], 1) for body in (b"", b"{", b"[]", b"\xff", b'{"contxt": 1}', b'{"context": [NaN]}')),
    ([post("/decide", b'\xef\xbb\xbf{"bandit": "shop"}')], 1),
    *(([post(path, SHOP, HOST)], 1) for path in ("/decide", "/reward", "/void")),
    ([post("/decide", SHOP, HOST, "Authorization: Bearer wrong")], 1),
    ([post("/decide", SHOP, HOST, "AUTHORIZATION:  bearer  news ")], 1),
    ([post("/reward", own("a", reward=1), HOST, "Authorization: Bearer news")], 1),
    ([post("/decide", SHOP, HOST, KEY, "Connection: close")], 1),
    ([post("/decide", SHOP)[:-5], post("/decide", SHOP)[-5:]], 1),
    ([post("/decide", own("c")) + post("/reward", own("c", reward=1)) + post("/decide", b"{") * 2], 4),
    ([post("/decide", b"{") + post("/healthz", b"", method="GET") + post("/decide", SHOP)], 3),
]
UNUSUAL = [
    post("/decide", SHOP, "Host: evil.example", KEY),
    post("/decide", SHOP, HOST, "Host: evil.example", KEY),
    *(post("/decide", SHOP, HOST, KEY, f"Origin: https://{name}.example") for name in ("shop", "evil")),
    *(post(path, SHOP) for path in ("/decide?x=1", "/decide/", "/%64ecide", "/decide/batch")),
    post("/decide", SHOP, method="PUT"),
    post("/decide", SHOP, version="1.0"),
    post("/decide", SHOP | {"context": {"text": "x" * 9000}}),
    f"POST /decide HTTP/1.1\r\n{HOST}\r\n{KEY}\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n0\r\n\r\n".encode(),
]


@contextmanager
def serving(folder, protocol):
    folder.mkdir()
    keys = mount(folder, key_table("news", bandits="news-*", secret="news"))
    limits = {"max_body_bytes": 8000, "store_timeout_ms": 10_000, "seed": 0}
    access = {"api_key": "caller", "admin_key": "admin", "keys_file": keys, "allowed_hosts": "shop.example"}
    app = create_app(Settings(data_dir=folder / "data", cors_origins="https://shop.example", **limits, **access))
    server = uvicorn.Server(uvicorn.Config(app, http=protocol, log_config=None, ws="none", proxy_headers=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, thread = listener.getsockname(), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            url, headers = f"http://localhost:{address[1]}/bandits/shop", {"authorization": "Bearer admin"}
            config = {"arms": ["a", "b"], "policy": {"name": "uniform"}}
            httpx.put(url, json=config, headers=headers, timeout=120, trust_env=False).raise_for_status()
            yield address
        finally:
            server.should_exit = True
            thread.join()


def answers(address, pieces, count):
    with socket.create_connection(address, timeout=60) as client, client.makefile("rb") as reader:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            client.sendall(piece)
        found = []
        for _ in range(count):
            status, headers = reader.readline(), parse_headers(reader)
            body = re.sub(rb"\.[0-9a-f]{43}", b".ID", reader.read(int(headers["content-length"])))
            named = {name.lower(): re.sub(r":\d+/", "/", value) for name, value in headers.items()}
            assert named.pop("date")
            assert named.get("connection") != "close" or reader.read() == b""
            found.append((status, named, body))
        return found


@pytest.mark.slow
def test_both_ways_give_the_same_answers(tmp_path):
    def play(name, protocol):
        with serving(tmp_path / name, protocol) as address:
            answers(address, [post("/decide", SHOP)], 1)  # Its host is judged once.
            return [answers(address, *case) for case in ORDINARY + [([each], 1) for each in UNUSUAL]]

    with mock.patch.object(TrafficRoutes, "begin", autospec=True, side_effect=TrafficRoutes.begin) as begin:
        plain = play("plain", "httptools")
        assert not begin.called
        for ours, theirs in zip(play("lane", LaneProtocol), plain, strict=True):
            assert ours == theirs
        assert len(ORDINARY) <= begin.call_count <= len(ORDINARY) + 2
    statuses = {int(status.split()[1]) for case in plain for status, _, _ in case}
    assert statuses >= {200, 400, 401, 403, 404, 405, 409, 410, 413, 422}


@pytest.mark.slow
def test_a_caller_who_hangs_up_leaves_no_place_in_the_queue_taken(tmp_path):
    with serving(tmp_path / "lane", LaneProtocol) as address:
        for cut in [None, -3] * 600:
            with socket.create_connection(address) as client:
                client.sendall(post("/decide", SHOP)[:cut])
            if cut:
                ((status, _, _),) = answers(address, [post("/decide", SHOP)], 1)
                assert status.split()[1] == b"200"
