"""What the second release stored opens whole, and programs written against it run.

These tests use the public interface alone. write_v2.py says how the folder v2 was made.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet
import pytest

import banditd
from releases.contract import (
    ACCEPTED,
    KEYS,
    STORES,
    TOLERANCE,
    Contract,
    Release,
    assert_predicts,
    both_ages,
    decider_on,
    download,
    open_release,
    previews,
    restricted,
    run,
    tolerance_of,
)
from support.calls import ARMS, Bandit, ok, refusal
from support.programs import require
from support.servers import clean_environment, eventually

RELEASE = Release("v2")
FEATURE_BANDITS = list(RELEASE.expected["sqlite-features"]["stored"])
TYPESCRIPT_CLIENT = Path(__file__).parents[2] / "clients" / "typescript"
STICKY_KINDS = [f"{shape}-{form}" for shape in ("single", "slate") for form in ("service", "client", "own")]


@pytest.fixture(scope="module", params=STORES)
def opened(request, tmp_path_factory):
    with open_release(RELEASE, request.param, tmp_path_factory.mktemp("release")) as found:
        yield found


@pytest.fixture(params=RELEASE.bandits)
def name(request):
    return request.param


class TestContract(Contract):
    release = RELEASE


def test_a_model_file_loads_in_process(opened, name):
    bandit = banditd.Bandit.load(opened.folder / "models" / f"{name}.model")
    for prediction in opened.expected["bandits"][name]["saved"]["predictions"]:
        scores = pytest.approx(prediction["answer"]["scores"], abs=tolerance_of(prediction))
        assert bandit.decide(**prediction["trial"]).scores == scores


def nearly(expected):
    if isinstance(expected, dict):
        return {field: nearly(value) for field, value in expected.items()}
    if isinstance(expected, list):
        return list(map(nearly, expected))
    return pytest.approx(expected, abs=TOLERANCE) if isinstance(expected, float) else expected


def assert_holds(found, expected):
    assert restricted(found, expected) == nearly(expected)


def without_intervals(report):
    """That release's held only for a single look, so they were too narrow."""
    if isinstance(report, dict):
        return {field: without_intervals(value) for field, value in report.items() if field not in ("low", "high")}
    return list(map(without_intervals, report)) if isinstance(report, list) else report


def without_cursors(outcomes):
    """An old cursor must still be taken, but a row may be given a new one."""
    return [{field: value for field, value in outcome.items() if field != "cursor"} for outcome in outcomes]


def keys_of(outcomes):
    return [(outcome["id"], outcome.get("slot") or 0) for outcome in outcomes]


def outcome_of(bandit, decision_id, slot=0):
    (outcome,) = (each for each in bandit.outcomes() if keys_of([each]) == [(decision_id, slot)])
    return outcome


def shown(bandit, expected):
    questions = [each["question"] for each in expected["reports"]]
    return {
        "view": bandit.view(),
        "reports": [{"question": question, "answer": bandit.learned(**question)} for question in questions],
        "arms": list(bandit.arms(limit=20).values()),
    }


@pytest.fixture(scope="module", params=STORES)
def features(request, tmp_path_factory):
    """A server on the data of the release's new features, and what it showed before any test could change it."""
    folder, part = tmp_path_factory.mktemp("features"), f"{request.param}-features"
    expected = RELEASE.expected[part]
    RELEASE.unpack(part, folder)
    with decider_on(request.param, folder) as (server, start_learner):
        bandits = {name: Bandit(server, name) for name in FEATURE_BANDITS}

        def observe(stage):
            return {name: shown(bandit, expected[stage][name]) for name, bandit in bandits.items()}

        stages = {"stored": observe("stored")}
        learner = start_learner()
        for bandit in bandits.values():
            download(bandit)
            eventually(lambda bandit=bandit: not bandit.view()["retraining"])
        # A learner that stops publishes all that it holds, and the next one opens what this code has stored.
        assert learner.stop() == 0
        for bandit in bandits.values():
            bandit.wait_until_served()
        stages["caught_up"] = observe("caught_up")
        start_learner()
        outcomes = {name: bandit.outcomes() for name, bandit in bandits.items()}
        yield SimpleNamespace(
            server=server, folder=folder, expected=expected, stages=stages, outcomes=outcomes, bandits=bandits
        )


