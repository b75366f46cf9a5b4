"""The page at /, in headless Chromium, on a server with keys."""

import json
import random
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, arm_row, cleaned_after, fits, offline_page, press, sign_in, stub, visit
from support.calls import Bandit, ok, refusal
from support.fleet import lean_server
from support.servers import paused

FAVOURITES = {"phone": MARKUP, "desktop": "plain"}
LOOKALIKES = [
    "x" * 80 + "-one",
    "x" * 80 + "-two",
    "夏のセール、本日まで",
    "夏のセール、明日まで",
    "🎉",
    "🎊",
    "__proto__",
]
UNIFORM = {"name": "uniform"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = {"BANDITD_API_KEY": "caller", "BANDITD_ADMIN_KEY": "admin"}
    with lean_server(tmp_path_factory.mktemp("server"), env=keys) as running:
        running.http.headers["authorization"] = "Bearer admin"
        yield running


@pytest.fixture(scope="module")
def shop(server):
    """Each device clicks on its favourite alone, and only `rare` sells."""
    arms = [MARKUP, "plain", {"id": "rare", "budget": {"limit": 5000}}]
    bandit, draw = Bandit(server, "shop").put(arms=arms, policy=UNIFORM, rollout=0.7), random.Random(0)
    contexts = [{"age": draw.randrange(18, 80), "device": draw.choice(list(FAVOURITES))} for _ in range(1000)]
    rewards = [
        {
            "decision_id": each["decision_id"],
            "metrics": {"reward": int(each["arm"] == FAVOURITES[seen["device"]]), "sales": 7 * (each["arm"] == "rare")},
        }
        for each, seen in zip(bandit.decide_many(contexts, baseline="rare"), contexts, strict=True)
    ]
    ok(server.http.post("/reward/batch", json={"requests": rewards}))
    reported(bandit)
    return bandit


@pytest.fixture(scope="module")
def loser(server):
    bandit = Bandit(server, "the-loser").put(policy=UNIFORM, rollout=0.5)
    bandit.play([{MARKUP: f"visitor-{turn}"} for turn in range(600)], lambda _, arm: int(arm == "red"), baseline="red")
    bandit.settled()
    return bandit


@pytest.fixture
def spare(server):
    bandit = Bandit(server).put(policy=UNIFORM)
    yield bandit
    server.http.delete(bandit.path)


@pytest.fixture(scope="module")
def browser(server):
    with offline_page(server.url) as opened:
        yield opened


@pytest.fixture
def page(browser):
    with cleaned_after(*browser) as page:
        yield page


def reported(bandit):
    learned = bandit.settled()["stats"]["learned"]
    bandit.server.until(lambda: bandit.learned()["outcomes"] == learned)


def test_it_shows_nothing_without_the_right_key_and_keeps_the_key_until_sign_out(page, shop):
    visit(page, "#/", "wrong-é-☃")
    expect(page.locator("#problem")).to_have_text("That key is wrong.")
    assert "shop" not in page.content()
    sign_in(page, "caller")
    page.get_by_role("link", name="shop").click()
    page.reload()
    press(page, "Change key")
    press(page, "Cancel")
    expect(page.locator("#name")).to_have_text("shop")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    press(page, "Sign out")
    assert "shop" not in page.content() and page.evaluate("sessionStorage.length") == 0


def test_an_empty_server_shows_calls_that_work_when_copied(page, server):
    stub(page, "/bandits", {"bandits": [Bandit(server, "default").view()], "unreadable": {}})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, "")
    decision_id = ""
    for step in range(2):
        button = page.locator("#first-step button").nth(step)
        button.click()
        expect(button).to_have_text("Copied")
        command = page.evaluate("navigator.clipboard.readText()").replace("\\\n", "")
        _, url, _, header, _, body = shlex.split(command.replace("DECISION_ID", decision_id))
        assert header == "Authorization: Bearer $BANDITD_API_KEY"
        decision_id = ok(server.http.post(url, content=body)).get("decision_id")


