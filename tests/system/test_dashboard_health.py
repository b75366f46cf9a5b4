"""What the dashboard says of refused requests, of a change in what silence means, and of past days."""

import re
import time
from contextlib import contextmanager
from unittest import mock

import pytest
from playwright.sync_api import expect

from support.browser import press, visit
from support.calls import Bandit

UNIFORM = {"name": "uniform"}
DAY = 86_400


@pytest.mark.parametrize("cause", ["baseline_required", "no_arms"])
def test_it_is_not_healthy_while_requests_are_refused(tab, site, watched, cause):
    watched.put(policy=UNIFORM, arms=["red"]).play([{}] * 20)
    site.learn()
    visit(tab, "#watched", "admin")
    expect(tab.locator("#health strong")).to_have_text("✓ Healthy")
    for button in ("Pause red", "Pause the arm") if cause == "no_arms" else ("Stop rollout", "Stop the rollout"):
        press(tab, button)
    expect(tab.get_by_role("dialog")).to_have_count(0)
    site.learn()
    assert {watched.try_decide().json()["error"]["code"] for _ in range(30)} == {cause}
    watched.wait_for(refused=30)
    expect(tab.locator("#health")).to_contain_text(re.compile("⚠ 1 problem.*30 requests refused"))
    expect(tab.locator("#findings")).to_contain_text(cause)


def test_following_the_advice_for_clicks_only_tells_of_the_earlier_successes_and_of_no_change(tab, site, watched):
    def click_on_a_tenth(rounds):
        watched.play([{}] * rounds, lambda turn, _: None if turn % 10 else 1)
        site.pass_time(61)
        site.learn()

    watched.put(policy=UNIFORM, feedback={"window_seconds": 60})
    click_on_a_tenth(1000)
    click_on_a_tenth(1000)
    assert [each["code"] for each in watched.view()["findings"]] == ["only_successes"]
    watched.patch(feedback={"window_seconds": 60, "on_silence": 0})
    click_on_a_tenth(500)
    visit(tab, "#watched")
    expect(tab.locator("#findings li")).to_have_text([re.compile("successes from when silence was ignored")])


@contextmanager
def days_ago(days):
    now = time.time_ns

    def then():
        return now() - round(days * DAY * 1e9)

    with mock.patch("time.time_ns", then), mock.patch("time.time", lambda: then() / 1e9):
        yield


def test_each_time_span_holds_its_own_days_in_the_report_and_in_the_chart(tab, site):
    with days_ago(10):  # Under a new name, since the log of a deleted bandit keeps its time.
        bandit = Bandit(site, "older").put(policy=UNIFORM, arms=["red", "green"])
    for days, rounds, winner in (9, 2000, "red"), (3, 400, "green"), (0.5, 200, "green"):
        with days_ago(days):
            site.learn()
            bandit.play([{}] * rounds, lambda _, arm, winner=winner: int(arm == winner))
            site.learn()
    visit(tab, "#older")
    for span, outcomes, points, winner in [
        ("Last 30 days", "2,600", 3, "red"),
        ("Last 7 days", "600", 2, "green"),
        ("Last 24 hours", "200", 1, "green"),
    ]:
        tab.get_by_label("Time span").select_option(label=span)
        expect(tab.locator("#coverage")).to_contain_text(f"From {outcomes} outcomes")
        expect(tab.locator("#rewards circle")).to_have_count(points)
        expect(tab.locator("#learned")).to_contain_text(f"{winner} wins overall")
    tab.get_by_label("Time span").select_option(label="Last hour")
    expect(tab.locator("#learned")).to_contain_text("There is no outcome in this time span.")
    expect(tab.locator("#rewards")).to_have_count(0)
