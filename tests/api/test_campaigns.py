"""Campaigns, corrections of spend, caps, and the filters of a request."""

from collections import Counter
from unittest import mock

import pytest

import banditd
from banditd.records.arms import unix_ms
from banditd.records.errors import Unavailable
from support.calls import Bandit, ok, refusal

UNIFORM = {"name": "uniform"}
ADS = [{"id": "a", "campaign": "spring"}, {"id": "b", "campaign": "spring"}]
SPRING = {"id": "spring", "budget": {"limit": 5}}


@pytest.fixture
def ads(service):
    return Bandit(service).put(arms=ADS, campaigns=[SPRING], policy=UNIFORM)


def try_edit(bandit, *upsert, remove=(), query=""):
    return bandit.server.http.patch(f"{bandit.path}/campaigns{query}", json={"upsert": upsert, "remove": remove})


def campaigns(bandit):
    return {each["id"]: each for each in ok(bandit.server.http.get(f"{bandit.path}/campaigns"))["campaigns"]}


def shown(bandit, count, **fields):
    return [each["arm"] for each in bandit.decide_many([None] * count, **fields) if "arm" in each]


def test_campaigns_are_edited_one_by_one(ads):
    edit = {"id": "spring", "budget": {"per": "month"}}, {"id": 7}
    counts = {"added": 1, "changed": 1, "removed": 0, "campaign_count": 2}
    assert ok(try_edit(ads, *edit, query="?dry_run=true")) == counts
    assert list(campaigns(ads)) == ["spring"]
    assert ok(try_edit(ads, *edit)) == counts
    assert len(shown(ads, 9)) == 5
    spring = campaigns(ads)["spring"]
    assert (spring["budget"]["limit"], spring["budget"]["per"], spring["spent"], spring["arm_count"]) == (
        5,
        "month",
        5,
        2,
    )
    assert ok(try_edit(ads, *campaigns(ads).values()))["changed"] == 0
    assert ok(try_edit(ads, remove=["spring", "absent"]))["removed"] == 1
    assert len(shown(ads, 9)) == 9


@pytest.mark.parametrize(
    "rule", [{"enabled": False}, {"ends": "2001-01-01T00:00:00Z"}, {"starts": "2201-01-01T00:00:00Z"}]
)
def test_a_campaigns_rules_hold_for_its_arms(ads, rule):
    ok(try_edit(ads, {"id": "spring", **rule}))
    assert refusal(ads.try_decide())[1] == "no_arms"
    ok(try_edit(ads, {"id": "spring", **dict.fromkeys(rule)}))
    assert shown(ads, 1)


def test_a_bad_edit_of_campaigns_changes_nothing(service, ads):
    before = campaigns(ads)
    for bad in (
        "spring",
        {},
        {"id": ""},
        {"id": True},
        {"id": "new"},
        {"id": "x" * 5000},
        {"id": "x", "budjet": {"limit": 1}},
        {"id": "x", "budget": 5},
        {"id": "x", "budget": {"limit": -1}},
        {"id": "x", "budget": {"limit": 1, "per": "week"}},
        {"id": "x", "budget": {"limit": 1, "pace": True}},
        {"id": "x", "starts": "2031-01-01"},
        {"id": "x", "starts": "2031-01-02T00:00:00Z", "ends": "2031-01-01T00:00:00Z"},
        {"id": "x", "set_spent": 1},
        *({"id": "spring", "set_spent": spent} for spent in (-1, "1", True)),
    ):
        assert refusal(try_edit(ads, {"id": "new"}, bad))[0] == 422, bad
    for config in {"timezone": "Paris"}, {"timezone": "Europe"}, {"campaigns": [SPRING] * 2}, {"caps": [{"limit": 0}]}:
        assert refusal(service.http.patch(ads.path, json=config))[0] == 422, config
    assert campaigns(ads) == before
    assert try_edit(Bandit(service), SPRING).status_code == 404


@pytest.mark.slow
def test_a_dry_run_refuses_too_many_campaigns(ads):
    for query in "", "?dry_run=true":
        assert try_edit(ads, *({"id": at} for at in range(5000)), query=query).status_code == 422


def test_a_put_keeps_campaigns_unless_it_lists_them(ads):
    shown(ads, 3)
    assert campaigns(ads.put(arms=ADS, policy=UNIFORM))["spring"]["spent"] == 3
    assert len(shown(ads, 9)) == 2
    assert campaigns(ads.put(arms=ADS, policy=UNIFORM, campaigns=[])) == {}


def test_spend_is_corrected(ads):
    ads.edit({"id": "a", "budget": {"limit": 50}})
    assert len(shown(ads, 9, without=["b"])) == 5
    for _ in range(2):
        assert ok(try_edit(ads, {"id": "spring", "set_spent": 2}))["changed"] == 1
        assert (campaigns(ads)["spring"]["spent"], ads.arms()["a"]["spent"]) == (2, 5)
    for _ in range(2):
        assert ads.edit({"id": "a", "set_spent": 49})["changed"] == 1
    ads.server._follow()
    assert Counter(shown(ads, 9, without=["b"]) + shown(ads, 9)) == {"a": 1, "b": 2}
    ok(try_edit(ads, {"id": "moved", "budget": {"limit": 9}, "set_spent": 4}))
    assert campaigns(ads)["moved"]["spent"] == 4


