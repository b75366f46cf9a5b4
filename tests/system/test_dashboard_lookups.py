"""The dashboard's pages for one decision and for one unit."""

import re

from playwright.sync_api import expect

from support.browser import MARKUP, fits_a_phone_and_has_no_markup, press, sign_in, visit

UNIT, LONG_ID = f"a/b?c#{MARKUP}", 2**53 + 1


def test_a_decision_takes_the_admin_key_and_leads_to_its_unit_and_back(tab, watched):
    watched.put(policy={"name": "uniform"}, arms=[LONG_ID], sticky_seconds=60)
    decision = watched.decide({"note": MARKUP}, unit=UNIT)
    watched.report(decision_id=decision["decision_id"], metrics={"reward": 1, "usd": 0.59})
    visit(tab, "#/")
    tab.get_by_role("link", name="Decisions").click()
    tab.get_by_label("Decision id").fill(decision["decision_id"])
    press(tab, "Look up")
    press(tab, "Enter the admin key")
    sign_in(tab, "admin")
    expect(tab.get_by_role("table", name="Shown")).to_contain_text(re.compile(f"{LONG_ID}100%1.*usd 0.59"))
    expect(tab.get_by_role("table", name="Feedback").locator("tbody tr")).to_have_count(2)
    expect(tab.locator("#result pre")).to_contain_text("<img src=x")
    assert fits_a_phone_and_has_no_markup(tab)

    tab.get_by_role("link", name=UNIT).click()
    expect(tab.get_by_role("table", name="Sticky arms")).to_contain_text(f"{LONG_ID}The policy")
    assert fits_a_phone_and_has_no_markup(tab)
    tab.get_by_role("table", name="In the log").get_by_role("link").click()
    expect(tab.get_by_role("table", name="Shown")).to_be_visible()


def test_an_id_of_ones_own_needs_its_bandit_and_what_is_not_held_is_said_so(tab, watched):
    watched.put(policy={"name": "uniform"}).decide(decision_id="order-7")
    visit(tab, "#/decision?id=order-7", "admin")
    result = tab.locator("#result")
    expect(result.locator(".notice")).to_contain_text("bandit")
    tab.get_by_label("Bandit, if").fill("watched")
    press(tab, "Look up")
    expect(result).to_contain_text("No feedback has come.")
    tab.get_by_label("Decision id").fill("order-8")
    press(tab, "Look up")
    expect(result).to_contain_text("is not in the log of watched")
    tab.goto("/#/unit?id=nobody")
    expect(result).to_contain_text("Nothing is held about nobody")
    tab.goto("/#/unit?id=..")
    expect(result).to_contain_text("only dots")
