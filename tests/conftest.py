import os
from contextlib import contextmanager

import pytest

from banditd.service.settings import Settings
from support.calls import Bandit
from support.servers import RedisServer, Server

STORES = ["sqlite", "redis"]

# As in a server: a matrix product's last bits depend on the number of threads, and tests compare the two exactly.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


@contextmanager
def _location(kind, folder):
    if kind == "sqlite":
        yield {"data_dir": folder / "data"}
    else:
        with RedisServer(folder / "redis") as server:
            yield {"redis_url": server.url}


def _flags(location):
    return [part for name, value in location.items() for part in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(params=STORES)
def location(request, tmp_path):
    """The settings of an empty store of each kind."""
    with _location(request.param, tmp_path) as fields:
        yield fields


@pytest.fixture
def store_flags(location):
    return _flags(location)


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
def server(request, tmp_path_factory):
    """A live server on each store, shared by a module's tests."""
    folder = tmp_path_factory.mktemp("server")
    with _location(request.param, folder) as fields, Server(_flags(fields), folder) as running:
        yield running


@pytest.fixture
def bandit(server):
    return Bandit(server).put()
