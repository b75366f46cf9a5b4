"""Doing the work of many requests at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CROWD = 64


class Batcher(Generic[Item, Result]):
    """Handles together all that arrived while the batch before was being handled."""

    def __init__(self, handle: Callable[[list[Item], float], Awaitable[list[Result]]], pace: float) -> None:
        """`handle` gets the items and the monotonic time at which the first arrived.

        Much of a batch's cost is the same at any size. So while callers overlap, batches start at least `pace`
        seconds apart. A lone caller never waits.
        """
        self._handle, self._pace = handle, pace
        self._next_start = 0.0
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
            # This also lets the answers of the batch before go out, and more requests come in. A crowd that is
            # already due gains nothing from that, and under overload one turn of the loop is long.
            if (wait := self._next_start - time.monotonic()) > 0 or len(self._callers) < _CROWD:
                await asyncio.sleep(wait)
            items, callers, self._items, self._callers = self._items, self._callers, [], []
            self._next_start = time.monotonic() + self._pace * (len(callers) > 1)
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
