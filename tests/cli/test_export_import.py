import hashlib
import json

import msgspec
import pytest

from banditd.offline.logs import upload as warm_start
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.writer import write_log
from banditd.records.errors import BanditdError, Invalid, NotFound
from support.calls import ARMS, Bandit
from support.canned_server import canned_server
from support.logs import colours, command, evaluated, outcome
from support.service import ListeningService


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


def export(bandit, path, *flags):
    command("export", bandit.name, "--url", bandit.server.url, "--out", path, *flags)
    return [row.outcome for row in open_log(path).rows()]


def imported(bandit, path, *flags):
    with bandit.server.learning():
        return command("import", bandit.name, path, "--url", bandit.server.url, *flags).stdout


def test_an_export_holds_what_was_served_in_every_format(bandit, tmp_path):
    context, arms = {"note": "a\u2028b", "tags": ["x"]}, [7, {"id": "new", "features": {"price": 9.5}}, "old"]
    decision = bandit.decide(context, arms=arms, slots=2)
    for slot in 1, 0:
        bandit.reward(decision, 3 * slot, slot=slot)
    second, first = outcomes = export(bandit, tmp_path / "log.jsonl")
    assert [{"arm": each.arm, "propensity": each.propensity} for each in (first, second)] == decision["slate"]
    assert (first.id, first.context, len(first.arms)) == (decision["decision_id"], context, 3)
    assert (second.slot, second.reward, len(second.arms)) == (1, 3, 2)
    assert export(bandit, tmp_path / "log.parquet") == outcomes
    for each in outcomes:
        each.cursor = None
    assert export(bandit, tmp_path / "log.gz", "--format", "dsjson") == outcomes
    assert evaluated(tmp_path / "log.gz", "uniform")[0]["decisions"] == 1


def test_a_log_with_none_of_the_bandits_metrics_says_what_to_change(bandit, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"format": 1, "arms": ["a", "b"], "arm": "a", "reward": 1, "metrics": {"click": 1}}\n')
    with pytest.raises(Invalid, match=r"'click'\. Give the bandit an `objective`"):
        imported(bandit, path)


@pytest.mark.slow
def test_a_warm_started_bandit_is_right_from_its_first_request(bandit, tmp_path):
    path = tmp_path / "log.parquet"
    write_log(path, colours(1200))
    assert "learned 1,200 rows" in imported(bandit, path)
    assert bandit.stats()["imported"] == 1200
    bandit.wait_until_served()
    for colour in ARMS:
        assert bandit.decide({"favourite": colour}, explain=True)["probabilities"][colour] > 0.9
    write_log(tmp_path / "more.dsjson", [*colours(1200), outcome(id="new"), outcome(id="newer")])
    assert "learned 2 rows" in imported(bandit, tmp_path / "more.dsjson")


@pytest.mark.slow
def test_equal_rows_all_count_but_a_file_counts_once(bandit, tmp_path):
    path = tmp_path / "history.csv"
    path.write_text("shown,click\n" + "red,1\n" * 5)
    flags = "--arm", "shown", "--reward", "click"
    assert "learned 5 rows" in imported(bandit, path, *flags)
    assert "learned 0 rows" in imported(bandit, path, *flags)
    path.write_text(path.read_text() + "red,1\nblue,0\n")
    assert "already had the other 5" in imported(bandit, path, *flags)
    assert bandit.stats()["learned"] == 7


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (outcome(arm="pink"), "line 601: the arm 'pink'"),
        (outcome(context=list(range(5000))), "line 601: .*max_features"),
        (outcome(slot=40), "line 601: it is in place 41"),
        (outcome(reward=9.0), r"from 0 to 9.*--clip.*\[0.0, 9.0\]"),
    ],
)
def test_nothing_is_sent_from_a_file_with_a_fault(bandit, tmp_path, last, message):
    write_log(tmp_path / "log.jsonl", [*colours(600), last])
    with pytest.raises(Invalid, match=message):
        imported(bandit, tmp_path / "log.jsonl")
    write_log(tmp_path / "log.jsonl", [*colours(600)[:2], outcome(reward=9.0)])
    assert "learned 3 rows" in imported(bandit, tmp_path / "log.jsonl", "--clip")


def test_a_missing_bandit_is_named_and_no_file_is_made(service, tmp_path):
    with pytest.raises(NotFound, match=r"curl -X PUT http.*/bandits/absent"):
        imported(Bandit(service, "absent"), tmp_path / "log.jsonl")
    with pytest.raises(BanditdError, match="404 unknown_bandit"):
        export(Bandit(service, "absent"), tmp_path / "log.jsonl")
    assert not list(tmp_path.iterdir())


def test_a_stream_that_is_cut_short_replaces_nothing(tmp_path):
    path, line = tmp_path / "log.jsonl", b'{"format": 1, "arms": ["a"], "arm": "a", "reward": 1}\n'
    path.write_text("old")
    with canned_server(lambda *_: (200, line + line[:20])) as url, pytest.raises(BanditdError, match="unexpected"):
        command("export", "home", "--url", url, "--out", path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_an_import_waits_for_the_learner_and_gives_up_on_a_stalled_one(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_start, "_STALLED_SECONDS", 0.2)
    write_log(tmp_path / "log.jsonl", colours(6000))
    sent = []

    def never_learning(path, headers, body):
        if not body:
            return 200, b'{"reward_range": [0, 1], "model_version": 0, "stats": {"imported": 0}}'
        sent.append(len(json.loads(body)["rows"]))
        return 200, b'{"accepted": %d, "duplicate": 0}' % sent[-1]

    with canned_server(never_learning) as url, pytest.raises(BanditdError, match="Is a learner running"):
        command("import", "home", tmp_path / "log.jsonl", "--url", url)
    assert 0 < sum(sent) <= 4000


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "dsjson"])
def test_reused_ids_are_different_rows_and_a_bandit_knows_its_own_export(service, tmp_path, suffix):
    source, other = (Bandit(service).put(feedback={"on_silence": 0, "window_seconds": 60}) for _ in range(2))
    for visit in (0, 1):
        for user in map(str, range(10)):
            decision = source.decide(decision_id=user)
            if visit:
                source.reward(decision, 1, bandit=source.name)
        service.pass_time(120)
    service.learn()
    export(source, path := tmp_path / f"log.{suffix}")
    assert "learned 20 rows" in imported(other, path)
    assert other.stats()["mean_reward"] == 0.5
    for bandit in (other, source):
        assert "learned 0 rows" in imported(bandit, path)
    assert service.http.patch(f"{source.path}?reset=true", json={}).is_success
    assert "learned 20 rows" in imported(source, path)


def test_a_row_that_the_first_release_imported_is_not_learned_again(bandit, tmp_path):
    rows = [outcome(id="user", reward=0.0), outcome(id="user", reward=1.0)]
    former_key = hashlib.blake2b(b'["user",0]', digest_size=16).hexdigest()
    body = msgspec.json.encode({"rows": [{"key": former_key, "outcome": rows[0]}]})
    assert bandit.server.http.post(f"{bandit.path}/history", content=body).json()["accepted"] == 1
    bandit.server.learn()
    write_log(path := tmp_path / "log.jsonl", rows)
    assert "learned 1 rows" in imported(bandit, path)
    assert bandit.stats()["mean_reward"] == 0.5
