"""Recommending from what units did, given only ids."""

import json

import msgspec
import numpy as np
import pytest

from banditd.engine.model.model import Model
from banditd.features.flatten import NO_FEATURES
from banditd.offline.logs.survey import Offers
from banditd.records.config import BanditConfig
from banditd.records.logged import LoggedArm
from support.aisles import AISLES, ITEMS, Shop, customers, orders, share_of, shown
from support.calls import ok, refusal
from support.logs import command, evaluated, outcome
from support.service import InProcessService, ListeningService

NEWCOMERS = [f"new-{number}" for number in range(40)]


@pytest.fixture
def shop(service):
    return Shop(service).put().load(orders())


def test_the_first_pages_after_events_come_from_each_units_aisle(shop):
    for aisle in AISLES:
        assert share_of(aisle, shop.pages(customers(aisle))) > 0.85


def test_the_first_pages_of_strangers_hold_the_best_sellers(shop):
    # The best five of each aisle are a quarter of the catalogue.
    assert np.mean([int(arm[3:]) < 5 for arm in shown(shop.pages(NEWCOMERS))]) > 0.7


@pytest.mark.slow
def test_a_late_import_starts_as_well_as_a_first_one(service):
    shop = Shop(service).put()
    shop.click_on(shop.pages(NEWCOMERS), lambda arm: int(arm[3:]) % 7 == 0)
    shop.wait_for(learned=160)
    shop.load(orders())
    assert np.mean([int(arm[3:]) < 5 for arm in shown(shop.pages(NEWCOMERS))]) > 0.7


@pytest.mark.slow
def test_a_click_changes_the_next_page_at_once_on_another_decider(shop, module_location):
    with InProcessService(module_location) as other:
        elsewhere = Shop(other, shop.name)
        assert share_of("gin", elsewhere.pages([None] * 40)) < 0.6
        shop.click_on(shop.pages(NEWCOMERS, arms=["gin3", "tea19", "jam19", "jam18"]), lambda arm: arm == "gin3")
        assert share_of("gin", elsewhere.pages(NEWCOMERS)) > 0.75
    assert shop.stats()["learned"] == 0


@pytest.mark.slow
def test_an_event_changes_the_next_page_at_once_on_another_decider(shop, module_location):
    with InProcessService(module_location) as other:
        elsewhere = Shop(other, shop.name)
        assert share_of("gin", elsewhere.pages(NEWCOMERS)) < 0.6
        shop.record_many([{"unit": unit, "arm": arm} for unit in NEWCOMERS for arm in ("gin3", "gin4")])
        assert share_of("gin", elsewhere.pages(NEWCOMERS)) > 0.75
    assert shop.stats()["events"] == len(orders())


@pytest.mark.slow
def test_a_stranger_gets_what_is_popular_in_its_kind_of_context(service):
    shop = Shop(service).put().load([order | {"context": {"town": order["unit"][:3]}} for order in orders()])
    for aisle in AISLES:
        assert share_of(aisle, shop.pages([None] * 40, context={"town": aisle})) > 0.8


def test_similar_to_needs_no_unit_and_keeps_its_own_arms_off_the_page(shop):
    pages = shop.pages([None] * 40, similar_to=["jam0", "jam1"])
    assert share_of("jam", pages) > 0.85
    assert not {"jam0", "jam1"} & set(shown(pages))
    assert "200" in refusal(shop.try_decide(similar_to=[f"item{number}" for number in range(201)]))[2]


def test_similar_to_outweighs_a_units_likes_and_is_not_kept(shop):
    liked = shop.held("tea-0")["liked"]
    assert share_of("jam", shop.pages(customers("tea"), similar_to=["jam0"])) > 0.7
    assert shop.held("tea-0")["liked"] == liked


def test_because_names_the_likes_that_led_to_each_arm(shop):
    shop.record_many([{"unit": "ann", "arm": arm} for arm in ("tea0", "gin0")])
    page, preview = shop.decide(unit="ann", slots=4, explain=True), shop.preview(unit="ann")
    assert page["because"].keys() <= set(shown([page]))
    for because in page["because"], preview["because"]:
        assert because and because == {arm: [f"{arm[:3]}0"] for arm in because}
    assert "because" not in shop.decide(unit="ann", slots=4)


def test_events_of_an_arm_that_is_listed_later_count_from_then_on(service):
    shop = Shop(service).put(arms=[arm for arm in ITEMS if not arm.startswith("jam")]).load(orders())
    assert share_of("jam", shop.pages([None] * 20, similar_to=["jam0"])) == 0
    shop.edit(*ITEMS)
    service.learn()
    assert share_of("jam", shop.pages(customers("jam"))) > 0.85


