"""No figure on the dashboard contradicts its sentence. DASHBOARD_RUNS sets how many seeded runs check that."""

import os
import random
import re

import pytest
from playwright.sync_api import expect

from support.browser import arm_row, press, stub, visit
from support.calls import Bandit

RUNS = int(os.environ.get("DASHBOARD_RUNS", "2"))
UNIFORM = {"name": "uniform"}
BEST = {"phone": "a", "desktop": "b"}
READ_PAGE = """() => {
  const texts = (parent, selector) => [...parent.querySelectorAll(selector)].map((each) => each.textContent);
  const figures = (rows, name, figure) =>
    Object.fromEntries([...rows].map((row) => [texts(row, name)[0], texts(row, figure)[0]]));
  return {
    headline: texts(document, "#learned strong")[0], learned: texts(document, "#learned")[0],
    lines: texts(document, "#learned p:not(.hint)"), importance: texts(document, "#importance")[0],
    arms: figures(document.querySelectorAll("#arms tbody tr"), ".id", "[data-label='If always shown'] > :first-child"),
    segments: [...document.querySelectorAll(".segment")].map((each) =>
      [texts(each, ".sentence")[0], figures(each.querySelectorAll(".barred"), ".id", "span")]),
    winning: texts(document, "#winning strong")[0], lift: texts(document, "#winning .hint")[0],
  };
}"""


