"""The whole service inside the test's process. Nothing is learned, and no window closes early, until the test says so.

`Bandit` takes one of these wherever it takes a `Server`.
"""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from unittest import mock

import httpx
import uvicorn
from anyio.from_thread import start_blocking_portal
from uvicorn.lifespan.on import LifespanOn

from banditd.api.app import create_app
from banditd.service.learning.learner import Learner
from banditd.service.learning.status import status_of
from banditd.service.serving.follower import Follower
from banditd.service.settings import Settings
from support.servers import eventually
from support.stores import push_clock

# Longer than any pause that the learner makes between looking for work, ticking and publishing.
_STEP_SECONDS = 3.0
MOST_STEPS = 200


class PacingClock:
    """A learner's clock, which moves only when a test adds to `seconds`."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


class _SteppedFollower(Follower):
    async def run(self):
        """The test's `learn` takes the place of polling."""


class _AppTransport(httpx.BaseTransport):
    """Hands a blocking client's requests to the app, on the event loop behind `portal`."""

    def __init__(self, app, portal):
        self._transport, self._portal = httpx.ASGITransport(app), portal

    def handle_request(self, request):
        return self._portal.call(self._answer, request)

    async def _answer(self, request):
        response = await self._transport.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())


class InProcessService:
    def __init__(self, location, **settings):
        # On a busy test machine a commit can outlast the default timeout, and the decision would go unlogged.
        self.settings = Settings(**location, **{"store_timeout_ms": 10_000, "seed": 0} | settings)
        self._location, self._clock = location, PacingClock()

    def __enter__(self):
        with ExitStack() as stack:
            self.store = stack.enter_context(closing(self.settings.open_store()))
            self._learner = Learner(self.store, self.settings, self._clock)
            with mock.patch("banditd.service.facade.Follower", self._make_follower):
                self._app = create_app(self.settings)
            self._portal = stack.enter_context(start_blocking_portal())
            lifespan = LifespanOn(uvicorn.Config(self._app, lifespan="on", ws="none", log_config=None))
            self._portal.call(lifespan.startup)
            assert not lifespan.should_exit, "the app did not start"
            stack.callback(self._portal.call, lifespan.shutdown)
            transport = _AppTransport(self._app, self._portal)
            self.http = stack.enter_context(httpx.Client(base_url="http://localhost", transport=transport))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _make_follower(self, *arguments):
        self._follower = _SteppedFollower(*arguments)
        return self._follower

    def at_once(self, path, bodies):
        """The responses to posts that all begin in one turn of the service's loop."""

        async def post_all():
            async with httpx.AsyncClient(base_url="http://localhost", transport=httpx.ASGITransport(self._app)) as http:
                return await asyncio.gather(*(http.post(path, json=body) for body in bodies))

        return self._portal.call(post_all)

    def learn(self):
        """Step the learner until it has nothing left to do, and serve the models that it published."""
        for _ in range(MOST_STEPS):
            before = self._progress()
            self._clock.seconds += _STEP_SECONDS
            if not self._learner.step() and self._progress() == before:
                return self._follow()
        raise AssertionError("the learner never came to rest")

    def kill_learner(self):
        """It saves nothing more, and another starts as if its leases had run out."""
        for lease in self._learner._leases.values():
            self.store.leases.renew(lease, release=True)
        self._learner = Learner(self.store, self.settings, self._clock)

    def pass_time(self, seconds):
        """For every bandit that exists. The learner does not run meanwhile."""
        for name in self.store.bandits.names():
            push_clock(self._location, name, seconds)
        self._clock.seconds += seconds
        self._follow()

    def until(self, check):
        """The result of `check`, which must be true once the learner has caught up."""
        self.learn()
        result = check()
        assert result, "the condition does not hold, though the learner has caught up"
        return result

    @contextmanager
    def learning(self):
        """Keeps the learner going on a thread, for a call that itself waits for it, such as a model's download."""

        def keep_learning():
            while not done.wait(0.02):
                self.learn()

        done = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(keep_learning)
            try:
                yield
            finally:
                done.set()
                running.result()

    def delete_bandits(self):
        """`default` comes back new, as it does on a server."""
        for name in self.store.bandits.names():
            self.store.bandits.delete(name)
        self._follow()

    def _progress(self):
        states = self.store.bandits.states(self.store.bandits.names())
        return {name: (state.position, status_of(state).position) for name, state in states.items()}

    def _follow(self):
        self._portal.call(partial(self._follower.sync, active_only=False))
        assert not self._follower.outage.is_down


class ListeningService(InProcessService):
    """Also answers on a loopback port, for the client and the commands, which take a URL."""

    def __enter__(self):
        super().__enter__()
        listener = self._running.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Connections inherit this. Without it, each answer's body waits for the acknowledgement of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        server = uvicorn.Server(uvicorn.Config(self._app, lifespan="off", ws="none", log_config=None))
        serving = self._portal.start_task_soon(server.serve, [listener])
        self._running.callback(serving.result)
        self._running.callback(setattr, server, "should_exit", True)
        return self

    def until(self, check):
        """A client sends some calls in the background, so here the condition may take a while."""
        return eventually(lambda: (self.learn(), check())[1])
