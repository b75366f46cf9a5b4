"""Compares the client's own connection pool with httpx's, when calls are cut off while they queue.

A stand-in server answers every call at once, so that only the client is measured. First, 64 callers keep the client
busy. Next the server is stopped, and a crowd of calls runs into the client's timeout. Then it is resumed, and calls are
made one by one. No call should take much longer than its timeout, and every call after the stall should be answered.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import signal
import socket
import time
from contextlib import suppress
from unittest.mock import patch

import httpx

from banditd import AsyncClient
from banditd.client import link, pool

TIMEOUT_SECONDS = 0.5
BUSY_CALLERS = 64
BUSY_CALLS_EACH = 10
STALLS = 3
CALLS_AFTER = 20
_BODY = json.dumps(
    {"decision_id": "d", "arm": "a", "propensity": 1, "source": "policy", "logged": True, "model_version": 0}
).encode()
_REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)


class HttpxPool:
    """What `Pool` would be if httpx did the pooling, with as many connections."""

    def __init__(self, address: httpx.URL, headers: dict[bytes, bytes], timeout: float) -> None:
        most = pool._MOST_CONNECTIONS
        limits = httpx.Limits(max_connections=most, max_keepalive_connections=most, keepalive_expiry=3)
        self._http = httpx.AsyncClient(base_url=address, headers=headers, timeout=timeout, limits=limits)

    async def post(self, path: str, body: str) -> httpx.Response:
        return await self._http.post(path, content=body)

    async def close(self) -> None:
        await self._http.aclose()


class GatedHttpxPool(HttpxPool):
    """The simplest remedy: calls wait at a semaphore, and so never queue inside httpx."""

    def __init__(self, address: httpx.URL, headers: dict[bytes, bytes], timeout: float) -> None:
        super().__init__(address, headers, timeout)
        self._turn = asyncio.Semaphore(pool._MOST_CONNECTIONS)

    async def post(self, path: str, body: str) -> httpx.Response:
        async with self._turn:
            return await super().post(path, body)


POOLS = {"banditd's": pool.Pool, "httpx's": HttpxPool, "httpx's, behind a semaphore": GatedHttpxPool}


def serve(listener: socket.socket) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            # These requests have no nested object, so the first closing brace ends each.
            while await reader.readuntil(b"}"):
                writer.write(_REPLY)
        writer.close()

    async def run() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(run())


async def timed_call(client: AsyncClient) -> float:
    began = time.perf_counter()
    # A public decision is not voided when it is cut off, so no request but the measured ones is sent.
    await client.decide(fallback="a", public=True)
    return time.perf_counter() - began


async def cpu_ms_when_busy(url: str) -> float:
    async def caller() -> None:
        for _ in range(BUSY_CALLS_EACH):
            await client.decide(public=True)

    async with AsyncClient(url, timeout=60) as client:
        cpu_before = time.process_time()
        await asyncio.gather(*(caller() for _ in range(BUSY_CALLERS)))
        return 1000 * (time.process_time() - cpu_before) / (BUSY_CALLERS * BUSY_CALLS_EACH)


async def measure(url: str, server_id: int, crowd: int) -> list[str]:
    cpu_ms = await cpu_ms_when_busy(url)
    async with AsyncClient(url, timeout=TIMEOUT_SECONDS) as client:
        await timed_call(client)
        seconds = []
        os.kill(server_id, signal.SIGSTOP)
        for _ in range(STALLS):
            seconds += await asyncio.gather(*(timed_call(client) for _ in range(crowd)))
        os.kill(server_id, signal.SIGCONT)
        await asyncio.sleep(1)
        after = [await client.decide(fallback="a", public=True) for _ in range(CALLS_AFTER)]
    answered = sum(not decision.is_fallback for decision in after)
    return [f"{cpu_ms:.2f} ms", f"{max(seconds):.2f} s", f"{answered} of {CALLS_AFTER}"]


def run_against_new_server(pool_type: type, crowd: int) -> list[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, patch.object(link, "Pool", pool_type):
        server = multiprocessing.Process(target=serve, args=(listener,))
        server.start()
        try:
            return asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}", server.pid, crowd))
        finally:
            server.kill()
            server.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowds", type=int, nargs="+", default=[100, 1000], help="calls made at once in a stall")
    crowds = parser.parse_args().crowds
    if not all(1 <= crowd <= 5000 for crowd in crowds):
        parser.error("a crowd is from 1 to 5000 calls")
    logging.getLogger("banditd.client").setLevel(logging.ERROR)
    print(f"httpx {httpx.__version__}, timeout {TIMEOUT_SECONDS} s\n")
    print("| Crowd | Pool | CPU for a call, when busy | Slowest call in the stall | Answered afterwards |")
    print("| --- " * 5 + "|")
    for crowd in crowds:
        for name, pool_type in POOLS.items():
            print("|", " | ".join([str(crowd), name, *run_against_new_server(pool_type, crowd)]), "|", flush=True)


if __name__ == "__main__":
    main()
