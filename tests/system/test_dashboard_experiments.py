"""Guardrails, the ramp, a stop, the directions of metrics and `goal: decide`, on the dashboard."""

import random
import re

import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, arm_row, fits_a_phone_and_has_no_markup, press, stub, visit
from support.calls import ok

UNIFORM = {"name": "uniform"}
GUARDRAILS = {"unsubscribe": {"max_rise": 0.05, "stop": True}}
RED = "rgb(185, 28, 28)"


def launch(bandit, rounds, unsubscribes):
    """The new arm gets more clicks than the old one, and `unsubscribes` in place of 1%."""
    draw, decisions = random.Random(rounds), bandit.decide_many([{}] * rounds, baseline="old")
    rates = {"old": {"reward": 0.2, "unsubscribe": 0.01}, MARKUP: {"reward": 0.8, "unsubscribe": unsubscribes}}
    rewards = [
        {
            "decision_id": each["decision_id"],
            "metrics": {metric: int(draw.random() < rate) for metric, rate in rates[each["arm"]].items()},
        }
        for each in decisions
    ]
    ok(bandit.server.http.post("/reward/batch", json={"requests": rewards}))
    bandit.server.learn()


def metric_row(tab, metric):
    return tab.locator("#metrics tbody tr").filter(has=tab.get_by_text(metric, exact=True))


def test_a_stop_is_prominent_with_its_evidence_until_it_is_resumed(tab, watched):
    watched.put(policy=UNIFORM, arms=["old", MARKUP], rollout=0.5, guardrails=GUARDRAILS)
    launch(watched, 1500, unsubscribes=0.6)
    reason = watched.view()["stopped"]["reason"]
    visit(tab, "#/", "admin")
    expect(tab.locator("#bandits tbody tr").first).to_contain_text(f"watched{reason}⚠ Stopped")
    tab.get_by_role("link", name="watched").click()
    expect(tab.locator("#stop")).to_contain_text(reason)
    expect(tab.locator("#stop")).to_be_in_viewport()
    expect(tab.locator("#setup")).to_contain_text("is stopped")
    expect(tab.locator("#guardrails tbody")).to_contain_text(
        re.compile(r"unsubscribe.*May rise by 0.05.*\+0.*Breached")
    )
    events = tab.locator("#rollout-events li")
    expect(events).to_have_text([re.compile(r"Stopped.*unsubscribe: \+0.*, from [\d,]+ outcomes")])
    assert fits_a_phone_and_has_no_markup(tab)
    press(tab, "Resume")
    press(tab, "Resume the rollout")
    expect(events.first).to_contain_text("Resumed at 50%")
    expect(tab.locator("#stop")).to_be_hidden()
    assert watched.view()["stopped"] is None


def test_the_ramp_shows_its_step_and_the_evidence_for_it(tab, site, watched):
    ramp = {"steps": [0.25, 0.5, 0.9], "min_seconds": 3600}
    watched.put(policy=UNIFORM, arms=["old", MARKUP], rollout=0.25, guardrails=GUARDRAILS, ramp=ramp)
    visit(tab, "#watched")
    expect(tab.locator("#guardrails")).to_contain_text("not measuredNot yet known")
    launch(watched, 3000, unsubscribes=0.01)
    site.pass_time(3601)
    site.learn()
    launch(watched, 2000, unsubscribes=0.01)
    site.pass_time(1200)  # Its windows close.
    site.learn()
    expect(tab.locator("#ramp [aria-current]")).to_have_text("50%")
    expect(tab.locator("#ramp")).to_contain_text("The step to 90% comes after at least 60 min")
    expect(tab.locator("#guardrails")).to_contain_text("✓ Safe")
    expect(tab.locator("#rollout-events li").first).to_contain_text(
        re.compile("Stepped to 50%.*unsubscribe: .*outcomes")
    )
    watched.patch(rollout=0.3)
    expect(tab.locator("#ramp")).to_contain_text("It has ended")


@pytest.mark.parametrize("weight", [-20, None])
def test_a_rise_in_unsubscribes_is_never_green_and_is_neutral_without_a_direction(tab, watched, weight):
    objective = {"objective": {"reward": 1, "unsubscribe": weight}, "reward_range": [-20, 1]} if weight else {}
    watched.put(policy=UNIFORM, arms=["old", MARKUP], rollout=0.5, **objective)
    launch(watched, 1500, unsubscribes=0.4)
    visit(tab, "#watched")
    expect(tab.locator("#winning")).to_contain_text(
        re.compile(r"unsubscribe is higher than with your baseline: 0\.\d+ against 0\.0")
    )
    lift = watched.view()["lift_by_metric"]["unsubscribe"]["baseline"]
    for side, level in ("Policy", "policy_level"), ("Baseline", "other_level"):
        shown = metric_row(tab, "unsubscribe").locator(f"[data-label={side}]").inner_text()
        assert float(shown) == pytest.approx(lift[level], rel=0.01)
    expect(metric_row(tab, "reward").locator(".better")).to_have_text("Ahead of the baseline")

    metric_row(tab, "unsubscribe").get_by_role("link").click()
    badge = tab.locator("#winning strong")
    if weight:
        expect(badge).to_have_text("Higher than the baseline, which is worse")
        expect(badge).to_have_css("color", RED)
        expect(arm_row(tab, "old")).to_contain_text("Winner overall")
    else:
        expect(badge).to_have_text("Higher than the baseline")
        expect(tab.locator("#learned")).to_contain_text(f"{MARKUP} has the highest unsubscribe")
        expect(tab.locator(":is(#winning, #lifts, #report) :is(.better, .worse, .best)")).to_have_count(0)
    expect(arm_row(tab, MARKUP)).not_to_contain_text("Winner")
    expect(tab.locator("#winning .better, #lifts .better")).to_have_count(0)
    assert fits_a_phone_and_has_no_markup(tab)


def test_under_decide_it_shows_the_experiment_from_running_to_proven(tab, site, watched):
    watched.put(arms=["old", MARKUP], goal="decide")
    launch(watched, 6, unsubscribes=0)
    visit(tab, "#watched")
    card = tab.locator("#experiment")
    expect(card).to_contain_text(f"Still running{watched.view()['experiment']['verdict']}")
    expect(tab.locator("#learned")).to_contain_text("Proof needs more outcomes.")
    for rounds in 200, 400:
        launch(watched, rounds, unsubscribes=0)
    expect(card).to_contain_text(re.compile(f"{MARKUP} is proven best.*Ruled out: old"))
    assert fits_a_phone_and_has_no_markup(tab)

    view, verdict = watched.view(), "They differ by under 10%."
    view["experiment"] |= {"state": "too_close", "best_arm": None, "contenders": ["old", MARKUP], "verdict": verdict}
    stub(tab, watched.path, view)
    expect(card).to_contain_text(f"Too close to matter{verdict}")
