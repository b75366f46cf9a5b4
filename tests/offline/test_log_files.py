import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vowpalwabbit

from banditd.offline.logs.columns import Columns
from banditd.offline.logs.import_keys import keyed
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.survey import survey
from banditd.offline.logs.writer import write_log
from banditd.offline.tables.batch import BATCH_ROWS
from banditd.records.errors import Invalid, NewerFormat
from banditd.records.logged import LoggedArm
from support.calls import ARMS
from support.logs import colours, outcome

AWKWARD = [
    outcome(
        id="a/1",
        time=datetime(2025, 1, 2, 3, 4, 5, 678000, UTC),
        context={
            "tags": ["a", "_b"],
            "_multi": 1,
            "gone": None,
            "text": 'é"}\\\u2028',
            "deep": {"v": [1, None, {"x": True}]},
        },
        arms=[7, "8", LoggedArm("new", {"price": 9.5, "_tag": "x"})],
        arm=7,
        propensity=0.25,
        probabilities=[0.25, 0.05, 0.7],
        reward=-3.5,
        model_version=12,
        source="baseline",
        baseline=7,
        rollout=0.0,
        forced=False,
        repeat=True,
    ),
    outcome(id="a/1", context=[1, 2.5], arms=["8", LoggedArm("new", [0.5])], arm="new", propensity=0.9, slot=1),
    outcome(context={"FromUrl": [{"a": 1}]}, propensity=0.1),
    outcome(context={}, propensity=0.5, reward=0.0, rollout=0.5, forced=True, repeat=False),
]
ACTIONS = [
    {"_tag": name, "i": {"constant": 1, "id": name}, "j": [{"hot": name == "tea"}, {"size": 2}]}
    for name in ("tea", "juice", "water")
]
PERSONALIZER = {
    "_label_cost": -0.5,
    "_label_probability": 0.05,
    "_label_Action": 3,
    "_labelIndex": 2,
    "Timestamp": "2021-02-04T16:31:29.2460000Z",
    "Version": "1",
    "EventId": "e1",
    "a": [3, 1, 2],
    "c": {"FromUrl": [{"user": {"age": 31}}, {"user": {"city": "Lyon"}, "_note": "x"}], "_multi": ACTIONS},
    "p": [0.1, 0.7, 0.2],
    "pdrop": 0.5,
    "_original_label_cost": -0.5,
}
OWN = {"format": 1, "arms": ["a", "b"], "arm": "a", "reward": 1, "propensity": 0.5}
TABLE = "price,city,arm,reward,propensity\n1234.5,Zürich,b,1,0.25\n,Lyon,a,0,0.75\n"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def log_of(tmp_path):
    def opened(text, **columns):
        (tmp_path / "log").write_text(text, newline="")
        return open_log(tmp_path / "log", Columns(**columns))

    return opened


def read(log):
    survey(log)
    return [row.outcome for row in log.rows()]


@pytest.mark.parametrize("zipped", ["", ".gz"])
@pytest.mark.parametrize(("suffix", "start"), [("jsonl", b'{"format"'), ("parquet", b"PAR1"), ("dsjson", b'{"_label')])
def test_every_format_keeps_every_field(tmp_path, suffix, start, zipped):
    path, outcomes = tmp_path / f"log.{suffix}{zipped}", [*AWKWARD, outcome()]
    write_log(path, outcomes)
    assert (gzip.decompress if zipped else bytes)(path.read_bytes()).startswith(start)
    assert read(open_log(path.rename(tmp_path / "renamed"))) == outcomes


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def broken():
        yield from colours(5000)
        raise Invalid("broken")

    path = tmp_path / "log.parquet"
    path.write_text("old")
    with pytest.raises(Invalid, match="broken"):
        write_log(path, broken())
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "dsjson"])
def test_a_newer_format_is_refused_by_name(tmp_path, suffix):
    write_log(tmp_path / f"log.{suffix}", [outcome(format=2)])
    with pytest.raises(NewerFormat, match=f"log.{suffix} has format 2"):
        read(open_log(tmp_path / f"log.{suffix}"))


def test_a_newer_format_with_other_fields_is_refused_by_name(tmp_path, log_of):
    with pytest.raises(NewerFormat, match="format 3"):
        read(log_of('{"format": 3, "choice": 1}'))
    pq.write_table(pa.table({"choice": [1]}, metadata={"banditd.format": "3"}), tmp_path / "new")
    with pytest.raises(NewerFormat, match="format 3"):
        open_log(tmp_path / "new")


