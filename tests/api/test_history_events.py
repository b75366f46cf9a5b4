"""Events are acknowledged, deduplicated, limited, keyed and erased as rewards are."""

import json

import msgspec
import pytest

from banditd.engine.books import ids
from banditd.records.events import LIKED, decode_liked
from banditd.store.base import RECOMMENDER
from support.aisles import Shop, customers, orders, share_of, shown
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_erased_units_history_is_gone_from_its_look_up_the_log_and_its_pages(service, shop):
    shop.load(orders())
    units = [f"person{number}" for number in range(30)]
    shop.load([{"unit": unit, "arm": arm} for unit in units for arm in ("tea0", "tea1", "private")])
    shop.click_on(before := shop.pages(units, explain=True), lambda arm: arm == "tea2")
    shop.wait_for(learned=120)
    assert "history" in json.dumps(shop.outcomes())
    assert b"private" in shop.log() and share_of("tea", before) > 0.75

    for unit in units:
        assert ok(service.http.delete(f"/units/{unit}"))["entries"] == 1
    assert not any(map(shop.held, units)) and not any(map(shop.stored_unit, units))
    assert b"private" not in shop.log() and b"person" not in shop.log()
    exported = shop.outcomes()
    assert len(exported) == 120 and "person" not in json.dumps(exported)
    assert "history" not in json.dumps(exported)
    assert not any(page.get("because") for page in shop.pages(units, explain=True))


def test_erasure_follows_a_merge_and_takes_the_reasons_out_of_an_answer_kept_for_retries(service, shop):
    shop.load([*orders(), {"unit": "cookie", "arm": "tea0"}, {"unit": "cookie", "arm": "private"}])
    ok(service.http.post("/units/ann/merge", json={"from": "cookie"}))
    request = {"context": {"town": "Ayr"}, "unit": "ann", "slots": 4, "explain": True, "decision_id": "page"}
    first = shop.decide(**request)
    ok(service.http.delete("/units/ann"))
    assert first.pop("because") and shop.decide(**request) == first
    assert shop.send("reward", first, slot=0, reward=1) == "accepted"
    assert not shop.held("ann") and b"private" not in shop.log() and b"kinds" not in shop.log()


def test_a_slot_with_no_unit_is_one_like_however_many_rewards_it_gets(service):
    shop = Shop(service).put(feedback={"aggregate": "sum"})
    page = shop.decide(slots=2)
    assert [shop.send("reward", page, slot=slot, reward=1) for slot in (0, 0, 1, 0)] == ["accepted"] * 4
    assert [decode_liked(each.body).arms for each in shop.entries() if each.kind == LIKED] == [
        [arm] for arm in shown([page])
    ]


def test_merging_a_cookie_again_and_again_does_not_push_out_event_ids(service, shop):
    shop.record("ann", "tea1", event_id="first")
    shop.record_many([{"unit": "cookie", "arm": "tea1", "event_id": str(number)} for number in range(1000)])
    for number in range(5):
        shop.record("ann", "gin1", event_id=str(number))
        shop.record("cookie", "jam1", event_id=str(number))
        ok(service.http.post("/units/ann/merge", json={"from": "cookie"}))
    assert shop.record("ann", "tea1", event_id="first") == "duplicate"


def test_a_history_of_long_ids_leaves_room_for_open_showings(shop):
    arms = [str(number).ljust(256, "é") for number in range(400)]
    page = shop.decide(unit="ann")
    shop.record_many([{"unit": "ann", "arm": arm, "reward": at % 2} for at, arm in enumerate(arms)])
    assert len(shop.stored_unit("ann")) <= 128 << 10 and shop.held("ann")["liked"][0] == arms[-1]
    assert shop.report(unit="ann", arm=page["arm"], reward=1) == "accepted"


@pytest.mark.slow
def test_events_answer_for_a_caps_metric_and_make_no_other_overdue(service):
    def warning():
        service.learn()
        return "".join(each["message"] for each in shop.view()["findings"] if each["code"] == "metric_never_reported")

    arms = ["gin1", {"id": "tea1", "budget": {"limit": 9, "of": "usd"}}]
    shop = Shop(service).put(arms=arms, caps=[{"limit": 1, "of": "purchase"}])
    shop.load([order | {"metrics": {"purchase": 1, "usd": 3}} for order in orders()])
    assert not warning()
    shop.play([None] * 200)
    assert "usd" in warning() and "purchase" not in warning()


@pytest.mark.slow
def test_a_history_outlasts_being_turned_off_and_ends_a_year_after_its_last_activity(service, shop):
    shop.load([*orders(), {"unit": "ann", "arm": "tea0", "event_id": "order-1"}]).patch(history=False)
    assert refusal(shop.try_record("ann", "gin0"))[1] == "history_off"
    page = shop.decide(unit="ann", slots=4, explain=True)
    assert "because" not in page and shop.send("reward", page, slot=0, reward=1) == "accepted"
    service.pass_time(364 * 86_400)
    # New records, and a learner's heartbeat, make each store drop those that have ended.
    shop.pages([f"passer-by {number}" for number in range(1000)])
    service.store.leases.heartbeat("sweeper")
    service.store.leases.heartbeat("sweeper", leaving=True)
    shop.patch(history=True)
    service.learn()
    assert shop.held("ann")["liked"] == ["tea0"] and shop.record("ann", "tea0", event_id="order-1") == "duplicate"
    assert share_of("jam", shop.pages(customers("jam"))) > 0.85
    service.pass_time(2 * 86_400)
    assert not (shop.held("ann") or {}).get("liked") and shop.held("jam-2")["liked"]


def test_a_bandit_without_history_stores_nothing_of_it(service):
    shop = Shop(service).put(history=False)
    page = shop.decide({"town": "Ayr"}, unit="ann", slots=2, decision_id="page")
    assert shop.send("reward", page, slot=0, reward=1) == "accepted"
    shop.wait_for(learned=1)
    stored = shop.stored_unit("ann"), shop.stored(ids.showing_key("page", shop.name))
    assert [len(msgspec.msgpack.decode(record)) for record in stored] == [4, 15]
    assert LIKED not in {entry.kind for entry in shop.entries()} and b"signals" not in shop.log()
    assert not service.store.blobs.get(shop.name, RECOMMENDER)


@pytest.mark.slow
def test_a_reset_discards_histories(shop):
    shop.load(orders())
    shop.patch("?reset=true")
    assert not (shop.held("tea-0") or {}).get("liked")
    shop.record("ann", "tea0")
    assert not shop.decide(unit="ann", slots=4, explain=True).get("because")
    shop.wait_for(events=1)
    assert share_of("jam", shop.load(orders()).pages(customers("jam"))) > 0.85