@pytest.mark.parametrize("bandit", FEATURE_BANDITS)
@pytest.mark.parametrize("stage", ["stored", "caught_up"])
def test_configuration_counts_arms_and_reports_are_unchanged(features, stage, bandit):
    found = features.stages[stage][bandit]
    assert found["view"]["learner_error"] is None
    expected = features.expected[stage][bandit]
    # That release still gave a paused arm the share that it once had.
    arms = [arm | {"share": None} if arm.get("enabled") is False else arm for arm in expected["arms"]]
    assert_holds(found, expected | {"arms": arms, "reports": without_intervals(expected["reports"])})


@pytest.mark.parametrize("bandit", ["sticky", "orders", "feed", "ads"])
def test_the_log_gives_the_same_units_and_metrics(features, bandit):
    assert_holds(features.outcomes[bandit], without_cursors(features.expected["outcomes"][bandit]))


def ask_again(sticky, made, **changes):
    """As the unit's next visit does: with another context, and not under the first one's id."""
    request = made["request"] | {"context": {"favourite": "blue"}, "decision_id": None, "deferred": False}
    return ok(sticky.server.http.post("/decide", json=request | changes))


def assert_sticks(sticky, made, **changes):
    decisions = sticky.stats()["decisions"]
    assert_holds(ask_again(sticky, made, **changes), made["answer"] | {"repeat": True})
    assert sticky.stats()["decisions"] == decisions


@both_ages
@pytest.mark.parametrize("kind", [*STICKY_KINDS, "baseline", "policy", "numbered"])
def test_a_unit_keeps_its_decision_and_is_rewarded_once(features, age, kind):
    sticky, made = features.bandits["sticky"], features.expected[age]["sticky"][kind]
    request, first = made["request"], made["answer"]
    assert_sticks(sticky, made)
    if request.get("decision_id"):
        assert_holds(ok(features.server.http.post("/decide", json=request)), first)

    slot = request.get("slots", 1) - 1
    arm = first.get("slate", [first])[slot]["arm"]
    assert sticky.report(unit=request["unit"], arm=arm, reward=1) == "accepted"
    assert sticky.report(decision_id=first["decision_id"], slot=slot, reward=1) == "duplicate"
    expected = {"unit": request["unit"], "context": request["context"], "arm": arm, "source": first["source"]}
    assert_holds(outcome_of(sticky, first["decision_id"], slot), expected)
    assert_sticks(sticky, made)


@pytest.mark.parametrize("kind", ["closed", "closed-deferred", "trimmed", "trimmed-slate"])
def test_a_unit_keeps_its_arms_after_their_window_has_closed(features, kind):
    sticky, made = features.bandits["sticky"], features.expected["closed"][kind]
    assert sticky.report(unit=kind, slot=0, reward=1) == "unmatched"
    # Once the store has dropped a decision, only its id's deadline tells that it is late, and that lies in 2200.
    assert refusal(sticky.try_reward(made["answer"], 1, slot=0))[1] in {"window_closed", "unknown_decision"}
    kept = {field: value for field, value in made["answer"].items() if field != "decision_id"}
    again = ask_again(sticky, made)
    assert_holds(again, kept | {"repeat": True})
    assert again["decision_id"] != made["answer"]["decision_id"]
    assert sticky.report(unit=kind, slot=0, reward=1) == "accepted"


@both_ages
def test_a_deferred_decision_sticks_and_can_still_count(features, age):
    sticky, made = features.bandits["sticky"], features.expected[age]["sticky"]["deferred"]
    assert_sticks(sticky, made, deferred=True)
    assert_sticks(sticky, made)
    assert sticky.reward(made["answer"], 1) == ACCEPTED
    assert outcome_of(sticky, made["answer"]["decision_id"])["reward"] == 1


