"""The tutorial and the recipes, run as they stand. test_typescript.py has the JavaScript."""

import csv
import json
import re
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import banditd
from support.calls import Bandit
from support.examples import API_KEY, examples, run_shell


@pytest.fixture
def server(keyed):
    return keyed


@pytest.fixture
def python(server, monkeypatch):
    """Runs a page's Python, and lends the names that it defined."""
    monkeypatch.setenv("BANDITD_API_KEY", API_KEY)
    # A busy test machine must not turn a decision into its fallback.
    monkeypatch.setattr(banditd, "Client", partial(banditd.Client, timeout=60))

    @contextmanager
    def run(page, first=""):
        exec(first + "\n".join(examples(page, "python", server)).replace("timeout=0.5", "timeout=60"), names := {})
        with names["client"]:
            yield names

    return run


def test_the_tutorial_learns_each_devices_banner(server, python):
    create, ask, look = examples("tutorial.md", "bash", server)
    run_shell(create.replace('"window_seconds": 2', '"window_seconds": 4'))
    with python("tutorial.md", first="import random; random.seed(0)\n"):
        tutorial = Bandit(server, "tutorial")
        assert tutorial.settled()["stats"]["learned"] == 3000
    tutorial.wait_until_served()
    assert json.loads(run_shell(ask))["probabilities"]["sale"] > 0.8
    shown = run_shell(look)
    assert re.search(r"^tutorial +auto +3,001", shown, re.MULTILINE)
    assert "phone" in shown and "laptop" in shown


def test_the_banner(server, python):
    run_shell(*examples("recipes/banner.md", "bash", server))
    with python("recipes/banner.md") as names:
        assert f'data-decision="{names["decision"].id}"' in names["banner"]
    stats = Bandit(server, "home").stats()
    assert (stats["decisions"], stats["rewards"]) == (2, 1)


def test_the_checkout(server, python):
    create, change = examples("recipes/checkout.md", "bash", server)
    run_shell(create)
    with python("recipes/checkout.md") as names:
        assert (names["again"].repeat, names["again"].id) == (True, names["offer"].id)
        assert names["client"].reward(unit="user-18", metrics={"revenue": 5}) == "unmatched"
    view = json.loads(run_shell(change))
    assert (view["stats"]["decisions"], view["stats"]["rewards"], view["objective"]["unsubscribe"]) == (1, 2, -20)


def test_the_carousel(server, python, tmp_path):
    page, shop = "recipes/carousel.md", Bandit(server, "shop")
    for name, text in zip(["products.csv", "orders.csv"], examples(page, "csv", server), strict=True):
        (tmp_path / name).write_text(text)
    assert run_shell(*examples(page, "bash", server), tmp_path).endswith("shop recorded 9 events.\n")
    with python(page) as names:
        for row, liked, best in [(names["row"], "tin", "flour"), (names["similar_row"]("tent"), "tent", "stove")]:
            assert len(row.slate) == 3 and max(row.probabilities, key=row.probabilities.get) == best
            assert row.because[best] == [liked]
        assert "tent" not in row.probabilities
        assert "tent" in names["row"].probabilities
        assert "tent" not in names["home_row"]("eve", {}).probabilities
        assert shop.stats()["rewards"] == 1

        shop.patch(rollout=0)
        (tmp_path / "stock.csv").write_text("id,enabled\ntin,false\n")
        run_shell(f"banditd arms shop stock.csv --url {server.url}", tmp_path)
        launched = partial(names["client"].decide, unit="zoe", slots=2, baseline=names["BESTSELLERS"][::-1])
        row = server.until(lambda: (made := launched()) and made.slate[1].arm != "tin" and made)
        assert (row.source, row.arm) == ("baseline", "flour")
        names["client"].reward(row, arm="flour", metrics={"purchase": 1})
        assert "flour" not in [slot.arm for slot in launched().slate]
    assert server.http.get("/units/eve").json()["bandits"]["shop"]["liked"][0] == "tent"


def test_the_launch_stops_a_policy_that_does_harm_and_resumes(server, python):
    page, mail = "recipes/launch.md", Bandit(server, "mail")
    create, ramp, status, resume = examples(page, "bash", server)
    run_shell(create.replace('"window_seconds": 3600', '"window_seconds": 5'))
    with python(page) as names:
        assert (names["decision"].arm, names["decision"].source) == ("long", "baseline")
    assert json.loads(run_shell(ramp))["rollout"] == 0.25

    def policys_side():
        requests = [{"bandit": "mail", "unit": f"user-{number}", "baseline": "long"} for number in range(1000)]
        answers = server.http.post("/decide/batch", json={"requests": requests}).json()["results"]
        return [each for each in answers if each["source"] == "policy"]

    harmed = policys_side()
    assert 200 < len(harmed) < 300
    requests = [{"decision_id": each["decision_id"], "metrics": {"unsubscribe": 1}} for each in harmed]
    server.http.post("/reward/batch", json={"requests": requests})
    server.until(lambda: mail.view()["stopped"])
    assert "mail: Stopped by a guardrail." in run_shell(status)
    assert policys_side() == []
    assert json.loads(run_shell(resume))["stopped"] is None
    assert len(policys_side()) == len(harmed)


def ad_server_calls(server):
    """The recipe's January is moved to the days around today, and its window is cut short."""
    today = datetime.now(UTC)
    return [
        script.replace("2099-01-01", f"{today - timedelta(days=2):%F}")
        .replace("2099-02-01", f"{today + timedelta(days=2):%F}")
        .replace('"window_seconds": 600', '"window_seconds": 5')
        for script in examples("recipes/ad-server.md", "bash", server)
    ]


@pytest.fixture
def seen_ads(server, python):
    """How often each campaign was seen. Each ad that is seen is clicked, most of them twice."""
    server.http.delete("/bandits/ads")
    run_shell(ad_server_calls(server)[0])
    campaigns, seen = {"boots": "shoes", "sandals": "shoes", "paris": "travel", "rome": "travel"}, Counter()
    with python("recipes/ad-server.md") as names:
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


def test_the_llm_router(server, python):
    create, cut_price = examples("recipes/llm-router.md", "bash", server)
    run_shell(create)
    with python("recipes/llm-router.md") as names:
        assert not names["route"].is_fallback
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
