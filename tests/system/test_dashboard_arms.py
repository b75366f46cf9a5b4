"""The dashboard's table of arms: finding one, its rules and share, and pausing it."""

import re

from playwright.sync_api import expect

from support.browser import MARKUP, arm_row, find_arm, fits_a_phone_and_has_no_markup, press, visit
from support.calls import ok

UNIFORM = {"name": "uniform"}


def test_find_takes_an_arm_with_no_outcome_a_part_of_an_id_and_a_typo(tab, site, watched):
    watched.put(policy=UNIFORM).play([{}] * 60)
    watched.edit({"id": "Evergreen", "budget": {"limit": 9}})
    site.learn()
    visit(tab, "#watched")
    names = tab.locator("#arms tbody th .id")
    find_arm(tab, "Evergreen")
    expect(names).to_have_text(["Evergreen"])
    expect(arm_row(tab, "Evergreen")).to_contain_text(re.compile("0 of 9.*Pause"))
    find_arm(tab, "GREE")
    expect(names).to_have_text(["green", "Evergreen"])
    tab.get_by_role("link", name="green", exact=True).click()
    expect(names).to_have_count(3)
    expect(names.first).to_have_text("green")
    find_arm(tab, MARKUP)
    expect(tab.locator("#report")).to_contain_text(f"No arm was found whose id holds “{MARKUP}”")
    expect(tab.locator("#report-problem")).to_be_hidden()
    assert "Loading" not in tab.locator("main").inner_text() and fits_a_phone_and_has_no_markup(tab)


def test_among_40_arms_the_one_asked_for_comes_first(tab, site, watched):
    watched.put(policy=UNIFORM, arms=[f"arm-{number}" for number in range(40)]).play([{}] * 400)
    site.learn()
    rarest = watched.learned()["arms"][-1]["arm"]
    visit(tab, f"#watched?arm={rarest}")
    expect(tab.locator("#arms tbody th .id").first).to_have_text(rarest)


def test_arms_past_the_first_thousand_show_their_rules_and_a_catalogue_gets_no_false_advice(tab, site, watched):
    last = {"id": "zz", "budget": {"limit": 500}, "min_share": 0.5}
    watched.put(policy=UNIFORM, arms=[*(f"a-z{number}" for number in range(1200)), last, "z"])
    watched.play([{"device": "phone"}, {"device": "desktop"}] * 100)
    site.learn()
    visit(tab, "#watched", "admin")
    expect(arm_row(tab, "zz")).to_contain_text("of 500")
    expect(tab.locator("#arms [data-pause]")).to_have_count(20)
    press(tab, "Pause zz")
    press(tab, "Pause the arm")
    expect(arm_row(tab, "zz")).to_contain_text("Paused")
    expect(tab.locator("#segments")).to_contain_text("not split into segments")
    assert not re.search("end a context|min_exploration|goal to", tab.locator("main").inner_text())
    find_arm(tab, "z")  # Every id holds it.
    expect(tab.locator("#arms tbody tr").first.get_by_role("button")).to_have_accessible_name("Pause z")


def test_pausing_what_was_just_removed_does_not_bring_it_back(tab, site, watched):
    watched.put(policy=UNIFORM, campaigns=[{"id": "spring"}])
    visit(tab, "#watched", "admin")
    press(tab, "Pause red")
    watched.edit(remove=["red"])
    press(tab, "Pause the arm")
    expect(tab.get_by_role("dialog")).to_contain_text("Nothing was changed.")
    press(tab, "Cancel")
    press(tab, "Pause campaign spring")
    ok(site.http.patch(f"{watched.path}/campaigns", json={"remove": ["spring"]}))
    press(tab, "Pause the campaign")
    expect(tab.get_by_role("dialog")).to_contain_text("Nothing was changed.")
    assert ("red" in watched.arms(), watched.view()["campaigns"]) == (False, [])


def test_a_paused_arm_has_no_share_a_resting_one_is_marked_and_a_budget_keeps_its_fractions(tab, site, watched):
    watched.put(policy=UNIFORM, arms=[{"id": "red", "min_share": 0.73}, "green"]).play([{}] * 200)
    site.learn()
    paced = {"budget": {"limit": 100, "pace": True}, "ends": "2099-01-01T00:00:00Z"}
    money = {"budget": {"limit": 2.5, "of": "usd"}, "set_spent": 0.59}
    watched.edit({"id": "red", "enabled": False}, {"id": "paced"} | paced, {"id": "money"} | money)
    watched.play([{}] * 30)
    site.learn()
    visit(tab, "#watched")
    expect(arm_row(tab, "red").locator("[data-label=Share]")).to_have_text("0%off the offer")
    expect(arm_row(tab, "paced")).to_contain_text("Resting")
    expect(arm_row(tab, "money")).to_contain_text("0.59 of 2.5")
    expect(arm_row(tab, "money")).not_to_contain_text("Resting")
