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
from banditd.offline.tables.batch import BATCH_ROWS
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
        ("[np.str_('sun'), np.str_('sea')]", ["sun", "sea"]),
        ("('sun', 'sea')", ["sun", "sea"]),
        ('{sun,"a, b"}', ["sun", "a, b"]),
        ("[New] Boots [2]", "[New] Boots [2]"),
    ],
)
def test_a_list_is_read_as_programs_write_it(read, cell, value):
    assert read(quoted([cell, "[]"])) == ([value, []], [])


def test_a_flag_splits_lists_in_every_format(read):
    cells = ["War|Sci, Fi", "War, Kids'", "Film Noir", "(none listed)", "[7, 8]", None]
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


def test_a_second_currency_late_in_a_log_is_noticed(tmp_path):
    (tmp_path / "log").write_text("id,x,reward\n" + "a,5 USD,$1\n" * BATCH_ROWS + "a,5 EUR,$2\n")
    contexts, notes = of_log(tmp_path / "log")
    assert contexts[0] == {"x": "5 USD"} and "one currency" in notes[-1]


def test_a_row_with_a_price_keeps_the_key_of_its_text(tmp_path):
    def keys(**flags):
        log = open_log(tmp_path / "log", Columns(arm="id", propensity="uniform", **flags))
        return [keys["key"] for keys, _ in keyed(log.rows(), (), log.prices_as_written())]

    (tmp_path / "log").write_text(plain(["5.00 USD", "", "6.50 USD"]))
    assert keys() == keys(categorical=["x"])
