"""From a shop's table to the events that are sent."""

import json
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from banditd.offline.events.requests import Requests
from banditd.offline.events.table import EventTable, Flags
from banditd.offline.tables.batch import BATCH_ROWS
from banditd.records.errors import Invalid
from banditd.records.limits import Limits


@pytest.fixture
def read(tmp_path):
    """Gives the events of a text, or of Parquet columns, and leaves its `notes` and `groups` on itself."""

    def events_of(content, **flags):
        path = tmp_path / "orders"
        path.write_text(content, "utf-8") if isinstance(content, str) else write_table(pa.table(content), path)
        table = EventTable(path, Flags("unit", "arm", **flags), Limits())
        requests = Requests("shop", table.read(lambda rows: None))
        events_of.notes = "\n".join([*table.notes(), *requests.notes()])
        events_of.groups = [list(map(json.loads, group.to_pylist())) for group in requests.groups(1000)]
        return [event for group in events_of.groups for event in group]

    return events_of


def fields(events, *names):
    return [tuple(event[name] for name in names) if names[1:] else event[names[0]] for event in events]


def timed(*times):
    return "unit;arm;at\n" + "".join(f"u{row};a;{time}\n" for row, time in enumerate(times))


def test_ids_stay_text_and_rows_without_one_are_counted(read):
    events = read('Unit,ARM\n007,1.0\n,2\nNA,2\n0,2\n7.0,01\n8,\n"a ""b""\\",é\n', guests=["0"])
    assert fields(events, "unit", "arm", "reward") == [("007", "1", 1), ("7", "01", 1), ('a "b"\\', "é", 1)]
    assert "guests' orders, which are skipped: 3." in read.notes and "no arm, which are skipped: 1." in read.notes


def test_doubtful_units_are_pointed_out(read):
    read("unit;arm\n0;a\n0;b\n10,421;a\n")
    assert "'0' has the most rows" in read.notes and "'10,421' are taken as written" in read.notes
    read("unit;arm\n0;a\n0;b\n10421;a\n10421;b\n")
    assert "most rows" not in read.notes and "as written" not in read.notes


def test_parquet_and_json_lines_give_the_same_events(read):
    expected = read("unit,arm,at\n12345678901,5,2026-01-31\n", time="at")
    columns = {"unit": [12345678901.0, None, float("nan")], "arm": pa.array(["5"] * 3).dictionary_encode()}
    for at in (date(2026, 1, 31), datetime(2026, 1, 31), datetime(2026, 1, 31, tzinfo=UTC), 1769817600, 1769817600.5):
        assert read(columns | {"at": [at] * 3}, time="at") == expected
    assert read('{"unit": 12345678901, "arm": 5, "at": 1769817600000}\n{"arm": 5}\n', time="at") == expected


@pytest.mark.parametrize(
    "written",
    [
        "2026-01-31 14:05",
        "2026-01-31T14:05:00.123456789Z",
        "2026-01-31 15:05:00+01",
        "2026-01-31 09:05:00 -0500",
        "2026-01-31 14:05:00.000 UTC",
        "2026/1/31 14:05",
        "31/01/2026 14:05",
        "1/31/26 2:05 PM",
        "31.01.2026, 14:05:00",
        "31-Jan-26 14:05",
        "January 31, 2026 at 2:05\N{NARROW NO-BREAK SPACE}pm",
        "Sat, 31 Jan 2026 14:05:00 GMT",
        "20260131140500",
        "1769868300",
        "1769868300.0",
        "1769868300123",
        "1769868300123456789",
    ],
)
def test_times_in_their_usual_forms(read, written):
    assert fields(read(timed(written, "", written), time="at"), "time") == ["2026-01-31T14:05:00Z"] * 3


@pytest.mark.slow
def test_a_late_date_or_a_flag_settles_the_order_of_day_and_month(read):
    assert read(timed(*["01/02/2026"] * BATCH_ROWS, "01/13/2026"), time="at")[0]["time"] == "2026-01-02T00:00:00Z"
    assert read(timed("01/02/2026"), time="at", date_order="dmy")[0]["time"] == "2026-02-01T00:00:00Z"


