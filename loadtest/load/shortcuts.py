"""What each shortcut on the request path saves over the plain way, in CPU time. The last needs wrk."""

import sys
import timeit
from statistics import median
from time import process_time

import msgspec

from banditd.engine.deciding.descriptions import RequestReader
from banditd.engine.deciding.offer import make_offer
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest
from loadtest.load.rig import Server, since
from loadtest.load.wrk import wrk
from loadtest.script import Row, new_parser, print_table, run_script

_PROTOCOLS = "httptools", "banditd.server.http_protocol:LaneProtocol"


async def empty_app(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


def row(name: str, plain: float, shortcut: float) -> Row:
    return {"Shortcut": name, "Plain, µs": 1e6 * plain, "With it, µs": 1e6 * shortcut}


def seconds_each(call, number: int) -> float:
    return min(timeit.repeat(call, timer=process_time, number=number, repeat=7)) / number


def cache_row() -> Row:
    arms = [{"id": arm, "features": {f"feature-{at}": arm * at % 17 for at in range(10)}} for arm in range(500)]
    body, limits = msgspec.json.encode({"arms": arms}), Limits()
    readers = DecideRequest.from_json, RequestReader(limits)
    times = (seconds_each(lambda read=read: make_offer(read(body).arms, limits), 20) for read in readers)
    return row("Cached arms: 500 of ten features", *times)


def protocol_row() -> Row:
    def turn(protocol: str) -> float:
        server = Server()
        server.command = [sys.executable, "-m", "uvicorn", "loadtest.load.shortcuts:empty_app", "--port", server.port]
        server.command += ["--http", protocol, "--app-dir", sys.path[0], "--lifespan", "off", "--no-access-log"]
        with server:
            before, totals = server.cpu_seconds(), wrk(server.url, [b"{}"], 2, 32)
            return since(before, server.cpu_seconds())["server"] / totals.requests

    turns = [list(map(turn, _PROTOCOLS)) for _ in range(3)]
    return row("One write for each answer", *map(median, zip(*turns, strict=True)))


def main() -> None:
    new_parser(__doc__).parse_args()
    print_table("CPU time for each request", [cache_row(), protocol_row()])


if __name__ == "__main__":
    run_script(main)
