"""GET /bandits/{name}/report?group=, and the findings about limits and baselines."""

import csv
import json
from collections import Counter, defaultdict
from datetime import datetime

import numpy as np
import pytest

from banditd.engine.bandit import Engine
from banditd.records.config import BanditConfig
from banditd.records.state import pack, unpack
from banditd.service.learning.log_reader import LogReader
from support.calls import Bandit, refusal
from support.logs import command
from support.service import ListeningService

ADS = [
    {"id": "a", "campaign": "spring", "features": {"brand": "acme", "tags": ["x", "y"]}},
    {"id": "b", "campaign": "=sale", "features": {"brand": "acme", "tags": ["x"]}},
    {"id": "c"},
]
# The uniform policy ignores features, which is a finding of its own.
PLAIN_ADS = [{"id": "a", "campaign": "spring"}, {"id": "b", "campaign": "=sale"}, "c"]


def ads(service, **config):
    return Bandit(service).put(**{"policy": {"name": "uniform"}, "arms": ADS} | config)


def close_windows(bandit):
    bandit.server.pass_time(700)
    bandit.settled()


def totals(bandit, group, **span):
    groups = bandit.learned(group=group, **span)["groups"]
    return {each["group"]: Counter(showings=each["showings"], **each["totals"]) for each in groups}


def findings(bandit):
    bandit.server.learn()
    return {each["code"]: each["message"] for each in bandit.view()["findings"]}


@pytest.mark.slow
@pytest.mark.parametrize("on_silence", ["ignore", 0, 0.25])
def test_totals_equal_what_was_sent(service, on_silence):
    bandit, rng = ads(service, feedback={"window_seconds": 600, "on_silence": on_silence}), np.random.default_rng(0)
    campaigns, by_arm, by_campaign = {"a": "spring", "b": "=sale", "c": None}, *(defaultdict(Counter) for _ in "12")

    def count(arm, **amounts):
        by_arm[arm].update(amounts)
        by_campaign[campaigns[arm]].update(amounts)

    for turn in range(48):
        if turn == 24:
            bandit.edit({"id": "a", "campaign": "=sale"})
            campaigns["a"] = "=sale"
        fate = ["shown", "voided", "activated", "never activated"][turn % 4]
        decision = bandit.decide(slots=2, deferred="activated" in fate)
        arms = [slot["arm"] for slot in decision["slate"]]
        if fate == "voided":
            assert bandit.send("void", decision) == "accepted"
        elif fate == "activated":
            assert bandit.send("activate", decision, slots=[0]) == "accepted"
        for slot, arm in enumerate(arms[: {"shown": 2, "activated": 1}.get(fate, 0)]):
            count(arm, showings=1)
            if rng.random() < 0.5:
                bandit.reward(decision, 3, slot=slot)
                count(arm, reward=3)
            if rng.random() < 0.5:
                service.learn()  # Where silence is ignored, a rewarded slot has now settled.
                assert bandit.send("reward", decision, slot=slot, metrics={"usd": 1.25}) == "accepted"
                count(arm, usd=1.25)
    close_windows(bandit)
    assert totals(bandit, "campaign") == by_campaign
    assert totals(bandit, "arm") == by_arm
    assert totals(bandit, "brand") == {"acme": by_arm["a"] + by_arm["b"], None: by_arm["c"]}
    assert totals(bandit, "tags") == {"x": by_arm["a"] + by_arm["b"], "y": by_arm["a"], None: by_arm["c"]}
    assert {row.get("campaign") for row in bandit.outcomes()} == {"spring", "=sale", None}


def test_a_recovery_at_any_entry_gives_the_same_ledger_and_an_older_checkpoint_opens(service):
    bandit = ads(service, feedback={"window_seconds": 600})
    bandit.play([None] * 400, lambda turn, _: None if turn % 10 else 1)
    close_windows(bandit)
    state, log = service.store.bandits.states([bandit.name])[bandit.name], LogReader(service.store, bandit.name)
    entries = service.store.log.read(bandit.name, state.generation - 1, 1000)

    def run(part):
        engine = Engine(state.generation, BanditConfig.from_json(entries[0].body), log)
        engine.apply(part)
        return engine

    clean = run(entries)
    assert clean.ledger.arms.rows.sums.sum(axis=0).tolist() == [400, 40]
    for cut in 200, 420, len(entries) - 1:
        saved = unpack(pack(run(entries[:cut]).checkpoint()), "checkpoint")
        recovered = Engine.from_checkpoint(saved, log)
        recovered.apply(entries[cut:])
        assert pack(recovered.checkpoint()) == pack(clean.checkpoint())
    saved = unpack(pack(clean.checkpoint()), "checkpoint")
    for name in "ledger", "unrewarded", "filled_in":
        del saved["bandit"][name]
    ledger = Engine.from_checkpoint(saved, log).ledger
    assert (len(ledger.arms.rows.time), ledger.began) == (0, clean.time)