def test_the_bare_address_opens_the_only_bandit_in_use(page, shop):
    stub(page, "/bandits", {"bandits": [shop.view()], "unreadable": {}})
    visit(page, "")
    expect(page.locator("#name")).to_have_text("shop")
    page.get_by_role("link", name="All bandits").click()
    expect(page.locator("#bandits tbody tr")).to_have_count(1)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_overview_fits_long_names_puts_trouble_first_and_searches(page, shop, loser, width):
    healthy = shop.view()
    many = [healthy | {"name": f"{'a' * 60}-{number}"} for number in range(30)]
    stub(page, "/bandits", {"bandits": [*many, healthy, loser.view()], "unreadable": {"newer": "A later release."}})
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, "")
    rows = page.locator("#bandits tbody tr")
    expect(rows).to_have_count(33)
    expect(rows.nth(0)).to_contain_text("Unreadable")
    expect(rows.nth(1)).to_contain_text(re.compile("the-loser.*⚠.*Behind the baseline"))
    assert fits(page)
    page.get_by_label("Search bandits").fill("SHO")
    expect(rows).to_have_text([re.compile("shop✓ HealthyAhead of the baselinesales is lower.*1,00070%")])


@pytest.mark.parametrize("width", [1280, 390])
def test_it_opens_on_who_wins_for_whom_and_users_text_stays_text(page, shop, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, "#shop")
    expect(page.locator("#learned")).to_contain_text("The best arm depends on device")
    sentences = {f"Where device is {device}, {arm} wins." for device, arm in FAVOURITES.items()}
    assert set(page.locator(".sentence").all_text_contents()) == sentences
    expect(page.locator("#importance a").first).to_have_text("device")
    expect(arm_row(page, "rare")).to_contain_text(f"{shop.arms()['rare']['spent']:.0f} of 5,000")
    expect(arm_row(page, "plain").locator("[data-label=Share]")).to_have_text(re.compile(r"^[23]\d(\.\d)?%$"))
    expect(page.locator("#figures")).to_contain_text(re.compile("Feedback received100%.*Not a success rate.*Expired0"))
    assert page.locator("main img").count() == 0 and page.title() == "shop · banditd"
    assert fits(page)


def test_an_arm_with_most_of_the_traffic_and_no_proof_is_favoured_and_not_a_winner(page, spare):
    spare.put(arms=[{"id": "red", "min_share": 0.9}, "green"], policy=UNIFORM)
    spare.play([{"device": device} for device in FAVOURITES] * 200, lambda *_: 1)
    reported(spare)
    visit(page, f"#{spare.name}")
    expect(page.locator("#learned")).to_contain_text(re.compile("The policy favours red.*not proven.*goal to “decide”"))
    expect(page.locator(".sentence")).to_contain_text(["the policy favours red, not yet proven"] * 2)
    expect(page.locator("#importance")).to_have_text("No feature has been proven to matter yet.")
    expect(arm_row(page, "red")).not_to_contain_text("Winner")


def test_the_baselines_traffic_is_not_taken_for_the_policys_favour(page, spare):
    spare.put(policy=UNIFORM, rollout=0.1)
    spare.play([{}] * 400, lambda *_: 1, baseline="red")
    reported(spare)
    visit(page, f"#{spare.name}")
    expect(page.locator("#learned")).to_contain_text("No overall winner yet")


@pytest.mark.parametrize("hours", [-2, 2])
def test_segments_that_cover_another_span_say_so(page, shop, hours):
    report = shop.learned(by="device")
    moved = datetime.fromisoformat(report["since"]) + timedelta(hours=hours)
    stub(page, "/report?*", report | {"segments_since": moved.isoformat()})
    visit(page, "#shop")
    expect(page.locator("#coverage")).to_contain_text("Segments and features go back to")


def test_the_metric_the_split_and_the_span_can_be_chosen_and_back_undoes_each(page, shop):
    visit(page, "#shop")
    page.get_by_label("Split by").select_option("age")
    expect(page.locator(".sentence").first).to_contain_text("Where age is")
    page.get_by_label("Metric").select_option("sales")
    expect(page.locator("#learned")).to_contain_text("rare has the highest sales")
    expect(page.locator("#winning")).to_contain_text("Lower than the baseline")
    with page.expect_response(re.compile("report.*since=")) as asked:
        page.get_by_label("Time span").select_option(label="Last hour")
    assert asked.value.ok
    for _ in range(3):
        page.go_back()
    expect(page.locator(".sentence").first).to_contain_text("Where device is")
    expect(page.get_by_label("Metric")).to_have_value("")
    page.goto("/#shop?metric=mistyped")
    expect(page.locator("#report-problem")).to_contain_text("mistyped")
    expect(page.locator(".sentence")).to_have_count(0)


