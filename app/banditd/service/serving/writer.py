"""A thread for store writes, which the event loop waits on for a limited time."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

# The event loop blocks for up to this long on a write. Most end sooner, and would be slower if they had to
# compete with a running loop for the GIL after each system call.
_STANDSTILL_SECONDS = 0.0015
# A larger write gets longer. Under overload, each turn of the loop that it missed would be a long one.
_STANDSTILL_SECONDS_A_ROW, _LONGEST_STANDSTILL_SECONDS = 0.00004, 0.02


class _Job(Generic[Result]):
    def __init__(self, work: Callable[[], Result], then: Callable[[], None] | None, rows: int) -> None:
        self._work, self._then, self._running = work, then, threading.Lock()
        self._running.acquire()
        self._standstill = min(_STANDSTILL_SECONDS + rows * _STANDSTILL_SECONDS_A_ROW, _LONGEST_STANDSTILL_SECONDS)
        self._error: Exception | None = None
        self._ended: asyncio.Future[None] | None = None
        self.is_done = False

    def run(self) -> None:
        try:
            try:
                self._result = self._work()
            finally:
                self._running.release()
            if self._then:
                self._then()
        except Exception as error:
            self._error = error
        self.is_done = True
        if self._ended:
            with suppress(RuntimeError):  # The loop has closed.
                self._ended.get_loop().call_soon_threadsafe(self._ended.set_result, None)

    async def finished(self, deadline: float) -> bool:
        if self._ended is None:
            self._running.acquire(timeout=self._standstill)
            if self.is_done:
                return True
            self._ended = asyncio.get_running_loop().create_future()
        if not self.is_done:
            await finished(self._ended, deadline)
        return self.is_done

    def result(self) -> Result:
        if self._error:
            raise self._error
        return self._result


class Writer:
    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[_Job[Any] | None] = SimpleQueue()
        self._latest: _Job[Any] | None = None
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while job := self._jobs.get():
            job.run()

    @property
    def is_stalled(self) -> bool:
        return self._latest is not None and not self._latest.is_done

    async def run(
        self, work: Callable[[], Result], deadline: float, then: Callable[[], None] | None = None, rows: int = 0
    ) -> Result | None:
        """The result, or None at the monotonic deadline. Work that has begun may still commit after that.

        `then` follows the work and is waited for too, but with the loop running: it is for waits on a disk.
        """
        # Nothing queues behind a hung write, so nothing piles up.
        if self._latest and self.is_stalled and not await self._latest.finished(deadline):
            return None
        job = self._latest = _Job(work, then, rows)
        self._jobs.put(job)
        return job.result() if await job.finished(deadline) else None

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()


async def finished(future: asyncio.Future[Any], deadline: float) -> bool:
    """Wait until the monotonic deadline at most, without cancelling the future."""
    if not future.done():
        await asyncio.wait([future], timeout=deadline - time.monotonic())
    return future.done()