@both_ages
def test_a_unit_whose_decision_was_voided_gets_a_new_one(features, age):
    sticky, made = features.bandits["sticky"], features.expected[age]["sticky"]["voided"]
    assert refusal(sticky.try_reward(made["answer"], 1))[:2] == (410, "decision_voided")
    new = ask_again(sticky, made)
    assert not new["repeat"] and new["decision_id"] != made["answer"]["decision_id"]


@both_ages
def test_a_reward_by_unit_finds_the_latest_decision_or_the_one_with_its_arm(features, age):
    orders, made = features.bandits["orders"], features.expected[age]["orders"]
    unit = f"buyer-{age.partition('_')[0]}"
    assert orders.report(unit=unit, arm="blue", metrics={"purchase": 1}) == "unmatched"
    assert orders.report(unit=unit, metrics={"purchase": 1, "revenue": 30}) == "accepted"
    assert orders.report(unit=unit, arm="red", metrics={"purchase": 1, "revenue": 70}) == "accepted"
    assert [outcome_of(orders, made[kind])["reward"] for kind in ("latest", "earlier")] == [40, 80]


@both_ages
def test_a_reward_after_a_metric_finds_the_slot_that_had_it_under_the_release(features, age):
    orders, made = features.bandits["orders"], features.expected[age]["orders"]
    unit = f"slate-{age.partition('_')[0]}"
    assert orders.report(unit=unit, after="visit", metrics={"share": 1}) == "unmatched"
    assert orders.report(unit=unit, after="purchase", metrics={"share": 1}) == "accepted"
    assert orders.report(decision_id=made["slate"], slot=1, metrics={"share": 1}) == "duplicate"


@both_ages
def test_each_metric_of_an_open_decision_counts_once(features, age):
    orders, made = features.bandits["orders"], features.expected[age]["orders"]
    settled = len(orders.outcomes())
    for kind, slot in [("half", 0), ("slate", 1)]:
        assert orders.report(decision_id=made[kind], slot=slot, metrics={"purchase": 3}) == "duplicate"
        assert orders.report(decision_id=made[kind], slot=slot, metrics={"revenue": 25}) == "accepted"
        assert_holds(outcome_of(orders, made[kind], slot), {"reward": 35, "metrics": {"purchase": 1, "revenue": 25}})
    assert orders.report(decision_id=made["whole"], metrics={"revenue": 9}) == "duplicate"
    assert orders.report(decision_id=made["whole"], metrics={"visit": 1}) == "accepted"
    assert outcome_of(orders, made["whole"])["metrics"] == {"purchase": 1, "revenue": 5, "visit": 1}
    # The published count may still lack what other tests have settled, so this one counts from the opening.
    learned = features.stages["caught_up"]["orders"]["view"]["stats"]["learned"]
    orders.wait_for(learned=learned + settled - len(features.outcomes["orders"]) + 2, skipped=0)


@both_ages
def test_a_reward_id_is_remembered_for_its_slot(features, age):
    basket, made = features.bandits["basket"], features.expected[age]["orders"]["basket"]

    def report(slot, reward_id):
        return basket.report(decision_id=made, slot=slot, metrics={"revenue": 5, "items": 2}, reward_id=reward_id)

    assert [report(1, "first"), report(1, "second"), report(0, "first")] == ["duplicate", "accepted", "accepted"]


def assert_forgotten(features, traces):
    sticky, orders, unit = features.bandits["sticky"], features.bandits["orders"], traces["unit"]
    assert_holds(ok(features.server.http.delete(f"/units/{unit}")), {"entries": 0, "sticky_decisions": 0})
    assert orders.report(unit=unit, metrics={"purchase": 1}) == "unmatched"
    assert orders.report(decision_id=traces["open"], metrics={"purchase": 1, "revenue": 5}) == "accepted"
    for kind in ("settled", "open"):
        outcome = outcome_of(orders, traces[kind])
        assert (outcome.get("unit"), outcome.get("context"), outcome["reward"]) == (None, None, 15)
    assert not ask_again(sticky, traces["sticky"])["repeat"]
    imported = ok(features.server.http.post(f"{orders.path}/history", json={"rows": [traces["row"]]}))
    assert_holds(imported, {"accepted": 0, "duplicate": 1})


