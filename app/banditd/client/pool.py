"""Connections that are lent to one request at a time.

httpx's own pool takes more CPU for each call, and when many calls are cut off while they queue, it overruns their
timeout and can lose its connections for good. loadtest/load/client_pool.py compares the two.
"""

import asyncio
from functools import partial

import httpx

_MOST_CONNECTIONS = 64
# Shorter than the server's, so that a request never goes out on a connection that it is closing.
_KEEP_ALIVE = httpx.Limits(keepalive_expiry=3)


class Pool:
    def __init__(self, address: httpx.URL, headers: dict[bytes, bytes], timeout: float) -> None:
        self._open = partial(
            httpx.AsyncClient,
            # httpx logs each request's URL, with any password in it.
            base_url=address.copy_with(userinfo=b""),
            auth=(address.username, address.password) if address.username or address.password else None,
            headers=headers,
            timeout=timeout,
            limits=_KEEP_ALIVE,
            verify=httpx.create_ssl_context(),
        )
        self._idle = [self._open()]
        self._turn = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._is_closed = False

    async def post(self, path: str, body: str) -> httpx.Response:
        async with self._turn:
            if self._is_closed:
                raise RuntimeError("The client is closed.")
            connection, reusable = self._idle.pop() if self._idle else self._open(), False
            try:
                response = await connection.post(path, content=body)
                reusable = not self._is_closed
                return response
            finally:
                if reusable:
                    self._idle.append(connection)
                else:
                    await connection.aclose()

    async def close(self) -> None:
        self._is_closed = True
        while self._idle:
            await self._idle.pop().aclose()
