"""`banditd report`, and the constant propensities that a randomised trial needs."""

import csv
import gzip
import io
import json
import os
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from urllib.parse import parse_qsl, urlsplit

import pytest

from banditd.cli.report import parse_since
from banditd.offline.logs.columns import Columns
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.writer import write_log
from banditd.records.errors import BanditdError, Invalid
from support.calls import ARMS
from support.canned_server import canned_server
from support.logs import colours, command, evaluated

HILLSTROM = Path(os.environ.get("BANDITD_DATASETS", "")).expanduser() / "hillstrom.csv.gz"


def arm(name, value=0.5):
    interval = {"value": value, "low": value - 0.1, "high": value + 0.1}
    return {"arm": name, "shown": 100, "mean": value, "if_always_shown": interval}


def answer(arms, **fields):
    empty = {name: [] for name in ("metrics", "groups", "segments", "importance", "features")}
    unknown = dict.fromkeys(("since", "segments_since", "best_arm"))
    counts = {"outcomes": 100 * len(arms), "arm_count": len(arms)}
    return {"metric": "objective", "arms": arms, "example_context": {}, **empty, **unknown, **counts, **fields}


def printed(report, *flags, asked=None):
    def reply(path, *_):
        if asked is not None:
            asked.append(urlsplit(path))
        return 200, json.dumps(report).encode()

    with canned_server(reply) as url:
        return command("report", "home", "--url", url, *flags).stdout


def table(folder, text):
    (folder / "log.csv").write_text(text)
    return folder / "log.csv"


def test_the_question_reaches_the_server_and_json_is_its_answer():
    report, asked = answer([arm("a")], since="2027-01-01T00:00:00Z"), []
    flags = ("--by", "a&b", "--metric", "revenue", "--arm-id", "é #1", "--since", "2027-01-01T02:00+02:00")
    assert json.loads(printed(report, "--json", *flags, asked=asked)) == report
    assert asked[0].path == "/bandits/home/report"
    assert dict(parse_qsl(asked[0].query)) == {
        "by": "a&b",
        "metric": "revenue",
        "arm": "é #1",
        "since": "2027-01-01T00:00:00+00:00",
        "limit": "10000",
    }


def test_the_table_says_who_won_for_whom_or_that_it_cannot_tell():
    arms = [arm("a", 0.2), arm("b", 0.6)]
    segments = [
        {"segment": name, "outcomes": 100, "best_arm": best, "arms": arms}
        for name, best in (("phone", "b"), ("tablet", None))
    ]
    text = printed(answer(arms, segments=segments), "--by", "device")
    assert "Overall: the data cannot tell yet" in text
    assert "Where device is phone (100 outcomes): b wins." in text
    assert "Where device is tablet (100 outcomes): the data cannot tell yet" in text
    assert "No outcomes yet" in printed(answer([]))


@pytest.mark.slow
def test_a_missing_winner_points_to_the_goal_that_finds_one():
    arms, advice = [arm("a", 0.2), arm("b", 0.6)], '{"goal": "decide"}'
    segment = {"segment": "phone", "outcomes": 100, "best_arm": None, "arms": arms}
    assert printed(answer(arms, segments=[segment, segment])).count(advice) == 1
    assert advice in printed(answer(arms))
    assert advice not in printed(answer(arms, best_arm="b"))
    assert advice not in printed(answer(arms[:1]))
    assert advice not in printed(answer([each | {"if_always_shown": None} for each in arms]))
    for best in "b", None:
        groups = [{"arms": ["a", "b"], "outcomes": 200, "best_arm": best}]
        groups.append({"arms": ["c"], "outcomes": 100, "best_arm": None})
        assert (advice in printed(answer([*arms, arm("c")], groups=groups))) == (best is None)


def test_a_teams_key_is_not_told_to_be_the_servers():
    refusal = b'{"error": {"code": "forbidden", "message": "The key ads may not use home."}}'
    with canned_server(lambda *_: (403, refusal)) as url, pytest.raises(BanditdError, match="a key that may make"):
        command("report", "home", "--url", url)


def test_arms_that_never_met_are_not_ranked_together():
    groups = [
        {"arms": ["a", "b"], "outcomes": 200, "best_arm": "b"},
        {"arms": ["c", "d"], "outcomes": 200, "best_arm": None},
    ]
    report = answer([arm(name) for name in "abcd"], groups=groups)
    text = printed(report)
    assert "Group 1, 200 outcomes: b wins." in text and "Overall" not in text
    rows = csv.DictReader(io.StringIO(printed(report, "--format", "csv")))
    assert [(row["name"], row["arm"]) for row in rows if row["best"] == "1"] == [("group 1", "b")]


def test_text_stays_text_in_a_spreadsheet():
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", " =1"]
    segments = [{"segment": "=2", "outcomes": 1, "best_arm": None, "arms": [arm('a,"b";=1')]}]
    report = answer([arm(name, -2) for name in names], segments=segments, importance=[{"feature": "@f", "value": 1}])
    *arms, segment, feature = csv.DictReader(io.StringIO(printed(report, "--format", "csv")))
    assert [row["arm"] for row in arms] == [f"'{name}" for name in names]
    assert float(arms[0]["mean"]) == -2
    assert (segment["name"], segment["arm"], feature["name"]) == ("'=2", 'a,"b";=1', "'@f")


