"""Logs as other programs write them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from banditd.offline.logs.columns import Columns
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.survey import survey
from banditd.offline.logs.writer import write_log
from banditd.offline.tables.batch import BATCH_ROWS
from banditd.records.errors import Invalid
from banditd.records.logged import LoggedArm
from support.logs import colours, command, evaluated, outcome


@pytest.fixture
def read(tmp_path):
    def outcomes(*lines, **flags):
        (tmp_path / "log").write_text("".join(f"{each if type(each) is str else json.dumps(each)}\n" for each in lines))
        log = open_log(tmp_path / "log", Columns(**flags))
        survey(log)
        outcomes.notes = " ".join(log.notes())
        return [row.outcome for row in log.rows()]

    return outcomes


def table(name, cells):
    return [f"{name}\tarm\treward", *(f"{cell}\tred\t1" for cell in cells)]


@pytest.mark.parametrize(
    ("cells", "flags", "values"),
    [
        (["75001", "01210"], {}, ["75001", "01210"]),
        (["75001", "01210"], {"numeric": ["x"]}, [75001, 1210]),
        (["08", "0", "0.5"], {}, [8, 0, 0.5]),
        (["NA", "EU", "", "\\N"], {"categorical": ["x"]}, ["NA", "EU", None, None]),
        (["NA", "EU"], {}, [None, "EU"]),
        (["t", "f", "\\N"], {}, ["true", "false", None]),
        (["t", "f", "m"], {}, ["t", "f", "m"]),
        (['{"k": 1}', "{'k': True}", "[new]"], {}, [{"k": 1}, {"k": True}, "[new]"]),
        (['["p", "q"]', "['p']", "{p,q}", "{1,2}"], {}, [["p", "q"], ["p"], ["p", "q"], [1, 2]]),
        (['["p"]'], {"categorical": ["x"]}, ['["p"]']),
    ],
)
def test_a_cell_is_what_a_request_would_send(read, cells, flags, values):
    assert [each.context.get("x") for each in read(*table("x", cells), **flags)] == values


@pytest.mark.parametrize("cells", [["NA", "EU"], ["08", "11"], ['{"cut": ', "{}"]])
def test_a_doubtful_cell_brings_a_warning(read, cells):
    read(*table("x", cells))
    assert "Warning" in read.notes


def test_a_leading_zero_late_in_the_file_makes_the_whole_column_codes(read):
    assert read(*table("x", ["75001"] * BATCH_ROWS + ["01210"]))[0].context == {"x": "75001"}


def test_a_column_named_context_holds_the_context(read, tmp_path):
    assert read(*table("Context", ['{"plan": "pro"}']))[0].context == {"plan": "pro"}
    columns = {"context": [{"plan": "pro", "age": None}], "tags": [["p"]], "arm": ["red"], "reward": [1]}
    pq.write_table(pa.table(columns), tmp_path / "table")
    assert next(open_log(tmp_path / "table").rows()).outcome.context == {"plan": "pro", "tags": ["p"]}


@pytest.mark.parametrize(
    ("typed", "flags", "arms"),
    [
        (["5.00", "7.50"], {}, ["5.00", "7.50"]),
        (["1.0", "1.5"], {}, ["1.0", "1.5"]),
        (["True", "False"], {}, ["True", "False"]),
        (["1.0", "2.0"], {}, ["1", "2"]),
        (["TRUE", "True"], {}, ["true", "true"]),
        (["5", "7.5"], {"arms": "5.00,7.50"}, ["5.00", "7.50"]),
        (["NA", "EU"], {"categorical": ["arm"]}, ["NA", "EU"]),
    ],
)
def test_arms_keep_their_names(read, typed, flags, arms):
    assert [each.arm for each in read("arm;reward", *(f"{arm};1" for arm in typed), **flags)] == arms


def test_a_policy_may_spell_its_arm_as_a_number(read, tmp_path):
    read("arm,reward", "5.00,1", "7.50,0")
    for result in evaluated(tmp_path / "log", "arm:5", "arm:5.00", flags=["--propensity", "uniform"]):
        assert result["ips"]["value"] == 1


def test_rewards_may_be_the_booleans_of_postgres(read):
    assert [each.reward for each in read("arm,reward", "red,f", "red,t")] == [0, 1]


OWN = {"format": 1, "arms": ["red", "blue"], "arm": "red"}
TWO = {"_multi": [{"size": 1}, {"size": 2}]}
SIZED = [LoggedArm(1, {"size": 1}), LoggedArm(2, {"size": 2})]


@pytest.mark.parametrize(
    "lines",
    [
        ["arm,reward", "red,", "red,1"],
        [{"arm": "red"}, {"arm": "red", "reward": 1}],
        [OWN | {"reward": None}, OWN | {"reward": 1}],
        [OWN, OWN | {"reward": 1}],
    ],
)
def test_a_flag_says_what_a_blank_reward_is(read, lines):
    with pytest.raises(Invalid, match="--blank-reward 0"):
        read(*lines)
    assert [each.reward for each in read(*lines, blank_reward=0.0)] == [0, 1]


def test_a_decision_of_dsjson_may_lack_its_cost(read):
    lines = {"a": [1], "c": TWO}, {"_label_cost": -1, "a": [1], "c": TWO}
    assert len(read(*lines)) == 1 and "--blank-reward" in read.notes
    assert [each.reward for each in read(*lines, blank_reward=0.0)] == [0, 1]


@pytest.mark.parametrize("line", [OWN | {"reward": 1}, {"_label_cost": 0, "a": [1], "c": TWO}, "1:0:0.1 2 | x"])
def test_any_log_takes_a_stated_propensity(read, line):
    assert [read(line, propensity=flag)[0].propensity for flag in ("0.25", "uniform")] == [0.25, 0.5]


def test_a_field_that_is_not_read_is_named(read):
    read(OWN | {"reward": 1, "visitor": {"plan": "pro"}})
    assert "not read: 'visitor'" in read.notes and "no context" in read.notes
    read(OWN | {"reward": 1, "visitor": 1, "context": {"plan": "pro"}})
    assert "not read: 'visitor'" in read.notes and "no context" not in read.notes


def test_flat_json_lines_are_a_table_with_types_of_its_own(read):
    first = {"shown": 7, "won": True, "chance": 0.25, "zip": "75001", "c": "NA", "format": "wide", "at": 1}
    second = {"shown": "new", "won": 0, "chance": 0.75, "user": {"tags": ["p"]}}
    arms = ["7", "new"]
    assert read(first, second, arm="shown", reward="won", propensity="chance", ignore=["at"]) == [
        outcome(context={"zip": "75001", "c": "NA", "format": "wide"}, arms=arms, arm="7", propensity=0.25),
        outcome(context={"user": {"tags": ["p"]}}, arms=arms, arm="new", propensity=0.75, reward=0),
    ]


def test_an_action_listed_twice_is_one_arm(read):
    actions = [{"_tag": name} for name in ("red", "blue", "red")]
    assert read({"_label_cost": -1, "a": [3, 2, 1], "p": [0.25, 0.625, 0.125], "c": {"_multi": actions}}) == [
        outcome(arms=["red", "blue"], propensity=0.375, probabilities=[0.375, 0.625])
    ]


@pytest.mark.parametrize(
    "line",
    [
        {"_label_cost": -2, "_labelIndex": 1, "_label_probability": 0.25, "a": [0, 1], "p": [0.75, 0.25], "c": TWO},
        {"_label_cost": -2, "_labelIndex": 1, "_label_probability": 0.25, "a": [1, 2], "p": [0.75, 0.25], "c": TWO},
        {"_label_cost": -2, "a": [1, 0], "p": [0.25, 0.75], "c": TWO},
        {"_label_Cost": -2, "_labelIndex": 1, "_label_Probability": 0.25} | TWO,
        {"_label": {"Action": 2, "Cost": -2, "Probability": 0.25}} | TWO,
    ],
)
def test_a_label_is_read_as_vowpal_wabbit_reads_it(read, line):
    (logged,) = read(line)
    assert (logged.arms, logged.arm, logged.reward, logged.propensity, logged.context) == (SIZED, 2, 2, 0.25, None)


def test_a_slots_features_are_named_as_in_a_call(read):
    slots = {"_slots": [{"_id": "hero", "sj": [{"width": 3}]}]}
    (logged,) = read({"c": TWO | slots, "_outcomes": [{"_label_cost": 0, "_a": 0, "_p": 0.5}]})
    assert logged.context == {"slots": {"hero": {"width": 3}}}


def test_vowpal_wabbits_text(read):
    assert read("2:-1:0.25 'tag| os=ios visits:3 |page sale", "| os=web", "1:0.5:0.75 | new old") == [
        outcome(context={"os": "ios", "visits": 3, "page": {"text": "sale"}}, arms=[1, 2], arm=2, propensity=0.25),
        outcome(context={"text": ["new", "old"]}, arms=[1, 2], arm=1, propensity=0.75, reward=-0.5),
    ]
    example = "shared | os=ios", "| size:1", "0:-1:0.25 | size:2", ""
    assert read(*example * 2) == [outcome(context={"os": "ios"}, arms=SIZED, arm=2, propensity=0.25)] * 2
    assert read(*example[1:] * 2) == [outcome(arms=SIZED, arm=2, propensity=0.25)] * 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([{"_label_cost": -1, "c": TWO, "_outcomes": [{"_a": 0, "_p": 1}]}], "one cost covers the whole slate"),
        (["3 1 0.5", "4 0 0.5"], "no header.*Add a first line"),
        (["red,1,0.5"], "no header.*Add a first line"),
        (["arm,reward", "red,1", "blue,1", "Total,2"], "line 4: 'Total' .* row of totals"),
        (["item,click", "red,1"], "no column 'arm'"),
        (["1:0:0.5 | x", "2:zero:0.5 | x"], "line 2: .*action:cost:probability"),
        (["1:0:0.5 | os:ios"], "line 1: .*a number must follow"),
    ],
)
def test_a_refusal_names_its_cause(read, lines, message):
    with pytest.raises(Invalid, match=message):
        read(*lines)


def test_a_folder_of_exports_is_one_log(tmp_path):
    write_log(tmp_path / "1.parquet", colours(30)[:10])
    write_log(tmp_path / "2.parquet", colours(30)[10:])
    assert evaluated(tmp_path, "uniform")[0]["rows"] == 30
    assert json.loads(command("report", tmp_path, "--json").stdout)["outcomes"] == 30