@both_ages
def test_an_erased_unit_stays_erased(features, age):
    assert_forgotten(features, features.expected[age]["erased"])


@both_ages
def test_erasing_a_unit_reaches_all_that_the_release_stored(features, age):
    traces = features.expected[age]["known"]
    assert_sticks(features.bandits["sticky"], traces["sticky"])
    # Three decisions and an imported row.
    assert_holds(ok(features.server.http.delete(f"/units/{traces['unit']}")), {"entries": 4, "sticky_decisions": 1})
    assert_forgotten(features, traces)


def shows(ads, arm, context=None):
    """Whether a decision that could show this arm alone was made."""
    response = ads.try_decide(context, arms=[arm])
    assert response.is_success or refusal(response)[:2] == (422, "no_arms")
    return response.is_success


@pytest.mark.parametrize(("arm", "left"), [("total-part", 3), ("total-full", 0), ("daily-full", 0), ("metric-full", 0)])
def test_a_budget_gives_only_what_was_left(features, arm, left):
    assert [shows(features.bandits["ads"], arm) for _ in range(5)] == [True] * left + [False] * (5 - left)


def test_a_daily_budget_counts_on(features):
    ads = features.bandits["ads"]
    assert shows(ads, "daily-part")
    eventually(lambda: ads.arms()["daily-part"]["spent"] == 5)


def test_rewards_of_old_decisions_use_up_a_budget_in_a_metric(features):
    ads = features.bandits["ads"]
    for age, spent in [("before_checkpoint", 70), ("after_checkpoint", 100)]:
        assert shows(ads, "metric-part")
        decision_id = features.expected[age]["ads"]["metric-part"]
        assert ads.report(decision_id=decision_id, metrics={"revenue": 30}) == "accepted"
        eventually(lambda spent=spent: ads.arms()["metric-part"]["spent"] == spent)
    assert not shows(ads, "metric-part")


def test_a_removed_arm_comes_back_with_its_spend(features):
    ads = features.bandits["ads"]
    assert ads.edit({"id": "removed", "budget": {"limit": 5}})["added"] == 1
    eventually(lambda: "removed" in ads.arms())
    assert [shows(ads, "removed") for _ in range(3)] == [True, False, False]


def test_the_arms_keep_their_rules(features):
    ads = features.bandits["ads"]
    offered = [arm for arm in ("priced", "promised", 7, "ended", "early", "paused") if shows(ads, arm)]
    assert offered == ["priced", "promised"]
    assert shows(ads, 7, {"country": "BE"})
    assert ads.decide(where={"kind": ["shoes"]})["arm"] == "priced"


def test_a_large_catalogue_is_whole_and_takes_edits(features):
    large, prices, page = features.bandits["large"], {}, {"next": ""}
    while page["next"] is not None:
        after = {"after": page["next"]} if page["next"] else {}
        page = ok(features.server.http.get(f"{large.path}/arms", params={"limit": 500, **after}))
        prices |= {arm["id"]: arm["features"]["price"] for arm in page["arms"]}
    assert prices == {f"item-{at}": at % 9 for at in range(2, 1100)} | {"item-1": 99, "item-1100": 1}
    assert large.decide(where={"price": [99]})["arm"] == "item-1"
    edited = large.edit({"id": "item-0"}, {"id": "item-2", "enabled": False}, remove=["item-3"])
    assert_holds(edited, {"added": 1, "changed": 1, "removed": 1, "arm_count": 1100})


