import itertools
import os
from contextlib import ExitStack, contextmanager

import pytest
import redis

from banditd.service.settings import ENV_PREFIX, Settings
from support.calls import Bandit
from support.servers import RedisServer

STORES = ["sqlite", "redis"]
REDIS_DATABASES = 4096

# As in a server: a matrix product's last bits depend on the number of threads, and tests compare the two exactly.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# `Settings` reads these, and a developer's own must not lead a test to their store.
for field in Settings.model_fields:
    os.environ.pop(ENV_PREFIX + field.upper(), None)


def pytest_itemcollected(item):
    """`make quick` tests the stores themselves on both kinds, and all that is built on them on SQLite alone."""
    stores = getattr(getattr(item, "callspec", None), "params", {})
    if "redis" in (stores.get("location"), stores.get("module_location")) and "tests/store/" not in item.nodeid:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def empty_location(tmp_path_factory):
    """Lends the settings of an empty store. One Redis serves the session, with a database for each use."""

    @contextmanager
    def lend(kind):
        if kind == "sqlite":
            yield {"data_dir": tmp_path_factory.mktemp("store") / "data"}
            return
        if not servers:
            folder = tmp_path_factory.mktemp("redis")
            servers.append(stack.enter_context(RedisServer(folder, "--databases", REDIS_DATABASES)))
        url = f"redis://127.0.0.1:{servers[0].port}/{next(databases)}"
        yield {"redis_url": url}
        with redis.Redis.from_url(url) as client:
            client.flushdb()

    servers, databases = [], itertools.count()
    with ExitStack() as stack:
        yield lend


@pytest.fixture(params=STORES)
def location(request, empty_location):
    """The settings of an empty store of each kind."""
    with empty_location(request.param) as fields:
        yield fields


@pytest.fixture
def store_flags(location):
    return [part for name, value in location.items() for part in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture
def open_store(location):
    stores = []

    def opened(**settings):
        stores.append(Settings(**location, **settings).open_store())
        return stores[-1]

    yield opened
    for store in stores:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture(scope="module", params=STORES)
def module_location(request, empty_location):
    with empty_location(request.param) as fields:
        yield fields


@pytest.fixture(scope="module")
def shared_service(module_location):
    """Building the app takes time, so a module's tests share one. A module overrides this to change its settings."""
    # Imported here so that numpy loads after the thread counts are set.
    from support.service import InProcessService

    with InProcessService(module_location) as running:
        yield running


@pytest.fixture
def service(shared_service):
    """The service in process on each store, with no bandit but a new `default`."""
    yield shared_service
    shared_service.delete_bandits()


@pytest.fixture
def bandit(service):
    return Bandit(service).put()