def test_the_keyboard_opens_a_bandit_and_sorts_its_arms_and_a_refresh_keeps_the_focus(page, shop):
    visit(page, "#/?search=shop")
    expect(page.locator("#bandits a")).to_have_count(1)
    page.get_by_label("Search bandits").press("Tab")
    page.keyboard.press("Enter")
    heading, arms = page.get_by_role("button", name="If always shown"), page.locator("#arms tbody th > .id")
    heading.press("Enter")
    expect(arms.last).to_have_text("rare")
    with page.expect_response("**/bandits/shop"):
        pass
    expect(heading).to_be_focused()
    page.keyboard.press("Space")
    expect(arms.first).to_have_text("rare")
    page.go_back()
    expect(page.get_by_label("Search bandits")).to_have_value("shop")


def test_dark_mode_follows_the_system_and_the_switch(page, shop):
    light, dark, body = "rgb(245, 246, 248)", "rgb(17, 20, 27)", page.locator("body")
    visit(page, "#shop")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.emulate_media(color_scheme="light")
    expect(body).to_have_css("background-color", light)
    press(page, "Dark mode")
    page.reload()
    expect(body).to_have_css("background-color", dark)


def test_lookalike_ids_are_shown_whole_and_separate_tests_are_not_ranked_together(page, spare):
    spare.put(arms=[], policy=UNIFORM)
    for arms in (LOOKALIKES[:2], LOOKALIKES[2:]):
        spare.play([{}] * 300, lambda _, arm: int(arm == LOOKALIKES[1]), arms=arms)
    reported(spare)
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, f"#{spare.name}")
    expect(page.locator("#learned")).to_contain_text("A winner in 1 of 2 tests")
    assert sorted(page.locator("#arms tbody .id").all_inner_texts()) == sorted(LOOKALIKES)
    assert all("%" in share for share in page.locator("[data-label=Share]").all_text_contents())
    expect(arm_row(page, LOOKALIKES[1])).to_contain_text("Winner")
    assert fits(page)
    page.get_by_label("Find an arm").fill(LOOKALIKES[0])
    press(page, "Find")
    expect(page.locator("#arms tbody tr")).to_have_count(2)


def test_changes_need_a_confirmation_and_the_admin_key(page, spare):
    visit(page, f"#{spare.name}")
    dialog = page.get_by_role("dialog")
    press(page, "Stop rollout")
    press(page, "Stop the rollout")
    expect(dialog).to_contain_text("Nothing was changed. This takes the admin key")
    press(page, "Enter the admin key")
    sign_in(page, "admin")
    press(page, "Stop rollout")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    assert spare.view()["rollout"] == 1

    press(page, "Change rollout")
    expect(dialog).to_contain_text("must name a baseline")
    page.get_by_label("New share").fill("7")
    press(page, "Change the rollout")
    expect(page.locator("#setup")).to_contain_text("decides 7%")
    assert spare.view()["rollout"] == 0.07
    press(page, "Stop rollout")
    press(page, "Stop the rollout")
    expect(page.locator("#setup")).to_contain_text("decides 0%")


@pytest.mark.parametrize("arm", ["red", 2**53 + 1])
def test_an_arm_can_be_paused_and_resumed(page, spare, arm):
    spare.put(arms=[arm, "other"], policy=UNIFORM)
    visit(page, f"#{spare.name}", "admin")
    press(page, f"Pause {arm}")
    press(page, "Pause the arm")
    expect(arm_row(page, str(arm))).to_contain_text("Paused")
    assert spare.arms()[arm]["enabled"] is False
    press(page, f"Resume {arm}")
    press(page, "Resume the arm")
    expect(arm_row(page, str(arm))).not_to_contain_text("Paused")


