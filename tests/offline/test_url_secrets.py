"""No message shows a secret of a URL, whatever characters it holds."""

import base64
import logging
import string
import traceback

import pytest

from banditd import Client, ServiceError
from banditd.offline.connection import call, connect
from banditd.offline.logs.archive import Archive
from banditd.records.errors import BanditdError
from banditd.records.urls import without_secrets
from banditd.service.settings import Settings
from loadtest.load.ports import free_port
from support.canned_server import canned_server

MARKS = [*string.punctuation, " ", "\n", "é", "\u2100", "%2F", "%zz", "@/", "/@", "?@", "@?", "://", "&a="]
# Digits before the mark can pass for a port.
SECRETS = [f"{start}{mark}Xq7z" for mark in MARKS for start in ("Wj4l", "47113")]


@pytest.fixture
def address(monkeypatch):
    """It refuses everything. The variables keep S3's library there, however a URL is cut."""
    with canned_server(lambda *_: (403, b"")) as url:
        names = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "local", "ENDPOINT_URL": url}
        for name, value in (names | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield url.removeprefix("http://")


def assert_fails_discreetly(attempt, url):
    with pytest.raises((BanditdError, ServiceError, ValueError)) as caught:
        attempt(url)
    told = "".join(traceback.format_exception(caught.value)).lower()
    assert not any(part in told for part in ("wj4l", "47113", "xq7z")), told


def status_of(url):
    with connect(url) as client:
        call(client, "GET", "/bandits", dict)


@pytest.mark.slow
def test_an_archives_url(address):
    options = f"endpoint_override={address}&scheme=http&region=local"
    for secret in SECRETS:
        for url in (f"s3://key:{secret}@logs/shop?{options}", f"s3://key:k@logs/shop?{options}&secret_key={secret}"):
            assert_fails_discreetly(lambda url: Archive(url, "shop"), url)


@pytest.mark.slow
def test_a_servers_url(address):
    for secret in SECRETS:
        for scheme in ("http://", "htp://", ""):
            assert_fails_discreetly(status_of, f"{scheme}me:{secret}@{address}")
    assert_fails_discreetly(status_of, f"http://{address}?token=Wj4l")


@pytest.mark.slow
def test_a_stores_url():
    port = free_port()
    for secret in SECRETS:
        url = f"redis://:{secret}@127.0.0.1:{port}/0"
        assert_fails_discreetly(lambda url: Settings(redis_url=url).open_store(), url)


@pytest.mark.parametrize("mark", "/?#\n")
def test_a_clients_url(address, mark):
    assert_fails_discreetly(Client, f"http://me:Wj4l{mark}Xq7z@{address}")


def test_a_client_sends_its_password_and_does_not_log_it(caplog):
    sent = []
    with (
        canned_server(lambda _, headers, __: sent.append(headers["authorization"]) or (200, b'{"status": "x"}')) as url,
        Client(url.replace("//", "//me:Wj4l%2F@"), timeout=60) as client,
        caplog.at_level(logging.INFO),
    ):
        client.reward("id", 1)
    assert sent == [f"Basic {base64.b64encode(b'me:Wj4l/').decode()}"]
    assert url in caplog.text and "Wj4l" not in caplog.text


def test_a_raw_slash_is_explained_and_an_at_in_a_path_is_kept(address, tmp_path):
    with pytest.raises(BanditdError, match="%2F for /"):
        Archive(f"s3://key:a/b@logs?endpoint_override={address}&scheme=http&region=local", "shop")
    Archive(f"file://{tmp_path}/a:b@c", "shop")
    assert (tmp_path / "a:b@c/_bookmark.json").exists()
    with pytest.raises(BanditdError, match="regoin"):
        Archive(f"s3://logs?endpoint_override={address}&scheme=http&region=local&regoin=x", "shop")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:secret@logs/shop?region=x", "s3://logs/shop"),
        ("http://[::1]:8000/under", "http://[::1]:8000/under"),
        ("s3://logs/team@shop", "s3://...@shop"),
        ("s3://logs?secret_key=a@b", "s3://..."),
    ],
)
def test_what_is_shown(url, shown):
    assert without_secrets(url) == shown
