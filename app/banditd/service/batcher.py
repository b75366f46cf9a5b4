"""Doing the work of many requests at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Handles together all that arrived while the batch before was being handled. Nothing waits for company."""

    def __init__(self, handle: Callable[[list[Item], float], Awaitable[list[Result]]]) -> None:
        """`handle` gets the items and the monotonic time at which the first arrived."""
        self._handle = handle
        self._items: list[Item] = []
        self._callers: list[tuple[asyncio.Future[list[Result]], int]] = []
        self._since = 0.0
        self._worker: asyncio.Task[None] | None = None

    def submit(self, items: list[Item]) -> asyncio.Future[list[Result]]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if not self._callers:
            self._since = time.monotonic()
        self._items += items
        self._callers.append((future, len(items)))
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        return future

    async def _work(self) -> None:
        while self._callers:
            items, callers, self._items, self._callers = self._items, self._callers, [], []
            try:
                results, start = await self._handle(items, self._since), 0
                for future, count in callers:
                    if not future.done():
                        future.set_result(results[start : start + count])
                    start += count
            except Exception as error:
                for future, _ in callers:
                    if not future.done():
                        future.set_exception(error)
        self._worker = None


def rows_by(names: list[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    return rows


async def within(seconds: float, thread: ThreadPoolExecutor, work: Callable[[], Result]) -> Result | None:
    """The result, or None if it is late. Late work that has not started never will; the rest may yet commit."""
    job = thread.submit(work)
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(job)
    except TimeoutError:
        # A busy event loop can see the timer before it sees the result.
        return job.result() if job.done() and not job.cancelled() else None