@both_ages
def test_an_open_decision_keeps_its_shortlist(features, age):
    large, made = features.bandits["large"], features.expected[age]["shortlisted"]
    first = made["answer"]
    assert_holds(ok(features.server.http.post("/decide", json=made["request"])), first)
    assert large.report(decision_id=first["decision_id"], reward=1) == "accepted"
    arms = {arm["id"]: arm for arm in outcome_of(large, first["decision_id"])["arms"]}
    assert arms.keys() == first["probabilities"].keys()
    assert arms[first["arm"]]["features"]["shelf"] == f"shelf-{int(first['arm'].removeprefix('item-')) % 50}"


def test_the_report_counts_on(features):
    orders = features.bandits["orders"]

    def tablets():
        segments = orders.learned(by="device")["segments"]
        return [each["outcomes"] for each in segments if each["segment"] == "tablet"]

    for decision in orders.decide_many([{"device": "tablet"}] * 30):
        orders.report(decision_id=decision["decision_id"], metrics={"purchase": 0, "revenue": 0})
    eventually(tablets)
    report, stored = orders.learned(by="device"), features.expected["caught_up"]["orders"]["reports"][0]["answer"]
    assert report["outcomes"] > stored["outcomes"]
    winners = {each["segment"]: each["best_arm"] for each in report["segments"]}
    assert (winners["phone"], winners["desktop"]) == ("red", "blue")


@pytest.mark.parametrize("bandit", ["retraining", "to-retrain"])
def test_a_retraining_ends_with_the_new_objective_learned(features, bandit):
    """The old objective favoured the visitor's favourite, and the log that taught it is gone."""
    scores = features.bandits[bandit].preview({"favourite": "red"})["scores"]
    assert scores == pytest.approx({"red": 0, "green": 0, "blue": 1}, abs=0.2)


def test_each_old_cursor_gives_the_rows_after_it_once(features):
    feed, old = features.bandits["feed"], features.expected["outcomes"]["feed"]
    # This decision is older than every row, and settles after them all.
    waiting = features.expected["before_checkpoint"]["feed"]
    assert feed.report(decision_id=waiting, reward=1) == "accepted"
    everything = keys_of(feed.outcomes())
    assert everything[: len(old)] == keys_of(old) and everything[-1] == (waiting, 0)

    for at, outcome in enumerate(old, 1):
        polled, cursor = [], outcome["cursor"]
        while page := feed.outcomes(after=cursor, limit=3):
            polled, cursor = polled + page, page[-1]["cursor"]
            assert len(polled) <= len(everything)
        assert keys_of(polled) == everything[at:]


def test_a_cursor_from_the_trimmed_log_is_refused_only_if_rows_are_lost(features):
    feed, (behind, last) = features.bandits["feed"], features.expected["trimmed_cursors"]
    response = features.server.http.get(f"{feed.path}/outcomes", params={"after": behind})
    assert refusal(response)[:2] == (410, "cursor_expired")
    everything = keys_of(feed.outcomes())
    assert keys_of(feed.outcomes(after=behind, skip_gap=True)) == everything
    assert keys_of(feed.outcomes(after=last)) == everything


def test_a_follower_goes_on_in_an_old_archive(features):
    feed, archive = features.bandits["feed"], features.folder / "archive"
    assert feed.report(decision_id=features.expected["after_checkpoint"]["feed"], reward=1) == "accepted"
    everything = keys_of(feed.outcomes())

    def archived():
        files = sorted(archive.glob("date=*/[0-9]*.parquet"))
        return keys_of(row for file in files for row in pyarrow.parquet.ParquetFile(file).read().to_pylist())

    assert 0 < len(archived()) < len(everything)
    command = [sys.executable, "-m", "banditd", "export", "feed", "--url", features.server.url, "--out", archive]
    with subprocess.Popen([*command, "--follow", "--file-seconds", "0.2"], env=clean_environment(KEYS)) as follower:
        try:
            eventually(lambda: len(archived()) >= len(everything))
        finally:
            follower.terminate()
    assert archived() == everything
    assert not list(archive.glob("_gap*"))


