"""The product's processes, each with a connection to the store that a step can break. All hooks into them are here."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

from banditd.api.app import create_app
from banditd.records.errors import Unavailable
from banditd.service.learning.learner import Learner
from banditd.service.learning.status import status_of
from banditd.service.serving.follower import Follower
from banditd.service.settings import Settings
from banditd.store.base import Fenced, Lease
from support.service import MOST_STEPS, PacingClock

# Longer than any pause that the learner makes between looking for work, ticking and publishing.
_LEARNER_STEP_SECONDS = 3.0
_LONGEST_PACING_SECONDS = 0.01


class Wire:
    """Stands between a process and its store. It knows no method by name, so it outlasts changes to the store."""

    def __init__(self):
        self._intercept, self.lease = None, None

    def around(self, target):
        return _Tapped(target, self)

    def carry(self, method, *arguments, **keywords):
        def use():
            result = method(*arguments, **keywords)
            if isinstance(result, Lease):
                self.lease = result
            return result

        return self._intercept(use) if self._intercept else use()

    @contextmanager
    def failing(self, at, *, takes_effect, lasts):
        """Yields a list that has an item for each failure."""
        uses, failures = iter(range(10**9)), []

        def intercept(use):
            number = next(uses)
            if number < at or (number > at and not lasts):
                return use()
            if number == at and takes_effect:
                use()
            failures.append(number)
            raise Unavailable("The simulator has cut the connection.")

        with mock.patch.object(self, "_intercept", intercept):
            yield failures

    @contextmanager
    def pausing(self, at, meanwhile):
        """`meanwhile` gets a thread, since this one may be running a loop. If its moment never comes, it runs last."""
        uses, ran = iter(range(10**9)), []

        def intercept(use):
            if next(uses) == at:
                with ThreadPoolExecutor(1) as thread:
                    ran.append(thread.submit(meanwhile))
            return use()

        with mock.patch.object(self, "_intercept", intercept):
            yield ran
        ran[0].result() if ran else meanwhile()


class _Tapped:
    def __init__(self, target, wire):
        self._target, self._wire = target, wire

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not isinstance(found, str):
            found = partial(self._wire.carry, found) if callable(found) else self._wire.around(found)
        setattr(self, name, found)
        return found


def _settings(location):
    # The timeout is long because on a busy machine a commit can outlast the default, and would go unlogged.
    return Settings(**location, store_timeout_ms=30_000, seed=0, retention_seconds=30 * 86_400)


class _UnpacedLoop(asyncio.SelectorEventLoop):
    """Skips the short sleeps with which batches are paced."""

    def call_later(self, delay, *arguments, **keywords):
        return super().call_later(0 if delay < _LONGEST_PACING_SECONDS else delay, *arguments, **keywords)


class DeciderProcess:
    """The real app, called as a server would call it. It polls the store only when told to."""

    def __init__(self, location):
        self.wire, self._loop, settings = Wire(), _UnpacedLoop(), _settings(location)
        store = self.wire.around(settings.open_store())
        with (
            mock.patch("banditd.service.facade.Follower", self._make_follower),
            mock.patch.object(Settings, "open_store", lambda _: store),
        ):
            self._app = create_app(settings)
        self._to_app, self._from_app = asyncio.Queue(), asyncio.Queue()
        lifespan = self._app({"type": "lifespan", "state": {}}, self._to_app.get, self._from_app.put)
        self._lifespan = self._loop.create_task(lifespan)
        self._signal("startup")

    def _make_follower(self, *arguments):
        self._follower = Follower(*arguments)
        self._follower.run = partial(asyncio.sleep, 0)
        return self._follower

    def _signal(self, event):
        self._to_app.put_nowait({"type": f"lifespan.{event}"})
        reply = self._loop.run_until_complete(self._from_app.get())
        assert reply["type"] == f"lifespan.{event}.complete", reply

    def close(self):
        self._signal("shutdown")
        self._loop.run_until_complete(self._lifespan)
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()

    def catch_up(self):
        self._loop.run_until_complete(self._follower.sync(active_only=False))
        assert not self._follower.outage.is_down

    def send(self, *requests):
        """Each is a method, a path and a body. They are in flight together. Returns the bodies of the answers."""
        if len(requests) == 1:
            return [self._loop.run_until_complete(self._answer(*requests[0]))]
        tasks = [self._loop.create_task(self._answer(*request)) for request in requests]
        return self._loop.run_until_complete(asyncio.gather(*tasks))

    async def _answer(self, method, target, body=None):
        path, _, query = target.partition("?")
        data = b"" if body is None else json.dumps(body).encode()
        headers = [(b"host", b"localhost"), (b"content-length", b"%d" % len(data))]
        scope = {"type": "http", "asgi": {"version": "3.0", "spec_version": "2.4"}, "http_version": "1.1"}
        scope |= {"method": method, "scheme": "http", "path": path, "raw_path": path.encode(), "root_path": ""}
        scope |= {"query_string": query.encode(), "headers": headers, "client": ("127.0.0.1", 1)}
        parts = []

        async def receive():
            return {"type": "http.request", "body": data}

        async def send(message):
            parts.append(message.get("body", b""))

        await self._app(scope, receive, send)
        return b"".join(parts)


class LearnerProcess:
    def __init__(self, location):
        self.wire, self._clock, self._settings = Wire(), PacingClock(), _settings(location)
        self._store = self._settings.open_store()
        self.restart()

    def restart(self):
        """The new learner has only what the store holds. It need not wait for the lease of the old one to run out."""
        if self.wire.lease:
            with suppress(Fenced):
                self._store.leases.renew(self.wire.lease, release=True)
        self._learner = Learner(self.wire.around(self._store), self._settings, self._clock)

    def close(self):
        self._store.close()

    def catch_up(self, name):
        # A heartbeat is also when a store drops what has expired.
        self._store.leases.heartbeat("simulator")
        progress = self._progress(name)
        for _ in range(MOST_STEPS):
            self._clock.seconds += _LEARNER_STEP_SECONDS
            is_busy, before, progress = self._learner.step(), progress, self._progress(name)
            if not is_busy and progress == before:
                return
        raise AssertionError("the learner never came to rest")

    def _progress(self, name):
        state = self._store.bandits.states([name])[name]
        return state.position, status_of(state).position