@pytest.mark.slow
def test_arms_are_served_as_often_as_their_propensities_say_while_new_ones_are_on_trial(service):
    old, new = ITEMS[:18], ["new0", "new1"]
    shop = Shop(service).put(arms=old, min_exploration=0.1).load(orders(items=6))
    shop.click_on(shop.pages(customers("tea")), lambda arm: arm.startswith("tea"))
    shop.edit(*new)
    shop.wait_for(learned=160)
    pages = [page for _ in range(20) for page in shop.pages(customers("gin", 100) + [None] * 200, explain=True)]
    arms = np.array(old + new)
    chances = np.array([[page["probabilities"][arm] for arm in arms] for page in pages])  # [pages, arms]
    is_shown = np.reshape(shown(pages), (-1, 4, 1)) == arms  # [pages, slots, arms]
    propensities = np.array([[slot["propensity"] for slot in page["slate"]] for page in pages])

    assert propensities[:, 0] == pytest.approx(chances[is_shown[:, 0]], abs=1e-5)
    surplus = (is_shown[:, 0] - chances).sum(axis=0)
    assert (abs(surplus) < 4 * np.sqrt((chances * (1 - chances)).sum(axis=0))).all()
    # In any slot, an arm's showings over their propensities add up to the times that it was still on offer.
    was_left = is_shown.cumsum(axis=1) - is_shown == 0
    errors = is_shown / propensities[..., None] - was_left
    assert (abs(errors.mean(axis=0)) < 4.5 * errors.std(axis=0) / np.sqrt(len(pages))).all()
    # The floor alone would give the two of them 1% of the slots.
    assert is_shown[..., -2:].sum() / propensities.size > 0.025


@pytest.mark.slow
def test_evaluate_finds_the_true_values_from_the_export(service, tmp_path):
    shop = Shop(service).put(arms=ITEMS[:15], min_exploration=0.5).load(orders(items=5))
    for _ in range(15):
        shop.click_on(shop.pages(customers("tea", 100)), lambda arm: arm.startswith("tea"))
    shop.wait_for(learned=6000)
    rows = shop.outcomes()
    (drawn,) = (arm for arm in rows[0]["arms"] if arm["id"] == rows[0]["arm"])
    assert drawn["history"].keys() == {"prior", "affinity", "popularity", "likeness", "seen", "liked"}
    (path := tmp_path / "outcomes.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows if "slot" not in row)
    )
    uniform, learned = evaluated(path, "uniform", "auto")
    assert uniform["ips"]["value"] == pytest.approx(1 / 3, abs=0.06)
    assert learned["snips"]["value"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["outcomes.jsonl", "outcomes.parquet"])
def test_a_whole_export_of_shortlists_is_evaluated_though_some_units_were_erased(location, tmp_path, name):
    with ListeningService(location) as service:
        shop = Shop(service).put(arms=[{"id": arm, "features": {"size": arm[3:]}} for arm in ITEMS]).load(orders())
        shop.click_on(shop.pages(customers("tea", 100)), lambda arm: arm.startswith("tea"))
        for unit in customers("tea", 100)[::7]:
            ok(service.http.delete(f"/units/{unit}"))
        shop.wait_for(learned=400)
        assert command("export", shop.name, "--out", tmp_path / name, "--url", service.url).exit_code == 0
    assert [0 <= each["snips"]["value"] <= 1 for each in evaluated(tmp_path / name, "auto", "thompson")] == [True] * 2


def test_a_row_that_has_lost_its_signals_takes_none_from_the_rows_after_it():
    offers, read = Offers(), [{"id": "tea0", "history": {"prior": -2}}]
    erased, kept = (offers.of(outcome(arms=arms)) for arms in (["tea0"], msgspec.convert(read, list[LoggedArm])))
    assert Model(BanditConfig(), 0).encode([NO_FEATURES] * 2, [erased, kept]).priors.tolist() == [[0], [-2]]


def test_an_imported_row_keeps_its_signals_only_where_the_bandit_has_history(service):
    def imported(shop, prior):
        row = {"format": 1, "arms": [{"id": "tea0", "history": {"prior": prior}}], "arm": "tea0", "reward": 1}
        return service.http.post(f"{shop.path}/history", json={"rows": [{"key": str(prior), "outcome": row}]})

    for history in True, False:
        ok(imported(shop := Shop(service).put(history=history), -2))
        assert (b"signals" in shop.log()) == history
    assert "history" in refusal(imported(Shop(service).put(), 1e300))[2]
