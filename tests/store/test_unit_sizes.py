"""What a unit costs a store."""

import pytest

from loadtest.load.units import largest_record_bytes, units_bytes
from support.calls import Bandit, ok
from support.service import InProcessService


def post_many(service, path, requests):
    requests = [{"bandit": "shop", **request} for request in requests]
    return ok(service.http.post(path, json={"requests": requests}))["results"]


@pytest.mark.slow
def test_a_plain_sticky_unit_takes_under_300_bytes(location):
    with InProcessService(location) as service:
        Bandit(service, "shop").put(sticky_seconds=30 * 86_400)
        for start in range(0, 3000, 1000):
            post_many(service, "/decide/batch", [{"unit": f"{unit:032x}"} for unit in range(start, start + 1000)])
    assert 50 < units_bytes(**location) / 3000 < 300


@pytest.mark.slow
def test_a_units_record_keeps_its_latest_1000_showings(location):
    with InProcessService(location) as service:
        shop = Bandit(service, "shop").put()
        oldest = shop.decide(unit="kiosk", arms=["oldest"])
        shop.decide(unit="kiosk", arms=["second"])
        shop.decide_many([None] * 999, unit="kiosk")
        assert len(ok(service.http.get("/units/kiosk"))["bandits"]["shop"]["showings"]) == 1000
        assert [shop.report(unit="kiosk", arm=arm, reward=1) for arm in ("oldest", "second")] == [
            "unmatched",
            "accepted",
        ]
        assert shop.send("reward", oldest, reward=1) == "accepted"


@pytest.mark.slow
def test_the_longest_ids_and_the_widest_slates_keep_a_record_within_128_kib(location):
    def longest(text):
        return str(text).ljust(256, "é")

    arms, metrics = list(map(longest, range(32))), {f"{at:064}": 1 for at in range(16)}
    with InProcessService(location) as service:
        shop = Bandit(service, "shop").put(arms=arms, policy={"name": "thompson"}, feedback={"aggregate": "sum"})
        for unit in "kiosk", "cookie":
            requests = [{"unit": unit, "slots": 32, "decision_id": longest(f"{unit}{at}")} for at in range(220)]
            made = post_many(service, "/decide/batch", requests)
            assert largest_record_bytes(**location) <= 128 << 10
            rewards = [
                {"decision_id": each["decision_id"], "slot": 31, "metrics": metrics, "reward_id": longest(at)}
                for at, each in enumerate(made)
            ]
            assert post_many(service, "/reward/batch", rewards) == [{"status": "accepted"}] * 220
            assert largest_record_bytes(**location) <= 128 << 10
        ok(service.http.post("/units/kiosk/merge", json={"from": "cookie"}))
        assert shop.report(unit="kiosk", arm=arms[0], reward=1) == "accepted"
    assert largest_record_bytes(**location) <= 128 << 10
