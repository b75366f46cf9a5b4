"""The ledger's periods, and its bounds."""

from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.report.groups import totals_by
from banditd.engine.report.ledger import Ledger
from banditd.records.state import pack, unpack

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def midnight(day, zone):
    return 1000 * int(datetime(2027, 3, day, tzinfo=ZoneInfo(zone)).timestamp())


def showings(ledger, since=None, until=None, group="arm"):
    report = totals_by(group, since, until, ledger, Catalogue(), lambda time: time)
    return report["since"], report["until"], {each["group"]: each["showings"] for each in report["groups"]}


def fill(ledger, times, zone, arms="ab"):
    for time in times:
        ledger.add_unrewarded([(time, arm, "all") for arm in arms], time, zone)
    return ledger


@pytest.mark.parametrize(("zone", "hours"), [("America/New_York", 23), ("Asia/Kathmandu", 24)])
def test_old_periods_are_the_zones_days_and_adjoining_spans_count_each_showing_once(zone, hours):
    times = range(midnight(12, zone), end := midnight(20, zone), 10 * MINUTE)
    ledger = fill(Ledger(), times, zone)
    day = midnight(14, zone), midnight(15, zone)
    assert showings(ledger, day[0] + HOUR, day[1] + HOUR) == (*day, {"a": 6 * hours, "b": 6 * hours})
    assert showings(ledger, end - DAY + MINUTE, end - DAY + HOUR)[::2] == (end - DAY, {"a": 6, "b": 6})
    assert showings(ledger, end - 10 * MINUTE, end - 9 * MINUTE)[2] == {"a": 1, "b": 1}
    cuts = [None, *sorted(np.random.default_rng(0).integers(times[0], end, 50).tolist()), None]
    spans = [showings(ledger, *span) for span in pairwise(cuts)]
    assert all(sums.get("a", 0) == sum(since <= time < until for time in times) for since, until, sums in spans)
    assert sum(sums.get("a", 0) for *_, sums in spans) == len(times)


def test_a_showing_that_settles_days_later_counts_on_the_day_of_its_decision():
    ledger = fill(Ledger(), range(midnight(10, "UTC"), now := midnight(20, "UTC"), HOUR), "UTC")
    ledger.add_unrewarded([(midnight(day, "UTC") + HOUR, "late", "") for day in (5, 11)], now, "UTC")
    for day in 5, 11:
        assert showings(ledger, midnight(day, "UTC"), midnight(day + 1, "UTC"))[2]["late"] == 1


def test_a_full_ledger_drops_whole_days_and_says_so():
    ledger, arms, start = Ledger(most_cells=100), [f"arm-{number}" for number in range(30)], midnight(1, "UTC")
    fill(ledger, range(start, start + 10 * DAY, HOUR), "UTC", arms)
    ledger.add_unrewarded([(start, "late", "all")], start + 10 * DAY - 1, "UTC")
    assert showings(ledger, start)[::2] == (start + 7 * DAY, dict.fromkeys(arms, 72))
    assert showings(ledger, group="campaign")[::2] == (start, {"all": 240 * 30 + 1})


def test_ever_new_arms_take_bounded_room_and_a_restored_ledger_goes_on_alike():
    ledger, start = Ledger(most_cells=100), midnight(1, "UTC")
    restored = Ledger(most_cells=100)
    for hour in range(100):
        restored.restore(unpack(pack(restored.state(full=True)), "ledger"))
        for each in ledger, restored:
            fill(each, [start + hour * HOUR], "UTC", [f"{hour}-{number}" for number in range(20)])
    assert len(ledger.arms.state(full=True)["names"]) <= 200
    assert showings(ledger)[::2] == (start + 4 * DAY, {f"{h}-{n}": 1 for h in range(96, 100) for n in range(20)})
    assert pack(restored.state(full=True)) == pack(ledger.state(full=True))
