"""Events are acknowledged, deduplicated, limited, keyed and erased as rewards are."""

import json

import pytest

from support.aisles import Shop, orders, share_of, shown
from support.calls import ok, refusal
from support.keys import bearer, key_table, mount
from support.service import InProcessService


@pytest.fixture
def shop(service):
    return Shop(service).put()


def test_likes_are_listed_by_their_time_and_any_other_event_is_a_sighting(shop):
    shop.record("ann", "tea1")
    shop.record("ann", "tea2", time="2020-01-01T00:00:00Z")
    shop.record("ann", "tea3", time="2021-01-01T00:00:00+02:00", metrics={"purchase": 30})
    shop.record_many([{"unit": "ann", "arm": "gin1", "reward": 0}] * 2)
    held = shop.held("ann")
    assert (held["liked"], held["seen"]) == (["tea1", "tea3", "tea2"], {"gin1": 2})


def test_a_metric_that_the_objective_avoids_is_no_like(service):
    shop = Shop(service).put(objective={"click": 1, "complaint": -1}, reward_range=[-1, 1])
    shop.record("ann", "gin1", metrics={"complaint": 1})
    page = shop.decide(unit="ann", slots=2)
    assert shop.send("reward", page, slot=0, metrics={"complaint": 1}) == "accepted"
    assert shop.send("reward", page, slot=1, metrics={"click": 1}) == "accepted"
    assert shop.held("ann")["liked"] == shown([page])[1:]


def test_a_unit_keeps_its_latest_likes_in_whatever_order_they_come(shop):
    times = [f"2024-01-01T{minute // 60:02}:{minute % 60:02}:00Z" for minute in range(250)]
    shop.record_many([{"unit": "ann", "arm": f"item{at}", "time": times[at]} for at in reversed(range(250))])
    assert shop.held("ann")["liked"] == [f"item{at}" for at in range(249, 49, -1)]


def test_an_event_id_counts_once_for_each_unit_and_arm(shop):
    sent = [("ann", "tea1"), ("ann", "tea1"), ("ann", "tea2"), ("bob", "tea1")]
    events = [{"unit": unit, "arm": arm, "event_id": "order-1"} for unit, arm in sent]
    assert shop.record_many(events) == ["accepted", "duplicate", "accepted", "accepted"]
    assert shop.record_many(events) == ["duplicate"] * 4
    shop.wait_for(events=3)


def test_one_event_sent_many_times_at_once_counts_once(service, shop):
    answers = service.at_once("/events", [{"bandit": shop.name, "unit": "ann", "arm": "tea1", "event_id": "e"}] * 6)
    assert sorted(ok(answer)["status"] for answer in answers) == ["accepted"] + ["duplicate"] * 5


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"unit": None}, "unit"),
        ({"unit": ""}, "unit"),
        ({"arm": None}, "arm"),
        ({"arm": "a" * 257}, "max_id_length"),
        ({"event_id": "e" * 257}, "256"),
        ({"reward": 1, "metrics": {"click": 1}}, "metrics"),
        ({"reward": "much"}, "reward"),
        ({"time": "yesterday"}, "time"),
        ({"time": "2024-01-01T00:00:00"}, "zone"),
        ({"context": {f"f{number}": 1 for number in range(4097)}}, "max_features"),
        ({"rewrad": 1}, "rewrad"),
    ],
)
def test_a_bad_event_is_refused_with_its_cause_and_fails_alone(shop, fields, named):
    good = {"unit": "ann", "arm": "tea1"}
    status, code, message = refusal(shop.try_record(**good | fields))
    assert status in (413, 422) and named in message
    assert shop.record_many([good, good | fields, good]) == ["accepted", code, "accepted"]
    shop.wait_for(events=2)


def test_a_batch_over_the_limit_is_refused_whole(shop):
    assert "max_batch_items" in refusal(shop.try_record_many([{"unit": "ann", "arm": "tea1"}] * 1001))[2]
    assert shop.held("ann") is None


