"""The examples of docs/guide.md, run as they stand, and `banditd status`. test_typescript.py has the JavaScript."""

import json
import re
from collections import Counter
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.records.errors import BanditdError
from support.calls import Bandit
from support.canned_server import canned_server
from support.examples import ADMIN_KEY, API_KEY, KEYS, examples, keyed_server, run_shell


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with keyed_server(tmp_path_factory.mktemp("server")) as running:
        running.http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        yield running


@pytest.fixture
def home(server):
    server.http.delete("/bandits/home")
    assert json.loads(run_shell(examples("guide.md", "bash", server)[0]))["feedback"]["on_silence"] == 0
    return Bandit(server, "home")


@contextmanager
def python_examples(server, monkeypatch, count=5):
    monkeypatch.setenv("BANDITD_API_KEY", API_KEY)
    # A busy test machine must not turn a decision into its fallback.
    script, names = "\n".join(examples("guide.md", "python", server)[:count]).replace("timeout=0.5", "timeout=60"), {}
    exec(script, names)
    with names["client"]:
        yield names


def test_the_python_examples_and_the_rollout(server, home, monkeypatch):
    (rollout,) = examples("guide.md", "bash", server, "A safe rollout")
    with python_examples(server, monkeypatch) as names:
        assert (home.stats()["decisions"], home.stats()["rewards"]) == (5, 2)
        assert len(set(names["shown"])) == 3
        assert names["client"].activate(names["footer"]) == "duplicate"
        assert json.loads(run_shell(rollout))["rollout"] == 0.1
        sources = []
        for visitor in range(60):
            exec(examples("guide.md", "python", server, "A safe rollout")[0].replace("visitor-17", str(visitor)), names)
            sources.append(names["trial"].source)
    assert 0 < sources.count("policy") < 15 < sources.count("baseline")


def test_the_checkout(server, home, monkeypatch):
    create, change = examples("guide.md", "bash", server, "A checkout")
    run_shell(create)
    with python_examples(server, monkeypatch, count=1) as names:
        exec(*examples("guide.md", "python", server, "A checkout"), names)
    assert (names["again"].repeat, names["again"].id) == (True, names["offer"].id)
    view = json.loads(run_shell(change))
    assert (view["stats"]["decisions"], view["stats"]["rewards"], view["objective"]["unsubscribe"]) == (1, 2, -20)


def test_the_ad_server(server, home, monkeypatch):
    create, listing = examples("guide.md", "bash", server, "An ad server")
    run_shell(create)
    with python_examples(server, monkeypatch, count=1) as names:
        exec(*examples("guide.md", "python", server, "An ad server"), names)
    ads = Bandit(server, "ads")
    assert (ads.stats()["decisions"], ads.stats()["rewards"]) == (1, 1)
    german, french = (
        Counter(each["arm"] for each in ads.decide_many([{"country": country}] * 500)) for country in ("DE", "FR")
    )
    assert (german["wine"], german["sale"], french["sale"]) == (0, 0, 0)
    assert french["wine"] > 0
    assert german["sponsor"] + french["sponsor"] > 150
    boots = german["boots"] + french["boots"] + (names["ad"].arm == "boots")
    server.until(lambda: {arm["id"]: arm["spent"] for arm in json.loads(run_shell(listing))["arms"]}["boots"] == boots)


def test_the_llm_router(server, home, monkeypatch):
    create, cut_price = examples("guide.md", "bash", server, "An LLM router")
    run_shell(create)
    with python_examples(server, monkeypatch, count=1) as names:
        exec(*examples("guide.md", "python", server, "An LLM router"), names)
    llm, requests = Bandit(server, "llm"), [{"task": "summary", "tokens": 800}] * 100
    for lesson in range(1, 7):
        llm.play(requests, lambda _, arm: {"small": 0.7, "large": 0.9}[arm])
        llm.wait_for(learned=1 + 100 * lesson)
        llm.wait_until_served()

    def sent_to_large():
        return sum(each["arm"] == "large" for each in llm.decide_many(requests))

    assert sent_to_large() < 25
    assert json.loads(run_shell(cut_price))["changed"] == 1
    server.until(lambda: sent_to_large() > 75)
    assert llm.stats()["learned"] == 601


def test_the_curl_loop(server, home):
    assert json.loads(run_shell(examples("guide.md", "bash", server)[1])) == {"status": "accepted"}
    assert (home.stats()["decisions"], home.stats()["rewards"]) == (1, 1)


def status(url, *flags, **keys):
    env = dict.fromkeys(KEYS) | keys
    return CliRunner().invoke(app, ["status", "--url", url, *flags], env=env, catch_exceptions=False).stdout


@pytest.mark.parametrize("variable", KEYS)
def test_status_takes_either_key(server, home, variable):
    home.decide()
    key = {variable: KEYS[variable]}
    assert re.search(r"^home +auto +1 +0 +0 +1 +-", status(server.url, **key), re.MULTILINE)
    assert "home" in [bandit["name"] for bandit in json.loads(status(server.url, "--json", **key))["bandits"]]


def test_status_shows_a_finding_and_a_lift_of_the_service(server):
    bandit = Bandit(server).put()
    for _ in range(120):
        bandit.reward(bandit.decide(), 5)
    bandit.wait_for(learned=120)
    view, shown = bandit.view(), status(server.url, BANDITD_API_KEY=API_KEY)
    server.http.delete(bandit.path)
    assert f"{bandit.name}: {view['findings'][0]['message'][:60]}" in shown
    assert f"{bandit.name}: {view['lift']['uniform']['verdict'][:60]}" in shown


def test_status_without_a_key_names_a_variable(server):
    with pytest.raises(BanditdError, match="Set BANDITD_"):
        status(server.url)


def test_status_prints_findings_as_they_are(home):
    message = "Arm [/bold] :smile: leads" + ", and leads" * 30
    view = home.view() | {"findings": [{"code": "odd", "message": message}]}
    with canned_server(lambda *_: (200, json.dumps({"bandits": [view]}).encode())) as url:
        assert f"home: {message} (odd)" in status(url).splitlines()