def test_vowpal_wabbit_learns_from_our_dsjson(tmp_path):
    path, scores = tmp_path / "log.dsjson", tmp_path / "predictions"
    outcomes = AWKWARD + colours(600)
    write_log(path, outcomes)
    flags = "--cb_explore_adf --dsjson --strict_parse --quiet --cb_type mtr -q ::"
    workspace = vowpalwabbit.Workspace(arg_list=[*flags.split(), "-d", str(path), "-p", str(scores)])
    workspace.finish()
    favoured = [ARMS[int(line.split(":")[0])] for line in scores.read_text().split()]
    assert len(favoured) == len(outcomes)
    assert favoured[-100:] == [each.context["favourite"] for each in outcomes[-100:]]


def test_a_line_of_personalizer(log_of):
    others = [[{"PartitionId": "0"}], {"RewardValue": 1, "EventId": "late"}, PERSONALIZER | {"_skipLearn": True}]
    log = log_of(lines(*others, PERSONALIZER))
    ((line, logged, stands_for),) = log.rows()
    assert (line, stands_for) == (4, 2)
    assert logged == outcome(
        id="e1",
        time=datetime(2021, 2, 4, 16, 31, 29, 246000, UTC),
        context={"user": {"age": 31, "city": "Lyon"}},
        arms=[LoggedArm(name, {"hot": name == "tea", "size": 2}) for name in ("tea", "juice", "water")],
        arm="water",
        propensity=0.1,
        probabilities=[0.7, 0.2, 0.1],
        reward=0.5,
    )
    assert log.notes() == [
        "Lines left out because they have no _label_cost: 2.",
        "Lines left out because of _skipLearn: 1.",
    ]


def test_slots_of_dsjson_offer_what_is_left_and_actions_may_lack_ids(log_of):
    slots = [{"_label_cost": 0, "_a": [2, 0, 1], "_p": [0.8, 0.1, 0.1]}, {"_label_cost": -1, "_a": 0, "_p": 0.5}]
    features = {"_multi": [{}, {}, {}, {}], "_slots": [{"_inc": [0, 1, 2]}, {"_id": "side"}]}
    first, second = read(log_of(lines({"EventId": "e", "c": features, "_outcomes": slots})))
    assert first == outcome(id="e", arms=[1, 2, 3], arm=3, propensity=0.8, probabilities=[0.1, 0.1, 0.8], reward=0)
    assert second == outcome(id="e", arms=[1, 2, 4], arm=1, propensity=0.5, slot=1)


def test_repeated_names_words_and_slots_of_dsjson_are_all_features(log_of):
    shared = {"FromUrl": [{"tag": "a"}, {"tag": "b"}], "_text": "x y", "_slots": [{"_id": "top", "size": 2}]}
    (logged,) = read(log_of(lines(PERSONALIZER | {"c": shared | {"_multi": ACTIONS}})))
    assert logged.context == {"tag": ["a", "b"], "text": ["x", "y"], "slots": {"top": {"size": 2}}}