def test_ids_print_safely_and_whole():
    odd, long = "\x1b[2J\u202e\n[red]:smile:", "x" * 90
    names = [odd, "新着🎉", f"{long}1", f"{long}2"]
    text = printed(answer(list(map(arm, names)), best_arm=odd, importance=[{"feature": odd, "value": 2.56e-18}]))
    assert r"\x1b[2J\u202e\n[red]:smile: wins" in text
    assert not {"\x1b", "\u202e"} & set(text) and "e-18" not in text
    assert all(name in text for name in names[1:])


@pytest.mark.parametrize(
    ("text", "seconds"), [("7d", 1e6 - 604_800), ("1.5h", 1e6 - 5400), ("1970-01-02", 86_400), ("9999w", 0)]
)
def test_since_is_an_age_or_a_time(text, seconds):
    assert parse_since(text, now=1e6) == 1000 * seconds


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ((), "add its server's --url"),
        (("--since", "yesterday"), "an age such as"),
        (("--json", "--format", "csv"), "either --json or"),
        (("--url", "http://127.0.0.1:1", "--arm", "sale"), "use --arm-id"),
    ],
)
def test_slips_are_explained(flags, advice):
    with pytest.raises(Invalid, match=advice):
        command("report", "home", *flags)


def test_a_refusal_is_passed_on():
    refusal = b'{"error": {"code": "unknown_bandit", "message": "There is no bandit home."}}'
    with canned_server(lambda *_: (404, refusal)) as url, pytest.raises(BanditdError, match="no bandit home"):
        command("report", "home", "--url", url)


@pytest.mark.slow
def test_a_file_tells_which_arm_wins_for_whom(tmp_path):
    write_log(tmp_path / "log.jsonl", colours(3000))
    text = command("report", tmp_path / "log.jsonl", "--by", "favourite").stdout
    assert "Overall: the data cannot tell yet" in text
    for colour in ARMS:
        assert f"{colour} wins" in next(line for line in text.splitlines() if f"favourite is {colour}" in line)


def test_a_file_without_propensities_has_means_and_says_what_to_add(tmp_path):
    path = table(tmp_path, "arm,reward\n" + "a,1\nb,0\n" * 50)
    result = command("report", path)
    assert "without propensities" in result.stdout and "`uniform`" in result.stderr
    with pytest.raises(Invalid, match="`uniform`"):
        evaluated(path, "uniform")
    assert evaluated(path, "arm:a", flags=["--propensity", "uniform"])[0]["ips"]["value"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("flag", "column", "expected"),
    [
        ("0.25", "other", [0.25, 0.25]),
        ("0.25", "propensity", [0.25, 0.25]),
        ("uniform", "other", [1 / 2, 1 / 3]),
        ("uniform", "Uniform", [0.1, 0.2]),
        ("0.25", "0.25", [0.1, 0.2]),
    ],
)
def test_a_propensity_may_be_a_constant_unless_a_column_has_that_name(tmp_path, flag, column, expected):
    path = table(tmp_path, f"arm,reward,offer,{column}\na,1,a|b,0.1\nb,0,a|b|c,0.2\n")
    outcomes = [row.outcome for row in open_log(path, Columns(propensity=flag, arms="offer")).rows()]
    assert [each.propensity for each in outcomes] == expected
    assert bool(outcomes[0].context) == (column == "other")


@pytest.mark.parametrize("flag", ["0", "-0.5", "50", "nan", "unifrom"])
def test_a_constant_that_is_no_chance_is_refused(tmp_path, flag):
    with pytest.raises(Invalid, match=r"above 0 and at most 1|also takes a constant"):
        open_log(table(tmp_path, "arm,reward\na,1\n"), Columns(propensity=flag))


@pytest.mark.slow
@pytest.mark.skipif(not HILLSTROM.is_file(), reason="hillstrom.csv.gz is not in BANDITD_DATASETS")
def test_on_a_randomised_trial_the_report_agrees_with_the_plain_means():
    visits = defaultdict(list)
    with gzip.open(HILLSTROM, "rt") as lines:
        for row in csv.DictReader(lines):
            for channel in (None, row["channel"]):
                visits[channel, row["segment"]].append(int(row["visit"]))
    flags = ("--arm", "segment", "--reward", "visit", "--propensity", "uniform", "--ignore", "conversion,spend")
    report = json.loads(command("report", HILLSTROM, *flags, "--by", "channel", "--json").stdout)

    parts = {None: report["arms"]} | {segment["segment"]: segment["arms"] for segment in report["segments"]}
    found = {(channel, each["arm"]): each for channel, arms in parts.items() for each in arms}
    assert found.keys() == visits.keys()
    for key, each in found.items():
        plain, estimate = fmean(visits[key]), each["if_always_shown"]
        assert (each["shown"], each["mean"]) == (len(visits[key]), pytest.approx(plain))
        assert estimate["value"] == pytest.approx(plain, abs=0.005)
        assert estimate["low"] < plain < estimate["high"]
    assert report["best_arm"] == "Mens E-Mail"


