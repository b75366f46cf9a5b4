"""Editing a bandit's arms, shortlists, and the rules that keep an arm off an offer."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import banditd
from banditd.engine.catalogue.budgets import Budgets
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.reweighed import WorthLog
from banditd.records.errors import Unavailable
from banditd.service.catalogues import Catalogues
from banditd.service.serving.follower import Follower
from loadtest.quality.shortlist import Run
from support.calls import ARMS, Bandit, ok, refusal

PAST, FUTURE = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00+02:00"


def offered(bandit, context=None, **fields):
    return sorted(bandit.decide(context, explain=True, **fields)["probabilities"])


def shown(bandit, count, context=None, **fields):
    return Counter(each.get("arm") for each in bandit.decide_many([context] * count, **fields))


def stock(bandit, count):
    for start in range(0, count, 1000):
        items = range(start, min(start + 1000, count))
        bandit.edit(*({"id": f"i{at}", "features": {"kind": f"k{at % 20}", "size": at % 7}} for at in items))
    return bandit


def test_an_upsert_changes_only_what_it_names_and_the_arms_stay_one_list(service):
    bandit = Bandit(service).put(arms=[7, {"id": "b", "features": {"x": 1}}])
    assert bandit.view()["arms"] == [7, {"id": "b", "features": {"x": 1}}]
    assert bandit.edit({"id": "b", "value": 4}, "a") == {"added": 1, "changed": 1, "removed": 0, "arm_count": 3}
    bandit.patch(rollout=1, min_exploration=0.1)
    assert bandit.view()["arms"] == [7, {"id": "b", "features": {"x": 1}, "value": 4}, "a"]
    bandit.edit({"id": "b", "value": None}, remove=["7", "unknown"])
    bandit.patch("?reset=true")
    assert bandit.view()["arms"] == [{"id": "b", "features": {"x": 1}}, "a"]
    assert offered(bandit) == ["a", "b"]
    bandit.patch(arms=["c"])
    assert (offered(bandit), list(bandit.arms())) == (["c"], ["c"])


def test_an_edit_is_no_new_configuration_and_others_follow_it_without_reading_the_whole_list(service):
    bandit, other = stock(Bandit(service).put(), 1200), Catalogues(service.store)

    def state():
        return service.store.bandits.states([bandit.name])[bandit.name]

    before = state()
    assert len(other.of(before)) == 1203
    bandit.edit({"id": "i5", "cost": 2}, remove=["i6"])
    bandit.edit("i6", remove=["red"])
    with mock.patch.object(service.store.arms, "bodies", side_effect=AssertionError):
        followed = [item.arm for item in other.of(state())]
    assert followed == [item.arm for item in Catalogues(service.store).of(state())]
    assert (followed[-1], len(followed), state().revision) == ("i6", 1202, before.revision)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"id": "x", "value": -1}, "value"),
        ({"id": "x", "colour": "red"}, "colour"),
        ({"id": "x", "starts": "2027-01-01"}, "zone"),
        ({"id": "x", "starts": FUTURE, "ends": PAST}, "ends before"),
        ({"id": "x", "min_share": 0.5, "max_share": 0.2}, "above its max_share"),
        ({"id": "x", "when": {"country": "FR"}}, "list"),
        ({"id": "x", "budget": {"limit": 5, "per": "week"}}, "budget.per"),
        ({"id": "x", "budget": {"limit": 5, "of": "impression"}}, 'Write "impressions"'),
        ({"id": "x", "budget": 5}, "such as"),
        ({"id": "x", "when": {"country": []}}, "empty"),
        ({"id": "x", "min_share": 0.7}, "'x', 'fine'"),
    ],
)
def test_a_bad_item_is_refused_by_id_and_cause_and_changes_nothing(service, item, cause):
    bandit = Bandit(service).put()
    status, _, message = refusal(bandit.try_edit(item, {"id": "fine", "min_share": 0.4}))
    assert (status, "'x'" in message, cause in message) == (422, True, True)
    assert bandit.view()["arms"] == ARMS


def test_a_new_limit_leaves_a_budget_daily(service):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 5, "per": "day"}}])
    bandit.edit({"id": "ad", "budget": {"limit": 9}})
    assert bandit.arms()["ad"]["budget"] == {"limit": 9, "per": "day", "of": "impressions"}
    bandit.edit({"id": "ad", "budget": {"per": None}})
    assert bandit.arms()["ad"]["budget"] == {"limit": 9, "per": "total", "of": "impressions"}


def test_minimum_shares_may_pass_one_if_their_arms_never_meet(service):
    arms = [{"id": name, "min_share": 0.7, "when": {"country": [name]}} for name in ("FR", "DE")]
    assert Bandit(service).put().edit(*arms)["added"] == 2
    arms = [{"id": "old", "min_share": 0.7, "ends": PAST}, {"id": "new", "min_share": 0.7}]
    assert Bandit(service).put().edit(*arms)["added"] == 2


def test_edits_at_once_lose_nothing(service):
    bandit = Bandit(service).put()
    edits = [{"id": f"n{at}", field: 0.01} for at in range(10) for field in ("value", "cost", "min_share")]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(bandit.edit, edits))
    assert all({"value", "cost", "min_share"} <= bandit.arms()[f"n{at}"].keys() for at in range(10))


def test_a_large_catalogue_is_paged_and_survives_a_round_trip_of_its_bandit(service):
    bandit = stock(Bandit(service).put(arms=[]), 1500)
    view = bandit.view()
    assert (view["arms"], view["arm_count"]) == (None, 1500)
    assert ok(service.http.put(bandit.path, json=view | {"min_exploration": 0.1}))["arm_count"] == 1500
    first = ok(service.http.get(f"{bandit.path}/arms"))
    assert len(first["arms"]) + len(bandit.arms(after=first["next"])) == 1500


def test_a_shortlist_keeps_to_the_request_and_is_exported_with_features_by_reference(service, tmp_path):
    bandit = stock(Bandit(service).put(arms=[]), 2000)
    assert len(offered(bandit)) == 40
    assert offered(bandit, where={"kind": ["k3"], "size": [3]}, without=["i3"]) == sorted(
        f"i{at}" for at in range(143, 2000, 140)
    )
    assert "i77" in offered(bandit, baseline="i77")
    assert "spelling" in refusal(bandit.try_decide(where={"kinds": ["k3"]}))[2]
    bandit.play([None] * 30, where={"kind": ["k3"]})
    service.learn()
    rows = bandit.outcomes()
    assert sum("features" in arm for row in rows for arm in row["arms"]) <= 100 + 30
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert {arm.features["kind"] for row in open_log(path).rows() for arm in row.outcome.arms} == {"k3"}


def test_a_sticky_unit_keeps_an_arm_that_is_off_the_shortlist_but_not_one_that_is_paused(service):
    bandit = stock(Bandit(service).put(arms=[], sticky_seconds=60), 1500)
    first = bandit.decide(unit="u")["arm"]
    assert shown(bandit, 10, unit="u") == {first: 10}
    bandit.edit({"id": first, "enabled": False})
    assert bandit.decide(unit="u")["arm"] != first


@pytest.mark.slow
def test_shortlists_find_what_suits_each_context_and_give_every_arm_a_chance():
    rng, seen = np.random.default_rng(0), set()
    bandit = banditd.Bandit([{"id": at, "features": {"kind": f"k{at % 10}"}} for at in range(1200)], seed=0)
    for _ in range(100):
        likes = rng.integers(3, size=30).tolist()
        made = bandit.decide_many([{"context": {"likes": f"k{kind}"}} for kind in likes])
        suited = np.array([each.arm % 10 == kind for each, kind in zip(made, likes, strict=True)])
        bandit.reward_many(made, rng.random(30) < np.where(suited, 0.5, 0.05))
        seen.update(arm for each in made for arm in each.probabilities)
    assert suited.mean() > 0.8
    assert len(seen) == 1200


@pytest.mark.slow
def test_new_items_that_are_far_better_than_they_look_are_found_in_a_trained_catalogue():
    run = Run(items=3000, seed=20)
    for _ in run.play(5000):
        pass
    new = set(run.replace_items(10, hidden_appeal=2))
    shown = [decision.arm in new for _, decisions in run.play(3000) for decision in decisions]
    assert np.mean(shown[-500:]) > 0.5


@pytest.mark.slow
def test_a_new_arm_that_looks_bad_and_never_earns_gets_a_trial_that_ends():
    kinds = [{"id": f"arm-{at}", "features": {"kind": "poor" if at % 2 else "good"}} for at in range(100)]
    bandit, clicks = banditd.Bandit(kinds, seed=0, shortlist=20), np.random.default_rng(0)
    good = {arm["id"] for arm in kinds[::2]}

    def chances_of_new(rounds):
        chances = []
        for _ in range(rounds // 50):
            decisions = bandit.decide_many([{}] * 50)
            bandit.reward_many(decisions, [each.arm in good and clicks.random() < 0.15 for each in decisions])
            assert {len(each.probabilities) for each in decisions} == {20}
            chances += [each.probabilities.get("new", 0) for each in decisions]
        return np.array(chances)

    chances_of_new(2000)
    bandit.edit_arms(upsert=[{"id": "new", "features": {"kind": "poor"}}])
    chances = chances_of_new(10_000)
    # The newest of 101 is drawn for 15% of the shortlists, and then has 4% of the traffic.
    assert np.mean(chances[:1000] > 0.039) == pytest.approx(0.15, abs=0.05)
    assert np.mean(chances[-1000:] > 0.039) < 0.01


def test_dates_enabled_and_when_remove_arms_from_the_offer_however_they_are_named(service):
    rules = {
        "old": {"ends": PAST},
        "soon": {"starts": FUTURE},
        "off": {"enabled": False},
        "french": {"when": {"user.country": ["FR", "BE"], "tier": [2]}},
        "now": {"starts": PAST, "ends": FUTURE},
    }
    bandit = Bandit(service).put(arms=[{"id": name, **own} for name, own in rules.items()])
    assert offered(bandit, {"user": {"country": "BE"}, "tier": 2}) == ["french", "now"]
    assert offered(bandit, {"user": {"country": "BE"}, "tier": 1}) == ["now"]
    assert offered(bandit, arms=["off", "now", "unlisted"]) == ["now", "unlisted"]
    assert refusal(bandit.try_decide(without=["now"]))[:2] == (422, "no_arms")


@pytest.mark.parametrize(("rollout", "source"), [(0.5, "policy"), (0, "baseline")])
def test_a_forbidden_baseline_is_not_shown(service, rollout, source):
    bandit = Bandit(service).put(arms=[{"id": "off", "enabled": False}, *ARMS], rollout=rollout)
    made = bandit.decide_many([None] * 30, baseline="off")
    assert ({each["source"] for each in made}, "off" in {each["arm"] for each in made}) == ({source}, False)
    assert "not among" in refusal(bandit.try_decide(baseline="mistyped"))[2]


def test_an_impression_budget_is_exact_within_one_batch_and_outlasts_a_reset(service):
    bandit = Bandit(service).put(arms=[{"id": name, "budget": {"limit": 20}} for name in "ab"] + ["house"])
    assert shown(bandit, 300) == {"a": 20, "b": 20, "house": 260}
    assert [finding["code"] for finding in bandit.patch("?reset=true")["findings"]] == ["budget_spent"]
    bandit.edit({"id": "a", "budget": {"limit": 25}})
    assert shown(bandit, 100) == {"a": 5, "house": 95}
    assert [arm["spent"] for arm in bandit.arms().values()] == [25, 20, None]


def test_a_budget_in_a_metric_counts_each_accepted_value_once(service):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 5, "of": "fee"}}, "house"])
    for decision in bandit.decide_many([None] * 2, arms=["ad"]) * 2:
        bandit.report(decision_id=decision["decision_id"], metrics={"fee": 2.5, "click": 1})
    service.learn()
    assert (bandit.arms()["ad"]["spent"], offered(bandit)) == (5, ["house"])


def test_arms_with_a_budget_are_withheld_while_the_store_fails(service):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 1000}}, "house"])
    failing = mock.patch.object(type(service.store.records), "commit", side_effect=Unavailable("Down."))
    with mock.patch.object(Follower, "now", return_value=10**12) as now:
        offers = []
        with failing:
            for _ in range(6):  # Thin traffic.
                now.return_value += 5000
                offers.append(offered(bandit))
        assert offers == [["ad", "house"]] * 2 + [["house"]] * 4
        assert [offered(bandit), offered(bandit)] == [["house"], ["ad", "house"]]


def test_a_bandit_whose_arms_all_have_budgets_serves_as_soon_as_the_store_is_back(service):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 1000}}])
    with mock.patch.object(Follower, "now", return_value=10**12) as now:
        with mock.patch.object(type(service.store.records), "commit", side_effect=Unavailable("Down.")):
            for _ in range(4):
                assert not bandit.decide()["logged"]
                now.return_value += 5000
        assert bandit.decide()["logged"]


def test_a_decider_that_cannot_learn_which_budget_ran_out_shows_an_arm_without_one(service):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 3}}, "house"])
    with mock.patch.object(Follower, "look_for", return_value=False):
        made = bandit.decide_many([None] * 40)
    assert Counter((each.get("arm"), each.get("logged")) for each in made) == {("ad", True): 3, ("house", True): 37}


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["auto", "thompson"])
def test_a_changed_price_moves_the_traffic_with_nothing_learned_again(service, policy, tmp_path):
    bandit, rng = (
        Bandit(service).put(arms=[{"id": "big", "cost": 0.6}, "small"], policy={"name": policy}),
        np.random.default_rng(0),
    )
    bandit.patch(min_exploration=0.1)  # The lift over uniform needs outcomes of the arm that the policy drops.
    for _ in range(3):
        bandit.play([None] * 300, lambda _, arm: int(rng.random() < (0.9 if arm == "big" else 0.6)))
        service.learn()
    assert bandit.preview()["probabilities"]["small"] > 0.9
    bandit.edit({"id": "big", "cost": 0.01})
    assert bandit.preview()["probabilities"]["big"] > 0.9
    assert bandit.preview(arms=["big", {"id": "small", "value": 3}])["probabilities"]["small"] > 0.9
    assert bandit.view()["lift_in_worth"]["uniform"]["value"] > 0 > bandit.view()["lift"]["uniform"]["value"]
    rows = bandit.outcomes()
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    worths = [row.outcome.reward for row in WorthLog(open_log(path)).rows()]
    assert worths == [row["reward"] - 0.6 * (row["arm"] == "big") for row in rows]


@pytest.mark.slow
def test_a_policy_that_cannot_weigh_worth_refuses_it_by_every_way_in(service):
    priced, linear = {"id": "ad", "value": 2}, {"name": "linucb"}
    bandit, edited = Bandit(service).put(policy=linear), Bandit(service).put()
    edited.edit(priced)
    for answer in (
        bandit.try_edit(priced),
        bandit.try_decide(arms=[priced]),
        service.http.patch(bandit.path, json={"arms": [priced]}),
        service.http.patch(edited.path, json={"policy": linear}),
    ):
        assert refusal(answer)[:2] == (422, "rule_unsupported")


def test_shares_hold_and_one_that_cannot_is_a_finding(service):
    bandit = Bandit(service).put(arms=[{"id": "a", "min_share": 0.6}, {"id": "b", "max_share": 0.1}, "c"])
    counts = shown(bandit, 1000)
    assert (counts["a"], counts["b"]) == (pytest.approx(600, abs=45), pytest.approx(100, abs=30))
    service.learn()
    assert (bandit.arms()["a"]["share"], bandit.view()["findings"]) == (pytest.approx(0.6, abs=0.05), [])
    shown(bandit, 500, arms=["b"])
    service.learn()
    assert [finding["code"] for finding in bandit.view()["findings"]] == ["share_unmet"]


def test_where_tells_long_numbers_apart(service):
    bandit = Bandit(service).put(arms=[{"id": at, "features": {"seller": 123456789 + at}} for at in range(9)])
    assert offered(bandit, where={"seller": [123456791]}) == ["2"]


@pytest.mark.parametrize("narrow_slot", [0, 2])
def test_a_shortlist_has_arms_for_a_slot_that_excludes_most(service, narrow_slot):
    bandit = Bandit(service).put(arms=list(range(600)), shortlist=8)
    exclude = [[]] * narrow_slot + [list(range(20, 600))]
    slates = [each["slate"] for each in bandit.decide_many([None] * 20, slots=3, exclude=exclude)]
    assert all(len(slate) == 3 and slate[narrow_slot]["arm"] < 20 for slate in slates)


def test_a_sticky_slate_outlasts_the_resting_of_its_arms(service):
    arms = [{"id": "ad", "budget": {"limit": 1000}}, "house"]
    bandit = Bandit(service).put(arms=arms, sticky_seconds=3600)
    first = bandit.decide(unit="u1", slots=2)
    with mock.patch.object(Budgets, "withheld", return_value=np.array([True])):
        assert len(bandit.decide(unit="u2", slots=2)["slate"]) == 1
        assert bandit.decide(unit="u1", slots=2) == first | {"repeat": True}
