"""The page at /, in headless Chromium, on a server with keys."""

import pytest
from playwright.sync_api import expect

from support.browser import offline_page
from support.calls import Bandit, ok, refusal
from support.fleet import lean_server

MARKUP = '<img src=x onerror="document.title=1">'
PATIENT = {"timeout": 60_000}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = {"BANDITD_API_KEY": "caller", "BANDITD_ADMIN_KEY": "admin"}
    with lean_server(tmp_path_factory.mktemp("server"), env=keys) as running:
        running.http.headers["authorization"] = "Bearer admin"
        yield running


@pytest.fixture(scope="module")
def shop(server):
    bandit = Bandit(server, "shop").put(arms=[MARKUP, "plain"], policy={"name": "uniform"}, rollout=0.5)
    contexts = [{MARKUP: f"visitor-{turn}"} for turn in range(600)]
    bandit.play(contexts, lambda turn, arm: int(arm == MARKUP), baseline="plain")
    bandit.settled()
    return bandit


@pytest.fixture(scope="module")
def browser(server):
    with offline_page(server.url) as (page, faults):
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page, faults


@pytest.fixture
def page(browser, shop):
    page, faults = browser
    page.goto("/")
    yield page
    page.evaluate("sessionStorage.clear()")
    assert faults == []


def sign_in(page, key="caller"):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Show the bandits").click()


def test_it_shows_nothing_without_the_right_key_and_keeps_the_key_for_the_tab(page):
    sign_in(page, "wrong-é-☃")
    expect(page.locator("#problem")).to_have_text("That key is wrong.", **PATIENT)
    assert "shop" not in page.content()
    sign_in(page)
    expect(page.locator("#name")).to_have_text("shop", **PATIENT)
    page.reload()
    expect(page.locator("#name")).to_have_text("shop", **PATIENT)
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


@pytest.mark.parametrize("width", [1280, 360])
def test_it_shows_a_bandit_and_users_text_stays_text(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    sign_in(page)
    expect(page.locator("#findings")).to_contain_text(MARKUP, **PATIENT)
    expect(page.locator("#lift-baseline")).to_contain_text("earns more than the baseline")
    expect(page.locator("#figures")).to_contain_text("Decisions600Rewarded100%Pending0Learned600")
    assert page.locator("#arms text").all_text_contents()[::2] == ["plain", MARKUP]
    assert page.locator("#rewards :is(.policy, .baseline) text").all_text_contents() == ["● Policy", "● Baseline"]
    assert page.locator("main img").count() == 0 and page.title() == "banditd"
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.get_by_role("link", name="default").click()
    expect(page.locator("#findings")).to_contain_text("No findings")
    expect(page.get_by_text("No decision yet.")).to_be_visible()
    expect(page.get_by_label("since the bandit lists none")).to_have_attribute("required", "")


@pytest.mark.parametrize(
    ("rewards", "ticks", "heights"),
    [
        ([0.25, None, 1], ["0", "0.2", "0.4", "0.6", "0.8", "1"], [0.25, 1]),
        ([-10, 30], ["-10", "0", "10", "20", "30"], [0, 1]),
        ([-3000, -1500], ["-3K", "-2K", "-1K", "0"], [0, 0.5]),
        ([0], ["0", "0.2", "0.4", "0.6", "0.8", "1"], [0]),
    ],
)
def test_rewards_are_drawn_to_scale_on_an_axis_that_includes_zero(page, rewards, ticks, heights):
    points = [
        {"time": f"2026-01-01T00:0{minute}:00Z", "policy": reward, "baseline": None}
        for minute, reward in enumerate(rewards)
    ]
    expect(page.locator("#sign-in")).to_be_visible(**PATIENT)
    script = "async points => (await import('/dashboard/charts.js')).drawRewards(window.rewards, points)"
    page.evaluate(script, points)
    assert page.locator("#rewards line + text[x='-8']").all_text_contents() == ticks
    from_top = [float(dot.get_attribute("cy").rstrip("%")) for dot in page.locator("#rewards circle").all()]
    assert [1 - percent / 100 for percent in from_top] == pytest.approx(heights)
    assert page.locator("#rewards .baseline text").count() == 0


def test_trying_a_context_teaches_and_counts_nothing(page, shop):
    before = shop.stats()
    sign_in(page)
    page.get_by_label("Context, as JSON").fill("{country: FR}")
    page.get_by_role("button", name="Try").click()
    expect(page.locator("#refusal")).to_contain_text("not JSON")
    page.get_by_label("Context, as JSON").fill('{"country": "FR"}')
    page.get_by_role("button", name="Try").click()
    expect(page.locator("#answer tbody tr").first).to_contain_text(f"{MARKUP}50%", **PATIENT)
    assert shop.stats() == before


def test_the_page_forbids_foreign_and_inline_scripts(server):
    policy = server.http.get("/", headers={"authorization": ""}).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "script-src 'self';" in policy


def test_a_preview_checks_its_key_and_its_input(server, shop):
    def preview(name, body, key="caller"):
        return server.http.post(f"/bandits/{name}/preview", json=body, headers={"authorization": f"Bearer {key}"})

    assert ok(preview("shop", {"arms": [1, 2]}))["probabilities"] == pytest.approx({"1": 0.5, "2": 0.5})
    assert preview("shop", {}, "wrong").status_code == 401
    assert refusal(preview("absent", {}))[:2] == (404, "unknown_bandit")
    assert refusal(preview("default", {}))[:2] == (422, "no_arms")
    assert preview("shop", {"context": 3}).status_code == 422