FAULTS = {
    "cut short": (lines(OWN) + "\n" + lines(OWN)[:30], "line 3: not one whole JSON object"),
    "no reward": (lines(OWN, OWN | {"reward": None}), r"line 2: .*\$.reward"),
    "unoffered arm": (lines(OWN, OWN | {"arm": "c"}), "line 2: the arm 'c' is not among"),
    "arm twice": (lines(OWN | {"arms": ["a", "a"]}), "line 1: Arm 'a' is offered twice"),
    "propensity of 0": (lines(OWN, OWN | {"propensity": 0}), "line 2: the propensity is 0"),
    "too few probabilities": (lines(OWN | {"probabilities": [1]}), "line 1: there are 2 arms but 1"),
    "a comment": ("# exported\n" + lines(OWN), "line 1: not one whole JSON object"),
    "one JSON list": (json.dumps([OWN], indent=1), "one JSON list"),
    "empty": ("", "no rows"),
    "action from 0": (lines(PERSONALIZER | {"a": [3, 0, 1]}), "line 1: .*counts from 1"),
    "label not first": (lines(PERSONALIZER | {"a": [1, 2, 3]}), "line 1: its label is for action 3"),
    "short p": (lines(PERSONALIZER | {"p": [1]}), "line 1: it ranks 3 actions but has 1"),
    "all dropped": (lines(PERSONALIZER | {"pdrop": 1}), "line 1: .*pdrop"),
    "all skipped": (lines(PERSONALIZER | {"_skipLearn": True}), "no outcomes.*_skipLearn"),
    "apprentice": (lines(*[PERSONALIZER, PERSONALIZER | {"_label_cost": 0}] * 2), "line 2: .*line 4.*apprentice"),
    "percent": (TABLE.replace("0.75", "75%"), "line 3: '75%' in column 'propensity'.*Correct the cell"),
    "per hundred": (TABLE.replace("0.75", "75"), "line 3: the propensity is 75"),
    "no reward in a table": (TABLE.replace("a,0,", "a,,"), "line 3: '' in column 'reward' means a missing reward"),
    "no arm": (TABLE.replace(",a,", ",NA,"), "line 3: 'NA' in column 'arm'"),
    "arms in two cases": (TABLE.replace(",a,", ",B,"), "line 3: 'B' .* differs only in case"),
    "a word in a later batch": (
        TABLE + "1,Rome,a,0,0.5\n" * BATCH_ROWS + "two,Rome,a,0,0.5\n",
        f"line {BATCH_ROWS + 4}: 'two'",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_row_is_reported_by_line_and_cause(log_of, name):
    text, message = FAULTS[name]
    with pytest.raises(Invalid, match=message):
        read(log_of(text))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffExported today\r\n\r\n" + TABLE.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        TABLE.replace("arm,reward,propensity", "Arm,Reward,PROPENSITY").replace(",1,", ",TRUE,").replace(",0,", ",no,"),
    ],
)
def test_a_table_offers_the_arms_that_it_shows(log_of, text):
    assert read(log_of(text)) == [
        outcome(context={"price": 1234.5, "city": "Zürich"}, arms=["a", "b"], arm="b", propensity=0.25),
        outcome(context={"city": "Lyon"}, arms=["a", "b"], arm="a", propensity=0.75, reward=0),
    ]


@pytest.mark.parametrize("offered", ["1|2", '"[1, 2]"', "\"['1', '2']\"", "1 2", '"1, 2"'])
def test_flags_name_a_tables_columns(log_of, offered):
    text = f"item,click,place,shown,zip,user_a,user_b,when\n1.0,0,1,{offered},01,x,y,z\n2,1,3,{offered},02,x,y,z\n"
    log = log_of(
        text, arm="item", reward="click", position="place", arms="shown", ignore=["user_*,When"], categorical=["zip"]
    )
    assert read(log) == [
        outcome(context={"zip": "01"}, arms=["1", "2"], arm="1", reward=0),
        outcome(context={"zip": "02"}, arms=["1", "2"], arm="2", slot=2),
    ]


def test_arms_may_be_listed_once_or_in_a_parquet_column(log_of, tmp_path):
    assert read(log_of(TABLE, arms="a, b,c"))[0].arms == ["a", "b", "c"]
    pq.write_table(pa.table({"arm": [2], "reward": [True], "on": [[1, 2]], "at": [0]}), tmp_path / "table")
    assert read(open_log(tmp_path / "table", Columns(arms="on", position="at"))) == [outcome(arms=["1", "2"], arm="2")]


@pytest.mark.slow
def test_a_column_keeps_its_kind_from_batch_to_batch(log_of):
    text = "code;late;price;arm;reward\n" + "x;;0,5;a;0\n" * BATCH_ROWS + "12;3;1.234;a;0\n"
    assert read(log_of(text))[-1].context == {"code": "12", "late": 3, "price": 1234}


def test_keys_tell_equal_rows_apart_and_outlast_a_files_growth(log_of):
    def keys(text):
        return [keys["key"] for keys, _ in keyed(log_of(text).rows())]

    twins = "arm,reward\na,1\na,1\n"
    short, grown = keys(twins), keys(twins + "b,0\n")
    assert grown[:2] == short and len(set(grown)) == 3
    first, second = OWN | {"id": "x" * 256}, OWN | {"id": "x" * 256, "slot": 1}
    assert keys(lines(first, second)) == keys(lines(second, first))[::-1]
    assert len(set(keys(lines(first, second)))) == 2