def play_devices(bandit, draw, rounds, **fields):
    for _ in range(rounds // 100):
        devices = draw.choices(list(BEST), k=100)
        decisions = bandit.decide_many([{"device": device} for device in devices], **fields)
        rates = [0.3 if each["arm"] == BEST[device] else 0.1 for each, device in zip(decisions, devices, strict=True)]
        bandit.reward_many(decisions, [int(draw.random() < rate) for rate in rates])
        bandit.server.learn()


def check_claim(sentence, figures):
    shown = {arm: float(text.rstrip("%")) for arm, text in figures.items() if text != "too little data"}
    if claim := re.search(r"\b([ab]) (?:wins|is ahead|is likely)", sentence) or re.search(
        r"favours ([ab])\b", sentence
    ):
        assert shown.get(claim[1], 100) >= max(shown.values(), default=0), (sentence, figures)
    elif len(shown) == 2:
        assert min(shown.values()) >= 0.89 * max(shown.values()), (sentence, figures)


def check_page(seen):
    for sentence, figures in seen["segments"]:
        check_claim(sentence, figures)
        device = re.match(r"Where device is (\w+)", sentence)[1]
        assert "wins" not in sentence or f"{BEST[device]} wins" in sentence
    assert set(seen["lines"]) <= {sentence for sentence, _ in seen["segments"]}
    if "depends on" not in seen["headline"]:
        check_claim(re.split("Where|Chance", seen["learned"])[0], seen["arms"])
    assert "The best arm depends" not in seen["headline"] or "No feature" not in seen["importance"]
    policy, other, lift, low, high = (float(each) for each in re.findall(r"[-+]?\d+\.?\d*", seen["lift"])[:5])
    assert (policy - other) / 100 == pytest.approx(lift, abs=0.002)
    if seen["winning"] == "Too early to tell":
        assert low <= 0 <= high and min(policy, other) >= 0.66 * max(policy, other)
    elif seen["winning"] == "No clear difference yet":
        assert low <= 0 <= high and min(policy, other) >= 0.89 * max(policy, other)
    else:
        assert seen["winning"].startswith("Ahead" if lift > 0 else "Behind")
        assert ("not yet proven" in seen["winning"]) == (low <= 0 <= high)


@pytest.mark.parametrize("seed", range(RUNS))
def test_with_phones_and_desktops_under_defaults_every_sentence_agrees_with_its_figures(tab, site, seed):
    bandit, draw = Bandit(site, f"devices-{seed}").put(arms=["a", "b"]), random.Random(seed)
    for look, rounds in enumerate([300, 700, 3000]):
        play_devices(bandit, draw, rounds)
        if look:
            tab.reload()
        else:
            visit(tab, f"#{bandit.name}")
        expect(tab.locator(".segment")).to_have_count(2)
        seen = tab.evaluate(READ_PAGE)
        check_page(seen)
    assert "arm depends on device" in seen["headline"]


def test_stopping_the_rollout_keeps_the_learned_answer(tab, site, watched):
    draw = random.Random(0)
    play_devices(watched.put(arms=["a", "b"]), draw, 1500)
    visit(tab, "#watched", "admin")
    learned = tab.locator("#learned")
    expect(learned).to_contain_text("arm depends on device")
    press(tab, "Stop rollout")
    press(tab, "Stop the rollout")
    expect(tab.locator("#setup")).to_contain_text("decides 0%")
    expect(learned).to_contain_text("arm depends on device")
    site.learn()
    play_devices(watched, draw, 2000, baseline="a")
    tab.reload()
    expect(learned).to_contain_text("arm depends on device")


def test_a_large_lead_is_ahead_so_far_a_rare_arm_has_too_little_data_and_a_belief_is_no_proof(tab, site, watched):
    watched.put(policy=UNIFORM, rollout=0.5).play([{"device": each} for each in BEST] * 100, baseline="red")
    site.learn()
    view, report = watched.view(), watched.learned(by="device")
    levels = {"policy_level": 0.58, "other_level": 0.33}
    view["lift"]["baseline"] |= {"measurable": True, "value": 0.25, "low": -0.02, "high": 0.52} | levels

    def arm(name, shown, value, chance):
        figure = {"mean": value, "if_always_shown": {"value": value, "low": 0, "high": 1}}
        return {"arm": name, "shown": shown, "chance_best": chance, "too_little_data": shown < 5} | figure

    even = [arm("red", 50, 0.33, 0.2), arm("green", 48, 0.58, 0.7), arm("blue", 2, 0.72, 0.1)]
    skewed = [arm("red", 900, 0.3, 0.8), arm("green", 100, 0.47, 0.2)]
    report |= {"arms": even, "outcomes": 100}
    report["segments"][0] |= {"arms": even, "outcomes": 100}
    report["segments"][1] |= {"arms": skewed, "outcomes": 1000}
    unseen = [arm("red", 50, 0.1, 0.01), arm("green", 48, 0.05, 0.01), arm("blue", 4, 1, 0.98)]
    report["segments"].append({"segment": "tablet", "outcomes": 102, "best_arm": None, "arms": unseen})
    stub(tab, watched.path, view)
    stub(tab, "/report?*", report)
    visit(tab, "#watched")
    expect(tab.locator("#winning")).to_contain_text(
        re.compile("Ahead of the baseline so far, not yet proven58% against 33%.*still includes 0")
    )
    expect(tab.locator("#learned")).to_contain_text("green is ahead so far, not yet provenChance could still explain")
    expect(tab.locator(".segment")).to_contain_text(
        [
            "green is ahead so far, not yet proven.green58%red33%bluetoo little dataChance that green is best: 70%",
            "the policy favours red, though green is ahead so far. Neither is proven.",
            "no arm is proven best yet.",
        ]
    )
    expect(arm_row(tab, "blue")).to_contain_text("too little data10%")
    expect(tab.locator("#arms thead")).to_contain_text("Chance bestA belief, not proof")
    assert "72%" not in tab.locator("#report").inner_text()


def test_noise_gets_no_importance_bar_and_a_slight_gain_a_slight_one(tab, site, watched):
    draw = random.Random(0)
    contexts = [{name: draw.choice("uvwxyz") for name in ("browser", "city", "plan")} for _ in range(3000)]
    watched.put(policy=UNIFORM).play(contexts, lambda *_: int(draw.random() < 0.01))
    site.learn()
    visit(tab, "#watched")
    expect(tab.locator("#importance")).to_have_text("No feature has been proven to matter yet.")
    report = watched.learned()
    report["importance"][0]["value"] = 0.0005
    stub(tab, "/report?*", report)
    tab.reload()
    bars = tab.locator("#importance .bar rect:not(.track)")
    expect(bars).to_have_count(1)
    assert float(bars.get_attribute("width").rstrip("%")) < 10


def test_a_bandit_with_history_is_not_told_to_seek_one_winner(tab, site, watched):
    watched.put(history=True).play([{}] * 60, unit="u")
    site.learn()
    visit(tab, "#watched")
    expect(tab.locator("#learned")).to_contain_text("judge it by its lift")
    expect(tab.locator("#segments")).to_contain_text("each unit's history")
    assert "goal to" not in tab.locator("main").inner_text()