def test_a_files_returning_users_are_counted_once_or_warned_of(tmp_path):
    """Two of six users convert in each arm, but one of A's comes back fifteen times."""
    users = [("A0", 1)] * 15 + [("A1", 1), ("B0", 1), ("B1", 1)] + [("B2", 0)] * 15
    users += [(name, 0) for name in ("A2", "A3", "A4", "A5", "B3", "B4", "B5")]
    (log := tmp_path / "test.csv").write_text("User_ID,arm,reward\n" + "".join(f"{u},{u[0]},{r}\n" for u, r in users))
    unwarned = command("report", log, "--propensity", "uniform", "--unit", "user_id")
    assert "cannot tell yet" in unwarned.stdout and "Warning" not in unwarned.stderr
    assert "values of 'User_ID' repeat" in command("report", log, "--propensity", "uniform").stderr


@pytest.mark.parametrize(("flags", "verdict"), [((), "a wins"), (("--good", "down"), "b wins")])
def test_a_files_reward_may_be_a_harm(tmp_path, flags, verdict):
    (log := tmp_path / "test.csv").write_text("arm,reward\n" + "a,1\na,0\nb,0\nb,0\n" * 100)
    assert verdict in command("report", log, "--propensity", "uniform", *flags).stdout


UNEVEN = "arm,reward\n" + "kept,1\n" * 27 + "kept,0\n" * 243 + "fresh,1\n" * 24 + "fresh,0\n" * 6


@pytest.mark.parametrize("flag", ["uniform", "0.5", "kept=0.5,fresh=0.5"])
def test_a_split_that_is_not_as_stated_brings_a_warning(tmp_path, flag):
    result = command("report", table(tmp_path, UNEVEN), "--propensity", flag)
    assert "Warning: the split in 'arm' is not" in result.stderr and "'kept=0.9,fresh=0.1'" in result.stderr
    assert "PATCH" not in result.stdout


@pytest.mark.parametrize("flag", ["kept=0.9,fresh=0.1", "fresh=10%, kept=90%"])
def test_a_flag_states_an_uneven_split(tmp_path, flag):
    result = command("report", table(tmp_path, UNEVEN), "--propensity", flag)
    assert "fresh wins" in result.stdout and "Warning" not in result.stderr
    rows = open_log(tmp_path / "log.csv", Columns(propensity=flag)).rows()
    assert {row.outcome.arm: row.outcome.propensity for row in rows} == {"kept": 0.9, "fresh": 0.1}


@pytest.mark.parametrize(
    ("flag", "message"), [("kept=0.9,fresh=0.3", "add up"), ("kept=0.9,new=0.1", "no share to 'fresh'")]
)
def test_a_split_must_be_whole(tmp_path, flag, message):
    with pytest.raises(Invalid, match=message):
        command("report", table(tmp_path, UNEVEN), "--propensity", flag)


def test_chance_or_a_busy_user_makes_no_uneven_split(tmp_path):
    users = [f"a{at},a,0\n" for at in range(58)] + [f"b{at},b,0\n" for at in range(42)] + ["a0,a,0\n"] * 200
    path = table(tmp_path, "user,arm,reward\n" + "".join(users))
    assert "Warning" not in command("report", path, "--propensity", "uniform", "--unit", "user").stderr


@pytest.mark.parametrize(
    ("name", "times", "flags"),
    [
        ("Day", ["2025-06-01", "2025-06-11"], ()),
        ("created_at", ["1748736000", "1749600000"], ()),
        ("seen", ["01/06/2025", "11/06/2025"], ("--time", "SEEN", "--dates", "dmy")),
        ("seen", ["2025-06-10 01:00", "2025-06-10 03:00"], ("--time", "seen", "--timezone", "Europe/Paris")),
    ],
)
def test_since_goes_by_a_tables_times(tmp_path, name, times, flags):
    path = table(tmp_path, f"arm,{name},reward\na,{times[0]},0\na,{times[1]},1\nb,{times[1]},0\n")
    report = json.loads(command("report", path, "--since", "2025-06-10", "--json", *flags).stdout)
    assert {each["arm"]: (each["shown"], each["mean"]) for each in report["arms"]} == {"a": (1, 1), "b": (1, 0)}


@pytest.mark.parametrize("names", ["seen,size", "date,time"])
def test_since_asks_for_the_column_of_times(tmp_path, names):
    with pytest.raises(Invalid, match="with --time"):
        command("report", table(tmp_path, f"arm,reward,{names}\na,1,2025-06-01,9\n"), "--since", "7d")


def test_by_matches_a_name_in_any_case(tmp_path):
    path = table(tmp_path, "arm,App Name,reward\na,web,1\nb,web,0\na,ios,0\nb,ios,1\n")
    report = json.loads(command("report", path, "--by", "app_name", "--json").stdout)
    assert {each["segment"]: each["outcomes"] for each in report["segments"]} == {"web": 2, "ios": 2}
