"""The check that minimum shares can all be met."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import apply_edit
from banditd.records.arms import ArmEdit, ListedArm
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from support.work import lines_run

FIRST_DAY = datetime(2100, 1, 1, tzinfo=UTC)


def days(first, count=1):
    return {
        "starts": (FIRST_DAY + timedelta(first)).isoformat(),
        "ends": (FIRST_DAY + timedelta(first + count)).isoformat(),
    }


def edited(catalogue, *arms):
    return apply_edit(catalogue, ArmEdit(upsert=list(arms)), "auto", Limits()).catalogue


KEPT_APART = {
    "dates": days,
    "when": lambda at: {"when": {"shop": [at]}},
    "a feature each": lambda at: {"when": {f"flag{at}": [True]}},
    "a value that all share": lambda at: {"when": {"country": ["FR"], "shop": ["any", at]}},
    "a grid": lambda at: {"when": {"shop": [at // 55], "aisle": [at % 55]}},
    "flags": lambda at: {"when": {f"flag{bit}": [at >> bit & 1] for bit in range(12)}},
    "both": lambda at: days(at) | ({"when": {"shop": [at]}} if at % 2 else {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("rules", KEPT_APART.values(), ids=KEPT_APART)
def test_an_edit_does_not_compare_each_minimum_share_with_every_other(rules):
    def work(count):
        arms = [ListedArm.from_fields({"id": at, "min_share": 0.6, **rules(at)}) for at in range(count)]
        catalogue = Catalogue.of(arms)
        with pytest.raises(Invalid, match=r"'7', 'twin' add up to 1\.2"):
            edited(catalogue, {"id": "twin", "min_share": 0.6, **rules(7)})
        return lines_run(lambda: edited(catalogue, {"id": 0, "min_share": 0.7}))

    assert work(1000) < 5 * work(250)


def is_overbooked(arms):
    def is_on_offer_with(arm, other):
        within = all(name in arm["when"] and {*arm["when"][name]} <= {*own} for name, own in other["when"].items())
        return other["enabled"] and other["starts"] <= arm["starts"] < other["ends"] and within

    return any(
        sum(other["min_share"] for other in arms if is_on_offer_with(arm, other)) > 1 for arm in arms if arm["enabled"]
    )


def test_it_refuses_what_comparing_every_pair_would():
    rng, refusals = random.Random(0), 0
    for _ in range(400):
        arms = [
            {
                "id": at,
                "min_share": rng.choice([0.25, 0.5, 0.75]),
                "enabled": rng.random() < 0.9,
                "when": {name: rng.sample("xyz", rng.randint(1, 3)) for name in rng.sample("abc", rng.randint(0, 3))},
                **days(rng.randrange(5), rng.randint(1, 3)),
            }
            for at in range(6)
        ]
        if is_overbooked(arms):
            refusals += 1
            with pytest.raises(Invalid, match="add up to"):
                edited(Catalogue(), *arms)
        else:
            assert len(edited(Catalogue(), *arms)) == 6
    assert 100 < refusals < 300
