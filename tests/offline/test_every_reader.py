"""A cell or a column's name means the same in a log, a catalogue, a table of events and a table to replay."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from banditd.offline.catalogue import base
from banditd.offline.catalogue.reader import read_catalogue
from banditd.offline.events.requests import Requests
from banditd.offline.events.table import EventTable, Flags
from banditd.offline.logs.columns import Columns
from banditd.offline.logs.import_keys import keyed
from banditd.offline.logs.reader import open_log
from banditd.offline.streams.table import TableStream
from banditd.offline.tables import delimited
from banditd.records.errors import Invalid
from banditd.records.limits import Limits


def of_log(path, **flags):
    log = open_log(path, Columns(arm="id", **flags))
    return [row.outcome.context for row in log.rows()], log.notes()


def of_catalogue(path, **flags):
    catalogue = read_catalogue(path, base.Flags(**flags), Limits())
    return [json.loads(item.encoded)["features"] for item in catalogue.items.values()], catalogue.source.notes()


def of_events(path, **flags):
    table = EventTable(path, Flags("unit", "id", context=["x"], **flags), Limits())
    groups = Requests("shop", table.read(lambda rows: None)).groups(1000)
    return [json.loads(event)["context"] for group in groups for event in group.to_pylist()], table.notes()


def of_replay(path, **flags):
    stream = TableStream(path, "id", shuffle=False, **flags)
    return stream.open(0).take(stream.length).contexts, stream.describe().splitlines()


@pytest.fixture(params=[of_log, of_catalogue, of_events, of_replay])
def read(request, tmp_path):
    """Gives the values of the feature x, and the warnings."""

    def values_in(content, **flags):
        path = tmp_path / "table"
        if isinstance(content, pa.Table):
            write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        features, notes = request.param(path, **flags)
        return [each.get("x") for each in features], [note for note in notes if note.startswith("Warning")]

    return values_in


def rows(cells):
    return [{"id": f"p{at}", "unit": f"u{at}", "x": cell, "reward": 1} for at, cell in enumerate(cells)]


def quoted(cells, delimiter=","):
    """As pandas and Excel write a table."""
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "unit", "x", "reward"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows(cells))
    return text.getvalue()


def plain(cells, delimiter="\t"):
    """As a product feed is written."""
    lines = [("id", "unit", "x", "reward"), *(row.values() for row in rows(cells))]
    return "".join(delimiter.join(map(str, line)) + "\n" for line in lines)


STRAY = ['"Never stop', "Oak", 'Screen 24"', "Blue"]


@pytest.mark.parametrize("cells", [STRAY, ['"Red Dawn" print', '"Imagine"'], ["Oak", '"Open'], ['24"', '{"a" b']])
def test_a_quote_in_a_feed_is_a_plain_character(read, cells):
    assert read(plain(cells))[0] == cells
    assert read(gzip.compress(("\ufeffOur feed\r\n" + plain(cells).replace("\n", "\r\n")).encode()))[0] == cells


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "cells",
    [STRAY, ["a\tb", '"Red Dawn" print'], ['<p class="a">Soft, warm, light, dry</p>\n<p>Red, blue, 1,000, 2</p>', "b"]],
)
def test_proper_quoting_gives_its_cells(read, delimiter, cells):
    assert read(quoted(cells, delimiter)) == (cells, [])


@pytest.mark.parametrize("cells", [["a\tb\n\t\t\tc"], ["a\tb\nc\td\te", 'A "b"']])
def test_a_quoted_cell_with_many_tabs_is_not_taken_for_a_feeds_rows(read, cells):
    assert read(quoted([*cells, "f"], "\t"))[0] == [*cells, "f"]


@pytest.mark.parametrize("delimiter", [",", ", ", ";"])
@pytest.mark.parametrize("cells", [STRAY, ['"Never stop', 'Screen 24"', "Blue"]])
def test_a_quote_that_swallows_rows_brings_a_warning(read, delimiter, cells):
    (warning,) = read(plain(cells, delimiter))[1]
    assert f"line 2: a quote in column 'x' closes only on line {len(cells)}" in warning


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["18.00 USD", "1,139.50 USD", ""], [18, 1139.5, None]),
        (["$5", "-$6.50", "$ 7"], [5, -6.5, 7]),
        (["12,50\N{NO-BREAK SPACE}€", "1.200,00 €"], [12.5, 1200]),
        (["CHF 5", "CHF 1'200.50"], [5, 1200.5]),
        (["64 GB", "128 GB"], ["64 GB", "128 GB"]),
        (["'4006381333931", "'0012345678905"], ["'4006381333931", "'0012345678905"]),
        (["'1024", "'77"], ["'1024", "'77"]),
        (["ABC 123", "ABC 124"], ["ABC 123", "ABC 124"]),
    ],
)
def test_only_prices_in_one_currency_become_numbers(read, cells, values):
    assert read(plain(cells)) == (values, [])


@pytest.mark.parametrize("cells", [["5 USD", "6 EUR"], ["$5", "€6"], ["5 USD", "6 USD", "Ask us"]])
def test_other_prices_stay_text_with_a_warning(read, cells):
    values, (warning,) = read(plain(cells))
    assert values == cells and "one currency in: 'x'" in warning
    assert read(plain(cells), categorical=["X"]) == (cells, [])


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('["sun", "sea"]', ["sun", "sea"]),
        ("['sun', \"kid's\"]", ["sun", "kid's"]),
        ("['sun' 'a b'\n 'sea']", ["sun", "a b", "sea"]),
        ("[0.5  1.  -2. ]", [0.5, 1, -2]),
        ("['nan', nan]", ["nan", None]),
        ("['sun', np.nan]", ["sun", None]),
        ("[np.str_('sun'), np.str_('sea')]", ["sun", "sea"]),
        ("('sun', 'sea')", ["sun", "sea"]),
        ('{sun,"a, b"}', ["sun", "a, b"]),
        ("[New] Boots [2]", "[New] Boots [2]"),
    ],
)
def test_a_list_is_read_as_programs_write_it(read, cell, value):
    assert read(quoted([cell, "[]"])) == ([value, []], [])


def test_a_flag_splits_lists_in_every_format(read):
    cells = ["War|Sci, Fi", "War|Kids'", "Film Noir", "(none listed)", "[7, 8]", None]
    lists = [["War", "Sci, Fi"], ["War", "Kids'"], ["Film Noir"], ["(none listed)"], ["7", "8"], None]
    for content in quoted(cells), "\n".join(map(json.dumps, rows(cells))), pa.Table.from_pylist(rows(cells)):
        assert read(content, lists=["X"]) == (lists, [])
    assert read(pa.Table.from_pylist(rows(lists))) == (lists, [])


@pytest.mark.parametrize("cells", [["War|Noir", "Noir"], ["war, noir", "noir, kids", "kids, war"]])
def test_lists_without_the_flag_bring_a_warning_that_names_it(read, cells):
    values, (warning,) = read(quoted(cells))
    assert values == cells and "--list 'x'" in warning


def test_titles_with_commas_are_not_taken_for_lists(read):
    assert not read(quoted(["Long Walk, The", "Last Train, The", "Boots | Acme", "Rain"]))[1]


def test_a_list_with_only_spaces_brings_a_warning(read):
    assert "spaces do not split" in read(quoted(["War Noir", "Noir"]), lists=["x"])[1][0]


def test_a_cell_that_is_split_at_commas_among_cells_with_bars_brings_a_warning(read):
    values, (warning,) = read(quoted(["Toys|Food, Drink", "Food, Drink"]), lists=["x"])
    assert values[1] == ["Food", "Drink"] and "end its cell with a bar in: 'x'" in warning
    assert read(quoted(["Toys|Tea", "Food, Drink|"]), lists=["x"]) == ([["Toys", "Tea"], ["Food, Drink"]], [])


def test_a_price_that_could_be_in_thousands_is_not_guessed(read):
    values, (warning,) = read(quoted(["1.299 €", "899 €"]))
    assert values == ["1.299 €", "899 €"] and "Pass --decimal for: 'x'" in warning
    assert read(quoted(["1.299 €", "899 €"]), decimal=",") == ([1299, 899], [])


def test_a_second_currency_in_a_later_batch_is_noticed(read, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 2)
    cells = ["5 USD", "6 USD", "7 EUR"]
    values, (warning,) = read(quoted(cells))
    assert values == cells and "one currency" in warning
    with pytest.raises(Invalid, match="in column 'x' is not a plain number"):
        read(quoted(cells), numeric=["x"])


@pytest.mark.parametrize("reader", [of_catalogue, of_events, of_replay])
@pytest.mark.parametrize("letter", "tf")
def test_a_column_of_one_letter_stays_text(tmp_path, reader, letter):
    (tmp_path / "table").write_text(quoted([letter, letter]))
    assert [each["x"] for each in reader(tmp_path / "table")[0]] == [letter, letter]


def test_a_quoted_cell_may_span_lines_among_a_spreadsheets_empty_columns(read):
    text = 'id\tunit\treward\tx\t\t\t\np0\tu0\t1\t"Warm\nsoft"\t\t\t\np1\tu1\t1\tDry\t\t\t\n'
    assert read(text)[0] == ["Warm\nsoft", "Dry"]


@pytest.mark.parametrize("row", ['"p0"\t"u0"\t"TV 40" wide"\t1', 'p0\tu0\t"TV 40\\" wide"\t1'])
def test_a_tsv_with_flawed_quoting_is_not_taken_for_a_feed(read, row):
    with pytest.raises(Invalid, match="line 2: cannot split this row"):
        read(f"id\tunit\tx\treward\n{row}\n")


@pytest.mark.parametrize(
    ("pattern", "kept"), [("_*", ["Vendor", "visits"]), ("V*", ["_rev", "visits"]), ("VEN*", ["_rev", "visits"])]
)
def test_a_pattern_takes_another_case_only_if_no_name_has_its_own(tmp_path, pattern, kept):
    lines = '{"id": "a", "visits": 2}\n{"id": "b", "_rev": 1, "Vendor": "Acme"}'
    for text in lines, "id,_rev,Vendor,visits\na,,,2\nb,1,Acme,\n":
        (tmp_path / "arms").write_text(text)
        features, _ = of_catalogue(tmp_path / "arms", ignore=[pattern])
        assert sorted(name for each in features for name in each or ()) == kept


@pytest.mark.parametrize(
    ("text", "problem"),
    [("id,colour,price\na,red,1\na,,2\n", "has the same id"), ('{"id": "a"}\n{"_id": "5f3c"}', "line 2: no 'id'")],
)
def test_a_catalogue_does_not_guess_which_arm_a_row_is(tmp_path, text, problem):
    (tmp_path / "arms").write_text(text)
    with pytest.raises(Invalid, match=problem):
        of_catalogue(tmp_path / "arms")


@pytest.mark.parametrize("reward", [0, 1])
def test_a_logs_last_arm_may_be_named_total(tmp_path, reward):
    (tmp_path / "log").write_text(f"arm,reward\nShell,1\nEsso,1\nTotal,{reward}\n")
    assert [row.outcome.arm for row in open_log(tmp_path / "log").rows()] == ["Shell", "Esso", "Total"]


@pytest.mark.parametrize("offer", ["{a|b}", "{a b}", "{a,b}", "['a' 'b']", "(a, b)"])
def test_a_logs_offer_takes_any_brackets_and_separator(tmp_path, offer):
    (tmp_path / "log").write_text(f'arm,reward,offer\na,1,"{offer}"\n')
    (row,) = open_log(tmp_path / "log", Columns(arms="offer")).rows()
    assert row.outcome.arms == ["a", "b"]


@pytest.mark.parametrize("lists", [[], ["x"]])
@pytest.mark.parametrize(
    ("cells", "key"),
    [
        (["['a' 'b']", "['c']"], "a4f51fb8d3d79b8b9a1e39b80f006e0f"),
        (["('a', 'b')", "x"], "1d3d6e2e698310fbd370d1a5bd369a2d"),
        (["[1 2]", "[3]"], "3eceab5bf357148998adf22713707378"),
        (["['a', nan]", ""], "34bfd0637e14ef913573f11eda1bbc3f"),
        (['{a,"b c"}', "{a,b}"], "087c34109ad5498fb167ded8a60a2bad"),
        (["[np.str_('a')]", "NA"], "b97b115e01246f654a8cead3cf6d2a51"),
        (["{'k': nan}", "{'k': 1}"], "a056189df7dddab5121d414a5f81b932"),
        (["5.00 USD", "-", "6.50 USD"], "ef8b1a8ff9c7a579b6860615fa0e382f"),
        (["a|b", "c"], "65b0cb9d39e2dce8ac59031eff1d4a0b"),
    ],
)
def test_a_row_keeps_the_import_key_that_servers_hold(tmp_path, cells, key, lists):
    assert last_key(tmp_path, cells, lists=lists) == key


def test_a_lone_t_in_a_log_is_true_and_keeps_its_key(tmp_path):
    assert last_key(tmp_path, ["t", "t"]) == "00e5948ba17d14c3e4cadc19a3964e5f"
    assert of_log(tmp_path / "log")[0][0]["x"] == "true"


def last_key(folder, cells, **flags):
    (folder / "log").write_text(quoted(cells))
    log = open_log(folder / "log", Columns(arm="id", propensity="uniform", **flags))
    return [keys["key"] for keys, _ in keyed(log.rows(), (), log.contexts_in_keys())][-1]