def test_a_bandit_in_process_corrects_and_saves_its_campaigns(tmp_path):
    config = {"campaigns": [SPRING], "caps": [{"limit": 1}], "timezone": "Europe/Paris"}
    bandit = banditd.Bandit([*ADS, "house"], seed=0, policy=UNIFORM, **config)
    bandit.decide_many([{}] * 50)
    assert bandit.spent(campaigns=True) == {"spring": 5}
    for _ in range(2):
        bandit.edit_campaigns([{"id": "spring", "set_spent": 2}])
        bandit.edit_arms([{"id": "a", "budget": {"limit": 9}, "set_spent": 9}])
    with pytest.raises(ValueError, match="no budget"):
        bandit.edit_campaigns([{"id": "other", "set_spent": 2}])
    bandit.save(tmp_path / "model")
    for each in bandit, banditd.Bandit.load(tmp_path / "model", seed=0):
        assert (each.spent(), each.spent(campaigns=True)) == ({"a": 9}, {"spring": 2})
        assert Counter(made.arm for made in each.decide_many([{}] * 50)) == {"b": 3, "house": 47}
        each.decide(unit="ann")
        with pytest.raises(ValueError):
            each.decide(unit="ann")


@pytest.mark.parametrize("pace", [False, True])
def test_a_corrected_cost_does_not_hold_a_budget_back(monkeypatch, pace):
    monkeypatch.setattr("banditd.in_process.bandit._now", lambda: int(unix_ms("2031-01-01T12:00:00Z")))
    arms = [{"id": "ad", "budget": {"limit": 100, "of": "usd", "per": "month", "pace": pace}}, "house"]
    bandit = banditd.Bandit(arms, seed=0, policy=UNIFORM)
    mistaken = bandit.decide(arms=["ad"])
    bandit.reward(mistaken, metrics={"usd": 1e6})
    bandit.edit_arms([{"id": "ad", "set_spent": 1}])
    assert sum(each.arm == "ad" for each in bandit.decide_many([{}] * 40)) > 10


GOODS = [
    {"id": "cap", "features": {"price": 10, "tags": ["rain", "kids"]}},
    {"id": "coat", "features": {"price": 50, "tags": ["rain"]}},
    {"id": "boots", "features": {"price": 50.5, "tags": ["kids", "mud", "rain"]}},
    {"id": "gift", "features": {"price": 0, "tags": ["kids"]}},
    {"id": "rare", "features": {"price": "ask"}},
    {"id": "plain"},
]


@pytest.mark.parametrize("is_listed", [True, False])
def test_where_takes_ranges_and_all(service, is_listed):
    bandit = Bandit(service).put(arms=GOODS if is_listed else [], policy=UNIFORM)
    fields = {} if is_listed else {"arms": GOODS}
    for where, expected in (
        ({"price": {"min": 10, "max": 50}}, {"cap", "coat"}),
        ({"price": {"max": 10}}, {"cap", "gift"}),
        ({"price": {"min": 0, "max": 0}}, {"gift"}),
        ({"tags": {"all": ["rain", "kids"]}}, {"cap", "boots"}),
        ({"tags": {"all": ["rain", "kids"]}, "price": {"min": 11}}, {"boots"}),
        ({"tags": ["mud", "kids"], "price": {"max": 50}}, {"cap", "gift"}),
    ):
        assert {each["arm"] for each in bandit.decide(slots=6, where=where, **fields)["slate"]} == expected, where
    assert refusal(bandit.try_decide(where={"tags": {"all": ["rain", "sun"]}}, **fields))[1] == "no_arms"
    for test in {}, {"all": []}, {"min": "ten"}, {"above": 1}, 10:
        assert refusal(bandit.try_decide(where={"price": test}, **fields))[:2] == (422, "invalid_request"), test


@pytest.mark.parametrize("arms", [12, 1200])
def test_caps_take_one_read_for_a_batch(service, arms):
    bandit = Bandit(service).put(arms=[], policy=UNIFORM, caps=[{"limit": 2, "by": "campaign"}, {"limit": 1}])
    for start in range(0, arms, 600):
        bandit.edit(*({"id": at, "campaign": at % 3} for at in range(start, min(start + 600, arms))))
    service._follow()
    requests, records = [{"bandit": bandit.name, "unit": unit} for unit in range(100)], type(service.store.records)
    with mock.patch.object(records, "read", autospec=True, side_effect=records.read) as read:
        first = ok(service.http.post("/decide/batch", json={"requests": requests}))["results"]
    assert read.call_count == 1
    had = [first[0]["arm"], *shown(bandit, 9, unit=0)]
    assert len(set(had)) == 6
    assert Counter(arm % 3 for arm in had) == {0: 2, 1: 2, 2: 2}


def test_caps_need_a_unit_and_the_store(service):
    bandit = Bandit(service).put(arms=["ad"], caps=[{"limit": 1, "seconds": 60}])
    assert (len(shown(bandit, 3)), len(shown(bandit, 3, unit="ann"))) == (3, 1)
    with mock.patch.object(type(service.store.records), "read", side_effect=Unavailable("It is down.")):
        assert bandit.decide(unit="ann")["logged"] is False
    assert refusal(bandit.try_decide(unit="ann"))[1] == "no_arms"
    service.pass_time(61)
    assert len(shown(bandit, 3, unit="ann")) == 1


def test_a_slates_own_metric_counts_once(service):
    arms = [{"id": "ad", "budget": {"limit": 9, "of": "usd"}}, "house"]
    bandit = Bandit(service).put(arms=arms, caps=[{"limit": 1, "of": "bought"}], policy=UNIFORM)
    slate = bandit.decide(slots=2, unit="ann")
    for metric in "reward", "usd", "bought":
        assert bandit.send("reward", slate, metrics={metric: 1}) == "slot_required"
    assert [bandit.send("reward", slate, metrics={"left": 1}) for _ in range(2)] == ["accepted", "duplicate"]
    service.pass_time(610)
    service.learn()
    assert [row["metrics"]["left"] for row in bandit.outcomes()] == [0.5, 0.5]
