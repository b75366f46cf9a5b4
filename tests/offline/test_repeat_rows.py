"""An export's `rollout`, `forced` and `repeat`, in the tools that read it."""

import json

import pyarrow.parquet as pq
import pytest

from banditd.offline.logs.reader import open_log
from banditd.offline.logs.writer import write_log
from support.logs import colours, command, evaluated, outcome

DRAWN = colours(300, rollout=1.0, forced=False, repeat=False)
REPEATS = [outcome(id=f"again-{at}", arm="blue", propensity=0.2, repeat=True) for at in range(100)]


@pytest.fixture
def logs(tmp_path):
    write_log(tmp_path / "drawn.jsonl", DRAWN)
    write_log(tmp_path / "all.jsonl", DRAWN + REPEATS)
    return tmp_path / "drawn.jsonl", tmp_path / "all.jsonl"


def blue_in(report):
    return next(arm for arm in report["arms"] if arm["arm"] == "blue")


def test_a_report_counts_a_repeat_as_shown_and_does_not_weight_it(logs):
    without, among = (blue_in(json.loads(command("report", path, "--json").stdout)) for path in logs)
    assert among["shown"] == without["shown"] + 100 and among["mean"] > without["mean"]
    assert among["if_always_shown"] == pytest.approx(without["if_always_shown"])


def test_an_imported_repeat_is_learned_and_not_weighted(service, bandit, logs):
    def blue_after(path):
        rows = [{"key": row["id"], "outcome": row} for row in map(json.loads, path.read_text().splitlines())]
        service.http.post(f"{bandit.path}/history", json={"rows": rows}).raise_for_status()
        bandit.wait_for(learned=len(rows))
        return blue_in(bandit.learned())

    without, among = map(blue_after, logs)
    assert among["shown"] == without["shown"] + 100
    assert among["if_always_shown"] == pytest.approx(without["if_always_shown"])


@pytest.mark.slow
def test_an_evaluation_leaves_repeats_out_and_says_so(logs):
    assert evaluated(logs[0], "arm:blue") == evaluated(logs[1], "arm:blue")
    assert "no new draw: 100." in " ".join(command("evaluate", logs[1], "--policy", "uniform").stderr.split())


def test_a_folder_may_mix_files_with_and_without_the_fields(tmp_path):
    for name in "1.parquet", "2.parquet":
        write_log(tmp_path / name, [outcome(rollout=0.5, forced=True, repeat=False)])
    older = pq.read_table(tmp_path / "1.parquet").drop_columns(["rollout", "forced", "repeat"])
    pq.write_table(older, tmp_path / "1.parquet")
    read = [row.outcome for row in open_log(tmp_path).rows()]
    assert read == [outcome(), outcome(rollout=0.5, forced=True, repeat=False)]
