import pytest

from support.browser import cleaned_after, offline_page
from support.calls import Bandit
from support.examples import ADMIN_KEY, keyed_server


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """A server with the keys that the manual's examples read. Its own calls are an admin's."""
    with keyed_server(tmp_path_factory.mktemp("server")) as running:
        running.http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        yield running


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A service with keys for a browser to visit. It learns only when told to, so its runs repeat."""
    # Imported here so that numpy loads after the thread counts are set.
    from support.service import ListeningService

    settings = {"api_key": "caller", "admin_key": "admin", "max_arms": 2000, "max_batch_items": 3000}
    with ListeningService({"data_dir": tmp_path_factory.mktemp("site")}, **settings) as service:
        service.http.headers["authorization"] = "Bearer admin"
        yield service


@pytest.fixture(scope="module")
def site_browser(site):
    with offline_page(site.url) as opened:
        yield opened


@pytest.fixture
def tab(site_browser):
    with cleaned_after(*site_browser) as page:
        yield page


@pytest.fixture
def watched(site):
    """A bandit of `site`, for the test to configure."""
    yield Bandit(site, "watched")
    site.delete_bandits()