def test_a_steady_rare_click_is_drawn_level_with_bands_and_counts_and_noise_is_zero(page, shop):
    view, draw, points = shop.view(), random.Random(0), []
    for second in range(60):
        rate = sum(draw.random() < 0.01 for _ in range(50)) / 50
        time = (datetime.now(UTC) - timedelta(seconds=60 - second)).isoformat()
        counts = {"outcomes": 50, "policy_outcomes": 50, "baseline_outcomes": 0}
        points.append({"time": time, "policy": rate, "baseline": None, "deviation": (rate - rate**2) ** 0.5} | counts)
    assert max(point["policy"] for point in points) >= 0.04
    view["activity"]["reward_over_time"] = points
    view["lift"]["uniform"] |= {"value": 2.56e-18, "low": -0.1, "high": 0.1}
    stub(page, "/bandits/shop", view)
    visit(page, "#shop")
    expect(page.locator("#lift-uniform strong")).to_have_text("0")
    page.get_by_text("The counts behind each point").click()
    pattern = r"([\d.]+)% \(([\d.]+)% to ([\d.]+)%\), from 1,5\d\d outcomes, 50 in this span"
    drawn = [map(float, re.fullmatch(pattern, text).groups()) for text in page.locator("#points td").all_inner_texts()]
    assert len(drawn) == 60 and all(0.5 < value < 1.6 and low < 1 < high for value, low, high in drawn)
    assert page.locator("#rewards polygon").count() == 1


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([-10, 30], [-10, 0, 10, 20, 30]), ([-3000, -1500], [-3000, -2000, -1000, 0]), ([0], [0, 0.2, 0.4, 0.6, 0.8, 1])],
)
def test_the_axis_includes_zero(page, values, ticks):
    page.goto("/")
    script = "async values => (await import('/dashboard/timeline.js')).ticksFor(values)"
    assert page.evaluate(script, values) == pytest.approx(ticks)


def test_a_losing_policy_gets_no_tick(page, loser):
    visit(page, "#the-loser")
    expect(page.locator("#winning")).to_contain_text("Behind the baseline")
    expect(page.locator("#findings")).to_contain_text(MARKUP)
    (message,) = [each["message"] for each in loser.view()["findings"] if each["code"] == "losing_to_baseline"]
    expect(page.locator("#findings li", has_text="than the baseline")).to_have_text([message])
    assert "✓" not in page.locator("main").inner_text()


def test_a_deleted_or_mistyped_bandit_is_said_to_be_missing(page, server, shop, spare):
    visit(page, f"#{spare.name}")
    expect(page.locator("#health")).to_contain_text("No traffic yet")
    ok(server.http.delete(spare.path))
    for name in (spare.name, "shopp", "shop/arms"):
        page.goto(f"/#{name}")
        expect(page.get_by_role("heading")).to_have_text([f"There is no bandit named {name}"])


def test_a_hung_or_unreachable_server_takes_the_tick_away_until_it_is_back(page, server, shop):
    visit(page, "#shop")
    health, problem = page.locator("#health strong"), page.locator("#problem")
    expect(health).to_have_text("✓ Healthy")
    with paused(server):
        expect(problem).to_contain_text(re.compile("slow to answer.*not live"), timeout=10_000)
        expect(health).to_have_text("Unknown")
    expect(health).to_have_text("✓ Healthy")
    expect(problem).to_be_hidden()
    page.route("**/bandits/**", lambda route: route.abort("connectionrefused"))
    expect(problem).to_contain_text(re.compile("does not answer.*not live"))
    expect(health).to_have_text("Unknown")


def test_trying_starts_from_the_bandits_own_features_and_counts_nothing(page, shop):
    before = shop.stats()
    visit(page, "#shop")
    context = page.get_by_label("Context, as JSON")
    expect(context).to_have_value(re.compile("device"))
    assert json.loads(context.input_value()).keys() == {"age", "device"}
    press(page, "Try")
    expect(page.locator("#answer")).to_contain_text(f"{MARKUP}33.3%")
    assert shop.stats() == before
    context.fill("{country: FR}")
    press(page, "Try")
    expect(page.locator("#answer")).to_contain_text("not JSON")