@pytest.mark.parametrize("export", ["orders.jsonl", "orders.parquet"])
def test_an_old_export_is_weighed_by_its_metrics(features, export, tmp_path):
    path, url = features.folder / export, features.server.url
    purchases = [outcome["metrics"]["purchase"] for outcome in features.expected["outcomes"]["orders"]]
    mean = pytest.approx(sum(purchases) / len(purchases))
    evaluate = ["evaluate", path, "--policy", "arm:red", "--objective", "purchase=1", "--json"]
    assert json.loads(run("-m", "banditd", *evaluate, folder=tmp_path))["observed"]["value"] == mean

    bandit = Bandit(features.server).put(policy={"name": "linucb"}, objective={"purchase": 1})
    run("-m", "banditd", "import", bandit.name, path, "--url", url, folder=tmp_path)
    assert bandit.wait_for(learned=len(purchases))["mean_reward"] == mean

    # The bandit that made these rows knows them as its own.
    assert "learned 0 rows" in run("-m", "banditd", "import", "orders", path, "--url", url, folder=tmp_path)


def test_a_model_file_with_an_objective_fits_a_new_bandit(features):
    stored, expected = features.expected["stored"]["orders"]["view"], features.expected["orders_model"]
    fields = ("policy", "objective", "reward_range", "min_exploration")
    bandit = Bandit(features.server).put(**{field: stored[field] for field in fields})
    ok(features.server.http.put(f"{bandit.path}/model", content=(features.folder / "orders.model").read_bytes()))
    assert_predicts(previews(bandit, expected), expected)


def test_a_model_file_with_budgets_loads_in_process(features):
    bandit = banditd.Bandit.load(features.folder / "ads.model")
    assert bandit.decide(arms=["house", "total-full"], without=["house"]).arm == "total-full"


def test_a_file_saved_in_process_keeps_its_arms_scores_and_memory(features):
    bandit, saved = banditd.Bandit.load(features.folder / "in-process.model"), features.expected["in_process"]
    assert bandit.decide(saved["context"]).scores == nearly(saved["scores"])
    assert set(bandit.decide({"favourite": "blue"}).scores) == set(ARMS)
    bandit.retrain(objective={"purchase": 1})
    assert bandit.decide(saved["context"]).scores["red"] == pytest.approx(1, abs=0.2)


def test_the_old_program_makes_every_new_call(features, tmp_path):
    assert "Done." in run(RELEASE.folder / "program.py", "calls", features.server.url, folder=tmp_path)


@pytest.mark.parametrize("part", ["commands", "in-process"])
def test_the_old_program_runs_without_a_server(part, tmp_path):
    assert "Done." in run(RELEASE.folder / "program.py", part, folder=tmp_path)


def run_node(folder, program, *arguments):
    command = [require(program, "install Node 20 or later, with npm"), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=clean_environment(KEYS), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def typescript_project(tmp_path_factory):
    """A user's folder, where the old program has been compiled against today's packed client."""
    build, folder = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("project")
    install = ["install", "--no-audit", "--no-fund", "--prefer-offline"]
    built_before = shutil.ignore_patterns("node_modules", "dist", "*.tgz")
    shutil.copytree(TYPESCRIPT_CLIENT, build, ignore=built_before, dirs_exist_ok=True)
    run_node(build, "npm", *install)
    run_node(build, "npm", "pack")
    (folder / "package.json").write_text("{}")
    run_node(folder, "npm", *install, *build.glob("*.tgz"))
    shutil.copy(RELEASE.folder / "program.mts", folder)
    compiler = build / "node_modules/typescript/bin/tsc"
    run_node(folder, "node", compiler, "--strict", "--target", "ES2022", "--module", "NodeNext", "program.mts")
    return folder


def test_the_old_typescript_program_compiles_and_runs(features, typescript_project):
    assert "Done." in run_node(typescript_project, "node", "program.mjs", features.server.url)
