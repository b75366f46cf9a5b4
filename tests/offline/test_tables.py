import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.offline.streams.table import TableStream
from banditd.offline.tables.batch import BATCH_ROWS
from banditd.offline.tables.reader import read_batches
from banditd.records.errors import Invalid

CLEAN = "price,city,plan\n1234.5,Zürich,gold\n,Lyon,free\n-2,,gold\n"
CONTEXTS = [{"price": 1234.5, "city": "Zürich"}, {"price": None, "city": "Lyon"}, {"price": -2, "city": None}]
PLANS = ["gold", "free", "gold"]


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


PARQUET = parquet(pa.Table.from_pylist(CONTEXTS).append_column("Plan", [PLANS]))
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "spaces and quotes": CLEAN.replace("Lyon", '"Lyon"').replace(",", ", "),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "marks for missing": CLEAN.replace(",Lyon", "?,Lyon").replace(",,", ",NA,"),
    "titles": "Plan,,\nSales; by city, 2024\n\n" + CLEAN,
    "label in capitals": CLEAN.replace("plan", "PLAN"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    "repeated header": CLEAN.replace("-2", "price,city,plan\n-2"),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
}
FAULTS = {
    "stray word": (CLEAN.replace("-2", "two"), r"line 4: 'two' in column 'price'.*--categorical 'price'"),
    "per cent": ("a,plan\n5%,x\n6%,y\n", "line 2: '5%'"),
    "mixed marks": ("a;plan\n1.5;x\n2.5;y\n3,5;x\n", "line 4: '3,5'"),
    "ambiguous point": ("a;plan\n7;x\n1.234;y\n", r"line 3: '1\.234'.*--decimal"),
    "ambiguous comma": ('a,plan\n"1,234",x\n7,y\n', "line 2: '1,234'.*--decimal"),
    "overflow": (CLEAN.replace("-2", "1e999"), "line 4: '1e999'"),
    "short row": ('Title\n\na,b,plan\n1,"two\nlines",x\n\n2,y\n', "line 7: '2,y' .* 3 cells .* line 3"),
    "long row": (CLEAN + "1,5,Nice,gold\n", "line 5: '1,5,Nice,gold'"),
    "open quote": (CLEAN.replace("Lyon", '"Lyon'), "line 3: cannot split"),
    "missing label": (CLEAN.replace("free", "?"), r"line 3: '\?' in column 'plan'"),
    "label's case": (CLEAN.replace("free", "Gold"), "line 3: 'Gold'.*'gold'"),
    "one class": (CLEAN.replace("free", "gold"), "'plan' has 1"),
    "no such label": (CLEAN.replace("plan", "tier"), "no column 'plan'.*'price', 'city', 'tier'"),
    "same name twice": (CLEAN.replace("city", "price"), "two columns are named 'price'"),
    "unnamed column": (CLEAN.replace("city", ""), "line 2: 'Zürich' is in column 2"),
    "label alone": ("plan\na\nb\n", "no column but 'plan'"),
    "header alone": ("a,plan\n", "no rows"),
    "empty": ("", "no rows"),
    "Latin-1": (CLEAN.encode("latin-1"), "UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "cut parquet": (PARQUET[:-9], "cut short"),
    "list as label": (parquet(pa.table({"a": [1, 2], "plan": [["x"], ["y"]]})), "column 'plan' holds list"),
    "infinity": (parquet(pa.table({"a": [1, np.inf], "plan": ["x", "y"]})), "row 2: inf"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def played(path, **options):
    stream = TableStream(path, "plan", shuffle=False, **options)
    rounds = stream.open(0).take(stream.length)
    return rounds.contexts, [stream.arms[arm] for arm in rounds.rewards.argmax(1)]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_rounds(saved, form):
    assert played(saved(FORMS[form])) == (CONTEXTS, PLANS)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(saved, fault):
    content, message = FAULTS[fault]
    with pytest.raises(Invalid, match=message):
        played(saved(content))


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("a;plan\n1.234;x\n2;y\n", {"decimal": "."}, [1.234, 2]),
        ("a;plan\n1.234;x\n2;y\n", {"decimal": ","}, [1234, 2]),
        ("a;b;plan\n1.234;0,5;x\n2;1;y\n", {}, [1234, 2]),
        ("a;plan\n0,234;x\n2;y\n", {}, [0.234, 2]),
        ("a,plan\n1.234,x\n2,y\n", {}, [1.234, 2]),
        ("a,plan\n+1e3,x\n.5,y\n-,x\n", {}, [1000, 0.5, None]),
        ("a,plan\n02,x\n5more,y\n", {"categorical": ["A"]}, ["02", "5more"]),
        ("a,plan\nTRUE,x\ntrue,y\nNone,x\n", {}, ["true", "true", "None"]),
        (parquet(pa.table({"a": [1.234, np.nan], "plan": [1, 2]})), {"decimal": ","}, [1.234, None]),
        (parquet(pa.table({"a": pa.array(["1", "2"]).dictionary_encode(), "plan": [1, 2]})), {}, ["1", "2"]),
    ],
    ids=range(10),
)
def test_values_are_read_as_meant(saved, content, options, values):
    contexts, _ = played(saved(content), **options)
    assert [context["a"] for context in contexts] == values


def test_a_whole_number_is_one_class_however_it_is_written(saved):
    assert played(saved("a,plan\n1,1\n2,1.0\n3,2.0\n"))[1] == ["1", "1", "2"]


def test_lines_and_types_hold_across_batches(saved):
    path = saved("a,plan\n" + "1,x\n\n" * BATCH_ROWS + "oops,y\n")
    first, second = read_batches(path, "plan")
    line = 2 * BATCH_ROWS + 2
    assert (len(first.cells), second.location(0)) == (BATCH_ROWS, f"{path}, line {line}")
    with pytest.raises(Invalid, match=f"line {line}: 'oops'"):
        played(path)


def test_the_command_learns_a_table(saved):
    sizes = np.random.default_rng(0).uniform(0, 100, 1500)
    path = saved("size;plan\n" + "".join(f"{size:.2f};{size > 50}\n".replace(".", ",") for size in sizes))
    result = CliRunner().invoke(app, ["replay", str(path), "--label", "Plan", "--policy", "linucb", "--json"])
    assert json.loads(result.stdout)["final_reward"] > 0.9
    assert "Numbers: 'size'" in result.stderr


def test_the_command_explains_a_missing_label_or_file(saved, tmp_path):
    for arguments, message in [
        ([str(saved(CLEAN))], "--label COLUMN"),
        ([str(tmp_path / "gone.csv"), "--label", "plan"], "No such file"),
        (["covertype-sample", "--no-shuffle"], "for a file"),
    ]:
        with pytest.raises(Invalid, match=message):
            CliRunner().invoke(app, ["replay", *arguments], catch_exceptions=False)
