"""The examples of docs/guide.md, run as they stand, and `banditd status`. test_typescript.py has the JavaScript."""

import csv
import json
import re
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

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


def ad_server_calls(server):
    """The guide's January is moved to the days around today, and its window is cut short."""
    today = datetime.now(UTC)
    return [
        script.replace("2099-01-01", f"{today - timedelta(days=2):%F}")
        .replace("2099-02-01", f"{today + timedelta(days=2):%F}")
        .replace('"window_seconds": 600', '"window_seconds": 5')
        for script in examples("guide.md", "bash", server, "An ad server")
    ]


@pytest.fixture
def seen_ads(server, home, monkeypatch):
    """How often each campaign was seen. Each ad that is seen is clicked, most of them twice."""
    server.http.delete("/bandits/ads")
    run_shell(ad_server_calls(server)[0])
    campaigns, seen = {"boots": "shoes", "sandals": "shoes", "paris": "travel", "rome": "travel"}, Counter()
    with python_examples(server, monkeypatch, count=1) as names:
        exec(*examples("guide.md", "python", server, "An ad server"), names)
        seen[campaigns.get(names["page"].arm)] += 1
        for _ in range(8):
            page = names["choose_ads"]("user-18", {"country": "US"})
            shown = [campaigns.get(slot.arm) for slot in page.slate]
            assert len(set(shown)) == len(shown)
            seen.update(shown)
            for at, slot in enumerate(page.slate):
                names["on_seen"](page.id, at)
                names["on_click"](page.id, slot.arm)
                names["on_click"](page.id, slot.arm)
    assert seen["shoes"] + seen["travel"] == 6 + (names["page"].arm != "house")
    return seen


def test_the_ad_server_charges_what_was_seen_and_takes_a_correction(server, seen_ads):
    def spent():
        return [each["spent"] for each in server.http.get("/bandits/ads/campaigns").json()["campaigns"]]

    server.until(lambda: spent() == pytest.approx([0.4 * seen_ads["shoes"], seen_ads["travel"]]))
    assert json.loads(run_shell(ad_server_calls(server)[1]))["changed"] == 1
    server.until(lambda: spent()[0] == pytest.approx(120))


def test_the_ad_servers_bill(server, seen_ads):
    Bandit(server, "ads").wait_for(learned=seen_ads.total())

    def bill():
        rows = csv.DictReader(run_shell(ad_server_calls(server)[2]).splitlines())
        columns = "showings", "click", "usd"
        return {row["campaign"]: [float(row[column]) for column in columns] for row in rows if row["campaign"]}

    shoes, travel = seen_ads["shoes"], seen_ads["travel"]
    expected = {"shoes": pytest.approx([shoes, shoes, 0.4 * shoes]), "travel": [travel, travel, 0]}
    server.until(lambda: bill() == expected)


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
