"""Doing the work of many requests at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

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


class Writer:
    """A thread for store writes, which the event loop waits on for a limited time."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._overdue: asyncio.Future[Any] | None = None

    @property
    def is_stalled(self) -> bool:
        return self._overdue is not None and not self._overdue.done()

    async def run(self, work: Callable[[], Result], deadline: float) -> Result | None:
        """The result, or None at the monotonic deadline. Work that has begun may still commit after that."""
        # Nothing queues behind a hung write, so nothing piles up.
        if self._overdue and not await finished(self._overdue, deadline):
            return None
        job = self._thread.submit(work)
        self._overdue = asyncio.wrap_future(job)
        # A busy event loop can see the timer before it sees the result.
        if await finished(self._overdue, deadline) or job.done():
            self._overdue = None
            return job.result()
        return None

    def close(self) -> None:
        self._thread.shutdown()


async def finished(future: asyncio.Future[Any], deadline: float) -> bool:
    """Wait until the monotonic deadline at most, without cancelling the future."""
    if not future.done():
        await asyncio.wait([future], timeout=deadline - time.monotonic())
    return future.done()