def test_an_event_needs_a_bandit_that_has_a_use_for_it(service):
    assert Shop(service).try_record("ann", "tea1").status_code == 404
    shop = Shop(service).put(arms=["tea1", "gin1"], history=False, caps=[{"limit": 9}])
    assert refusal(shop.try_record("ann", "tea1"))[:2] == (422, "history_off")
    assert refusal(shop.try_decide(similar_to=["tea1"]))[:2] == (422, "history_off")
    shop.patch(caps=[{"limit": 1, "of": "purchase"}])
    assert shop.record("ann", "tea1", metrics={"purchase": 1}) == "accepted"
    assert shop.decide(unit="ann", explain=True)["probabilities"] == {"gin1": 1}


def test_events_take_a_callers_key_for_their_own_bandit(location, tmp_path):
    keys = mount(tmp_path / "keys", key_table("shop", bandits="shop"))
    with InProcessService(location, keys_file=keys, admin_key="root-secret") as service:
        service.http.headers.update(bearer("root"))
        ours, theirs = Shop(service, "shop").put(), Shop(service, "news").put()
        del service.http.headers["authorization"]
        assert ours.try_record("ann", "tea1").status_code == ours.try_record_many([]).status_code == 401
        service.http.headers.update(bearer("shop"))
        assert (ours.record("ann", "tea1"), theirs.try_record("ann", "tea1").status_code) == ("accepted", 403)
        events = [{"bandit": name, "unit": "ann", "arm": "tea2"} for name in ("news", "shop")]
        assert ours.record_many(events) == ["forbidden", "accepted"]
        service.http.headers.update(bearer("root"))
        assert theirs.held("ann") is None


def test_events_never_enter_the_lift_the_report_or_the_export(service):
    shop = Shop(service).put(rollout=0.5)
    shop.click_on(shop.pages([None] * 60, baseline=["tea0", "gin0", "jam0", "tea1"]), lambda arm: arm == "tea0")
    shop.wait_for(learned=240)

    def evidence():
        view = shop.view()
        return view["stats"] | {"events": 0}, view["lift"], shop.learned()["arms"], shop.outcomes()

    before = evidence()
    shop.load(orders())
    assert all(before) and evidence() == before


def test_a_merge_passes_on_likes_and_event_ids(service, shop):
    shop.record("ann", "gin1", time="2020-01-01T00:00:00Z")
    shop.record("cookie", "tea1", event_id="order-1")
    assert ok(service.http.post("/units/ann/merge", json={"from": "cookie"}))["bandits"] == 1
    assert shop.held("ann")["liked"] == ["tea1", "gin1"]
    assert not (shop.held("cookie") or {}).get("liked")
    assert shop.record("ann", "tea1", event_id="order-1") == "duplicate"


def test_an_erased_units_history_is_gone_from_its_look_up_the_log_and_its_pages(service, shop):
    def log():
        position, entries = service.store.bandits.states([shop.name])[shop.name].position, []
        while len(entries) < position:
            entries += service.store.log.read(shop.name, len(entries), 1000)
        return b"".join(entry.body for entry in entries)

    shop.load(orders())
    units = [f"person{number}" for number in range(30)]
    shop.load([{"unit": unit, "arm": arm} for unit in units for arm in ("tea0", "tea1", "private")])
    shop.click_on(before := shop.pages(units, explain=True), lambda arm: arm == "tea2")
    shop.wait_for(learned=120)
    assert "history" in json.dumps(shop.outcomes())
    assert b"private" in log() and share_of("tea", before) > 0.75

    for unit in units:
        ok(service.http.delete(f"/units/{unit}"))
    assert not any(map(shop.held, units))
    assert b"private" not in log() and b"person" not in log()
    exported = shop.outcomes()
    assert len(exported) == 120 and "person" not in json.dumps(exported)
    assert "history" not in json.dumps(exported)
    assert not any(page.get("because") for page in shop.pages(units, explain=True))


def test_a_reset_discards_histories(shop):
    shop.load(orders())
    shop.patch("?reset=true")
    assert not (shop.held("tea-0") or {}).get("liked")
    shop.record("ann", "tea0")
    assert not shop.decide(unit="ann", slots=4, explain=True).get("because")
