"""`banditd status` against a server with keys."""

import json
import re

import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.records.errors import BanditdError
from support.calls import Bandit
from support.canned_server import canned_server
from support.examples import API_KEY, KEYS


@pytest.fixture
def home(keyed):
    keyed.http.delete("/bandits/home")
    return Bandit(keyed, "home").put()


def status(url, *flags, **keys):
    env = dict.fromkeys(KEYS) | keys
    return CliRunner().invoke(app, ["status", "--url", url, *flags], env=env, catch_exceptions=False).stdout


@pytest.mark.parametrize("variable", KEYS)
def test_status_takes_either_key(keyed, home, variable):
    home.decide()
    key = {variable: KEYS[variable]}
    assert re.search(r"^home +auto +1 +0 +0 +1 +-", status(keyed.url, **key), re.MULTILINE)
    assert "home" in [bandit["name"] for bandit in json.loads(status(keyed.url, "--json", **key))["bandits"]]


def test_status_shows_a_finding_and_a_lift_of_the_service(keyed):
    bandit = Bandit(keyed).put()
    for _ in range(120):
        bandit.reward(bandit.decide(), 5)
    bandit.wait_for(learned=120)
    view, shown = bandit.view(), status(keyed.url, BANDITD_API_KEY=API_KEY)
    keyed.http.delete(bandit.path)
    assert f"{bandit.name}: {view['findings'][0]['message'][:60]}" in shown
    assert f"{bandit.name}: {view['lift']['uniform']['verdict'][:60]}" in shown


def test_status_without_a_key_names_a_variable(keyed):
    with pytest.raises(BanditdError, match="Set BANDITD_"):
        status(keyed.url)


def test_status_prints_findings_as_they_are(home):
    message = "Arm [/bold] :smile: leads" + ", and leads" * 30
    view = home.view() | {"findings": [{"code": "odd", "message": message}]}
    with canned_server(lambda *_: (200, json.dumps({"bandits": [view]}).encode())) as url:
        assert f"home: {message} (odd)" in status(url).splitlines()
