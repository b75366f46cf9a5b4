"""The client for code without asyncio. It runs an `AsyncClient` on a thread, since only that can be cut off on time."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from banditd.client.asynchronous import DEFAULT_TIMEOUT, AsyncClient

P = ParamSpec("P")
T = TypeVar("T")


class _Worker:
    def __init__(self, client: AsyncClient) -> None:
        self.client, self._loop = client, asyncio.new_event_loop()
        self._calls: set[Future[Any]] = set()
        self._stopping: Future[None] = Future()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="banditd-client", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        self._loop.run_until_complete(asyncio.wrap_future(self._stopping, loop=self._loop))
        self._loop.run_until_complete(self.client.aclose())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._stopping.done():
                call.close()
                raise RuntimeError("The client is closed.")
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
            self._calls.add(future)
        try:
            return future.result()
        finally:
            self._calls.discard(future)

    def stop(self) -> None:
        """Lets other threads' calls end first."""
        with self._lock:
            if not self._stopping.done():
                wait(self._calls.copy())
                self._stopping.set_result(None)
        # The garbage collector may call this on any thread.
        if threading.current_thread() is not self._thread:
            self._thread.join()


def _stop_own(workers: dict[int, _Worker]) -> None:
    if worker := workers.get(os.getpid()):
        worker.stop()


def _blocking(
    call: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(call)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        worker = self._worker()
        return worker.run(call(worker.client, *args, **kwargs))

    return method


class Client:
    """A client that threads may share, and that survives a fork.

    `timeout` is the most seconds that a call takes, retries included.
    """

    def __init__(
        self, url: str, *, api_key: str | None = None, bandit: str = "default", timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self._connect = partial(AsyncClient, url, api_key=api_key, bandit=bandit, timeout=timeout)
        self._workers: dict[int, _Worker] = {}
        self._worker()
        weakref.finalize(self, _stop_own, self._workers)

    def _worker(self) -> _Worker:
        """A forked process has none of its parent's threads, and must not use its connections."""
        if (process := os.getpid()) not in self._workers:
            worker = _Worker(self._connect())
            if self._workers.setdefault(process, worker) is not worker:
                worker.stop()
        return self._workers[process]

    decide = _blocking(AsyncClient.decide)
    reward = _blocking(AsyncClient.reward)
    activate = _blocking(AsyncClient.activate)
    void = _blocking(AsyncClient.void)
    record = _blocking(AsyncClient.record)
    record_many = _blocking(AsyncClient.record_many)
    merge = _blocking(AsyncClient.merge)

    def close(self) -> None:
        _stop_own(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