def test_a_zone_moves_only_times_that_lack_one_and_changes_no_id(read):
    table = timed("2026-01-31 12:00", "2026-07-31 12:00", "2026-07-31T12:00:00Z")
    events = read(table, time="at", zone=ZoneInfo("Europe/Paris"))
    assert [time[11:13] for time in fields(events, "time")] == ["11", "10", "12"]
    assert fields(events, "event_id") == fields(read(table, time="at"), "event_id") and "read as UTC" in read.notes


def test_ratings_answers_and_contexts(read):
    table = "unit;arm;stars;land;member;age\nu;a;3,5;NA;TRUE;31\nu;b;3;;false;\nu;c;;FR;;2\n"
    flags = {"context": ["Land", "member", "age"], "categorical": ["land"], "blank_reward": 0}
    assert fields(read(table, reward="stars", above=3, **flags), "reward", "context") == [
        (1, {"Land": "NA", "member": True, "age": 31}),
        (0, {"member": False}),
        (0, {"Land": "FR", "age": 2}),
    ]
    assert fields(read("unit,arm,reward\nu,a,yes\nu,b,False\nu,c,-2\n"), "reward") == [1, 0, -2]
    assert fields(read({"unit": [1, 1], "arm": [1, 2], "reward": [True, False]}), "reward") == [1, 0]


@pytest.mark.parametrize("time", ["at", None])
def test_a_longer_export_in_another_order_repeats_the_ids(read, time):
    old = ["u,a,2026-01-02,0", "v,a,2026-01-02,1", "u,b,2026-01-01,1", "u,b,2026-01-01,1"]
    new = ["u,a,2026-01-02,1", "u,b,2026-01-01,1", "w,a,2026-01-03,1"]
    first, second = (
        set(fields(read("\n".join(["unit,arm,at,reward", *rows]), time=time), "unit", "arm", "reward", "event_id"))
        for rows in (old, [*new, *reversed(old)])
    )
    assert (len(first), len({(unit, arm, key) for unit, arm, _, key in second})) == (4, 7) and first < second


def test_units_stay_whole_and_in_order_and_a_long_one_keeps_its_latest(read):
    units = ["long" if row % 2 else f"u{row % 14}" for row in range(6200)]
    events = read({"unit": units, "arm": ["a"] * 6200, "at": range(1_700_006_200, 1_700_000_000, -1)}, time="at")
    times = [event["time"] for event in events if event["unit"] == "long"]
    assert len(times) == 3000 and times == sorted(times) and times[-1] == "2023-11-14T23:56:39Z"
    assert [len(set(fields(group, "unit"))) for group in read.groups] == [1, 1, 2, 2, 2]
    assert "leaves out 100" in read.notes and "'long' has the most rows" in read.notes


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (timed("01/02/2026"), {"time": "at"}, "line 2: .* Pass --dates"),
        (timed("13/02/2026", "02/13/2026"), {"time": "at"}, "line 3: .* day first"),
        (timed("2026-01-31", "2026-02-30"), {"time": "at"}, "line 3: .* is not a time"),
        (timed("2026-01-31 25:00"), {"time": "at"}, "line 2: .* is not a time"),
        (timed("46053"), {"time": "at"}, "line 2: .* is not a time"),
        (timed("2026-01-31 14:05 EST"), {"time": "at"}, "unknown zone"),
        (timed("2999-01-31"), {"time": "at"}, "in the future"),
        (timed("1900-01-01"), {"time": "at"}, "before 1970"),
        (timed(""), {"time": "at"}, "'at' is empty"),
        (timed(""), {"time": "when"}, "no column 'when'"),
        (timed(""), {"context": ["unit"]}, "Two flags name"),
        (timed(""), {"above": 3}, "Name it with --reward"),
        ("customer,arm\nu,a\n", {}, "no column 'unit'.* --unit"),
        ("unit,product\nu,a\n", {}, "no column 'arm'.* --arm"),
        ("unit,arm\n,a\n", {}, "No row"),
        ("unit,arm\n,a\nu,4.00638E+12\n", {}, "line 3: .* rounded"),
        ({"unit": [2.0**60], "arm": [1]}, {}, "row 1: .* last digits"),
        (f"unit,arm\n{'u' * 257},a\n", {}, "max_id_length"),
        ("unit,arm,reward\n,a,\nu,a,1\nu,a,\n", {}, "line 4: .* --blank-reward"),
        ("unit,arm,reward\nu,a,1\nu,a,lots\n", {}, "line 3: 'lots'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_named(read, content, flags, message):
    with pytest.raises(Invalid, match=message):
        read(content, **flags)
