import json
import random

import pytest

from banditd.features.flatten import flatten
from banditd.offline.logs.order import in_fair_order
from banditd.offline.logs.reader import open_log
from banditd.offline.logs.sortedness import Sortedness
from banditd.offline.logs.survey import survey
from banditd.offline.logs.writer import write_log
from support.logs import colours, command, evaluated, outcome

SORTS = {"arm": lambda row: row.arm, "reward": lambda row: row.reward, "'age'": lambda row: row.context["age"]}
ROWS = [
    outcome(context={"age": age}, arms=["a", "b"], arm=arm, propensity=0.5, reward=float(visit < clicks))
    for age in range(20, 40)
    for arm, clicks in (("a", 2), ("b", 8))
    for visit in range(20)
]
random.Random(0).shuffle(ROWS)


@pytest.mark.slow
def test_a_sorted_log_gives_the_results_of_a_shuffled_one(tmp_path):
    def results(rows):
        write_log(path := tmp_path / "log.jsonl", rows)
        return evaluated(path, "uniform", "arm:b"), json.loads(command("report", path, "--json", "--by", "age").stdout)

    (uniform, fixed), _ = shuffled = results(ROWS)
    assert [uniform["dr"]["value"], fixed["dr"]["value"]] == pytest.approx([0.25, 0.4], abs=0.02)
    assert uniform["verdict"] != "worse than the log" and fixed["verdict"] == "better than the log"
    for key in SORTS.values():
        assert results(sorted(ROWS, key=key)) == shuffled


def ordered(path, rows):
    write_log(path, rows)
    with in_fair_order(log := open_log(path), survey(log)) as fair:
        return [row.outcome for row in fair.rows()]


def test_rows_with_times_are_put_in_their_order(tmp_path):
    assert ordered(tmp_path / "log.jsonl", sorted(colours(200), key=SORTS["reward"])) == colours(200)


def test_the_slots_of_a_slate_come_together_even_if_its_id_is_used_again(tmp_path):
    rows = [outcome(id=str(at % 50), slot=slot, context={"at": at}) for slot in (0, 1) for at in range(100)]
    pages = [row.context["at"] for row in ordered(tmp_path / "log.jsonl", rows)]
    assert pages[::2] == pages[1::2] != sorted(pages[::2]) == list(range(100))


@pytest.mark.parametrize("column", [*SORTS, None])
def test_the_column_that_a_log_is_sorted_by_is_found(column):
    sortedness = Sortedness()
    for row in sorted(ROWS, key=SORTS[column]) if column else ROWS:
        sortedness.add(row, flatten(row.context))
    assert sortedness.sorted_by() == column