def test_trying_names_the_feature_that_moved_the_answer(page, spare):
    spare.put(policy={"name": "linucb"}).teach_colours(270)
    spare.wait_until_served()
    visit(page, f"#{spare.name}")
    page.get_by_label("Context, as JSON").fill('{"favourite": "green"}')
    press(page, "Try")
    expect(page.locator("#answer tbody th").first).to_have_text("green")
    expect(page.locator("#influences .barred").first).to_have_text(re.compile(r"favourite\+"))


def test_with_history_trying_takes_a_unit_or_similar_arms_and_gives_reasons(page, server, spare):
    visit(page, f"#{spare.name}")
    expect(page.get_by_label("Context, as JSON")).to_be_visible()
    expect(page.get_by_label("Unit, such as")).to_be_hidden()
    spare.put(history=True, arms=[MARKUP, "stove", "tin", "a,b", "constructor"])
    baskets = [[MARKUP, "stove"], ["tin", "a,b"]] * 10 + [[MARKUP]]
    events = [{"bandit": spare.name, "unit": f"0{at}", "arm": arm} for at, arms in enumerate(baskets) for arm in arms]
    ok(server.http.post("/events/batch", json={"requests": events}))
    server.until(lambda: spare.stats()["events"] == 41 and not spare.view()["history_pending"])
    server.until(lambda: spare.preview(unit="020").get("because"))
    expect(page.locator("#figures")).to_contain_text("Events41")
    page.get_by_label("Unit, such as").fill("020")
    press(page, "Try")
    expect(page.locator("#answer tbody th").first).to_have_text(f"stovebecause they liked {MARKUP}")
    page.get_by_label("Unit, such as").fill("")
    for typed, reason in [("tin, stove", "a,bbecause it goes with tin"), ('["a,b"]', "tinbecause it goes with a,b")]:
        page.get_by_label("Similar to").fill(typed)
        press(page, "Try")
        expect(page.locator("#answer")).to_contain_text(reason)
    assert spare.stats()["decisions"] == 0


def test_a_slow_trial_does_not_land_under_the_next_bandit(page, shop, loser):
    page.route("**/preview", lambda route: None)
    visit(page, "#shop")
    press(page, "Try")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/preview"), timeout=10_000):
        page.goto("/#the-loser")
    expect(page.locator("#name")).to_have_text("the-loser")
    expect(page.locator("#answer")).to_be_empty()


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


def test_it_shows_campaigns_and_caps_as_text_and_pauses_a_campaign(page, server, spare):
    caps = [{"limit": 3, "seconds": 86400, "by": "campaign"}, {"limit": 1, "of": "purchase", "by": MARKUP}]
    arms = [{"id": "ad", "campaign": MARKUP, "features": {MARKUP: "x"}}, "house"]
    spare.put(policy=UNIFORM, arms=arms, caps=caps, timezone="Asia/Tokyo")
    budget = {"limit": 99.5, "per": "month", "of": "usd", "pace": True}
    campaign = {"id": MARKUP, "budget": budget, "ends": "2099-01-31T15:00:00Z", "set_spent": 0.375}
    ok(server.http.patch(f"{spare.path}/campaigns", json={"upsert": [campaign, {"id": "other"}]}))
    visit(page, f"#{spare.name}", "admin")
    rows = page.locator("#campaigns tbody tr")
    for text in MARKUP, "0.375 of 99.5", "usd, this month, paced", "Feb 1, 2099, 00:00":
        expect(rows.first).to_contain_text(text)
    expect(page.locator("#caps")).to_contain_text("At most 3 showings for each campaign, in any day.")
    expect(page.locator("#caps")).to_contain_text(f"purchase for each value of {MARKUP}, in all.")
    press(page, f"Pause campaign {MARKUP}")
    press(page, "Pause the campaign")
    expect(arm_row(page, "ad")).to_contain_text(f"Campaign {MARKUP}Paused")
    assert [each.get("enabled") for each in spare.view()["campaigns"]] == [False, None]
    page.get_by_label("Find a campaign").fill("OTH")
    expect(rows).to_have_count(1)
    page.set_viewport_size({"width": 360, "height": 800})
    assert (fits(page), page.locator("main img").count()) == (True, 0)
