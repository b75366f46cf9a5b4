"""Doing the work of many requests at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from banditd.records.errors import BanditdError

_CROWD = 64
Answer = Callable[[Any], None]
"""Takes a request's reply, or the exception that it ended in."""


class Waiting(Protocol):
    def finish(self, result: Any) -> None:
        """Only the first call counts."""


Item = TypeVar("Item", bound=Waiting)
Grouped = TypeVar("Grouped")
Key = TypeVar("Key")


class Batcher(Generic[Item]):
    """Handles together all that arrived while the batch before was being handled."""

    def __init__(self, handle: Callable[[list[Item], float], Awaitable[None]], pace: float) -> None:
        """`handle` gets the items and the monotonic time at which the first arrived. It finishes or re-adds each.

        Much of a batch's cost is the same at any size. So while callers overlap, batches start at least `pace`
        seconds apart. A lone caller never waits.
        """
        self._handle, self._pace = handle, pace
        self._next_start = self._since = 0.0
        self._items: list[Item] = []
        self._callers = 0
        self._worker: asyncio.Task[None] | None = None

    def add(self, items: Iterable[Item]) -> None:
        if not self._callers:
            self._since = time.monotonic()
        self._items += items
        self._callers += 1
        if self._worker is None:
            self._worker = asyncio.get_running_loop().create_task(self._work())

    def add_again(self, items: list[Item]) -> None:
        """They go first, and at once."""
        later, self._items, self._next_start = self._items, [], 0.0
        self.add(items + later)

    def add_after(self, seconds: float, items: list[Item]) -> None:
        asyncio.get_running_loop().call_later(seconds, self.add_again, items)

    async def _work(self) -> None:
        while self._callers:
            # This also lets the answers of the batch before go out, and more requests come in. A crowd that is
            # already due gains nothing from that, and under overload one turn of the loop is long.
            if (wait := self._next_start - time.monotonic()) > 0 or self._callers < _CROWD:
                await asyncio.sleep(wait)
            self._next_start = time.monotonic() + self._pace * (self._callers > 1)
            items, self._items, self._callers = self._items, [], 0
            try:
                await self._handle(items, self._since)
            except Exception as error:
                for item in items:
                    item.finish(error)
        self._worker = None


def gathering(count: int) -> tuple[asyncio.Future[list[Any]], list[Answer]]:
    """The results of one call's requests, in order. An error that is not meant for users fails them all."""
    future: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
    results: dict[int, Any] = {}

    def answer(row: int, result: Any) -> None:
        results[row] = result
        if future.done():
            return
        if isinstance(result, Exception) and not isinstance(result, BanditdError):
            future.set_exception(result)
        elif len(results) == count:
            future.set_result([results[row] for row in range(count)])

    if not count:
        future.set_result([])
    return future, [partial(answer, row) for row in range(count)]


class Errands:
    """Runs work that a loop must not wait for."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def run(self, errand: Coroutine[Any, Any, Any], waiting: Iterable[Waiting]) -> None:
        """If it raises, that is the result of those who wait for it."""

        def ended(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            if not task.cancelled() and (error := task.exception()):
                for item in waiting:
                    item.finish(error)

        self._running.add(task := asyncio.create_task(errand))
        task.add_done_callback(ended)

    def answer_from(self, call: Coroutine[Any, Any, list[Any]], answer: Answer) -> None:
        """With the call's only result."""

        def ended(task: asyncio.Task[list[Any]]) -> None:
            self._running.discard(task)
            if not task.cancelled():
                answer(task.exception() or task.result()[0])

        self._running.add(task := asyncio.create_task(call))
        task.add_done_callback(ended)


def grouped(items: Iterable[Grouped], key_of: Callable[[Grouped], Key]) -> dict[Key, list[Grouped]]:
    groups: dict[Key, list[Grouped]] = {}
    for item in items:
        groups.setdefault(key_of(item), []).append(item)
    return groups