def test_a_date_alone_is_in_the_bandits_zone_and_a_time_is_in_utc(service):
    bandit = ads(service, timezone="Asia/Kolkata")
    assert bandit.learned(group="arm") == {
        "group": "arm",
        "since": None,
        "until": None,
        "metrics": ["reward"],
        "groups": [],
    }
    bandit.play([None] * 10)
    bandit.settled()
    report = bandit.learned(group="arm", since="2020-01-01", until="2020-02-01T00:00:00")
    assert (report["since"], report["until"]) == ("2020-01-01T00:00:00+05:30", "2020-02-01T05:30:00+05:30")
    assert not report["groups"]
    assert totals(bandit, "arm", since="0001-01-01", until="9999-12-31") == totals(bandit, "arm") != {}


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("group=brnad", "There is no group"),
        ("group=arm&by=device", 'takes no "by"'),
        ("group=arm&since=2027-02-01&until=2027-01-01", "is before"),
        ("format=csv", "group=campaign"),
        ("until=2027-01-01", "group=campaign"),
    ],
)
def test_a_mistaken_question_is_refused(service, query, advice):
    status, _, message = refusal(service.http.get(f"{ads(service).path}/report?{query}"))
    assert status == 422 and advice in message


@pytest.mark.slow
def test_the_command_prints_each_format_and_csv_is_safe_in_a_spreadsheet(tmp_path):
    with ListeningService({"data_dir": tmp_path}) as service:
        bandit = ads(service, arms=ADS[1:2], timezone="Asia/Tokyo")
        bandit.play([None] * 3, lambda *_: -0.1)
        bandit.settled()

        def printed(*flags):
            return command("report", bandit.name, "--url", service.url, "--group", "campaign", *flags).stdout

        sheet = service.http.get(f"{bandit.path}/report?group=campaign&format=csv")
        assert sheet.headers["content-type"].startswith("text/csv") and printed("--format", "csv") == sheet.text
        (row,) = csv.DictReader(sheet.text.splitlines())
        assert (row["campaign"], row["showings"], row["reward"]) == ("'=sale", "3", "-0.3")
        assert datetime.fromisoformat(row["since"]) < datetime.fromisoformat(row["until"])
        assert json.loads(printed("--json")) == bandit.learned(group="campaign")
        assert printed("--since", "1h").split()[-3:] == ["=sale", "3", "-0.3"]
        assert "No showings until 2020-01-01 00:00+09:00" in printed("--until", "2020-01-01")


def test_a_budget_in_a_metric_of_another_case_is_found_at_the_first_reward(service):
    bandit = ads(
        service,
        arms=PLAIN_ADS,
        campaigns=[{"id": id, "budget": {"limit": 9, "of": "USD"}} for id in ("spring", "=sale")],
    )
    decision = bandit.decide()
    assert not findings(bandit)
    bandit.send("reward", decision, metrics={"usd": 1})
    assert all(name in findings(bandit)["metric_never_reported"] for name in ("budget", "USD", "usd"))
    bandit.send("reward", decision, metrics={"USD": 1})
    assert not findings(bandit)


def test_a_cap_in_a_metric_that_never_comes_is_found_after_many_other_rewards(service):
    bandit = ads(service, arms=PLAIN_ADS, caps=[{"limit": 1, "of": "purchase"}])
    bandit.play([None] * 150)
    assert not findings(bandit)
    bandit.play([None] * 50)
    assert "purchase" in findings(bandit)["metric_never_reported"]


@pytest.mark.parametrize(("by", "mended"), [("Brand", {"features": {"Brand": "x"}}), ("campaign", {"campaign": "x"})])
def test_a_cap_by_what_no_arm_has_is_found(service, by, mended):
    bandit = Bandit(service).put(arms=[{"id": "a", "features": {"brand": "x"}}], caps=[{"limit": 1, "by": by}])
    assert by in findings(bandit)["cap_covers_no_arm"]
    bandit.edit({"id": "a", **mended})
    assert not findings(bandit)
    assert not findings(Bandit(service).put(arms=[], caps=[{"limit": 1, "by": by}]))


def test_a_baseline_that_is_mostly_off_the_offer_is_found(service):
    bandit = ads(service, arms=PLAIN_ADS, rollout=0.1)
    bandit.edit({"id": "c", "enabled": False})
    bandit.decide_many([None] * 60, baseline="c")
    assert "100% of recent requests" in findings(bandit)["baseline_off_offer"]
    bandit.decide_many([None] * 100, baseline="a")
    assert not findings(bandit)
