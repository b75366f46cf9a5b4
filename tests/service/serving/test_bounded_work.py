"""One caller's request must not cost the product of two sizes. Work is counted here, never timed."""

import sqlite3

import pytest
import redis

import banditd
from support.calls import Bandit, ok
from support.service import InProcessService
from support.work import lines_run


@pytest.fixture
def store_work(location, monkeypatch):
    """Tells how many commands Redis has run, those of scripts included, or how many steps SQLite has."""

    def count_a_step():
        steps[0] += 1

    def counting_connect(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(count_a_step, 10)
        return connection

    if "redis_url" in location:
        with redis.Redis.from_url(location["redis_url"]) as client:
            yield lambda: client.info("stats")["total_commands_processed"]
    else:
        steps, connect = [0], sqlite3.connect
        monkeypatch.setattr(sqlite3, "connect", counting_connect)
        yield lambda: steps[0]


@pytest.mark.parametrize("is_listed", [False, True], ids=["own arms", "listed arms"])
def test_a_long_where_is_not_read_again_for_each_arm(is_listed):
    def work(count):
        arms = [{"id": at, "features": {"shop": f"shop-{19_999 + at}"}} for at in range(count)]
        bandit, where = banditd.Bandit(arms if is_listed else []), {"shop": [f"shop-{at}" for at in range(20_000)]}
        bandit.decide({}, arms)
        made = []
        lines = lines_run(lambda: made.append(bandit.decide({}, None if is_listed else arms, where=where)))
        assert list(made[0].probabilities) == [0]
        return lines

    assert work(300) < work(3) + 300 * 500


@pytest.mark.slow
def test_rewards_by_unit_and_arm_cost_the_store_no_more_for_a_unit_with_many_decisions(location, store_work):
    def work(unit, later_decisions):
        bandit.decide(unit=unit, arms=["rare"])
        bandit.decide_many([None] * later_decisions, unit=unit)
        requests = [{"bandit": bandit.name, "unit": unit, "arm": "rare", "reward": 0.01}] * 30
        before = store_work()
        results = ok(service.http.post("/reward/batch", json={"requests": requests}))["results"]
        assert results == [{"status": "accepted"}] * 30
        return store_work() - before

    with InProcessService(location) as service:
        bandit = Bandit(service).put(feedback={"aggregate": "sum"})
        few = work("visitor", 1)
        assert work("kiosk", 999) < 2 * few


@pytest.mark.slow
def test_repeats_that_activate_their_showings_are_read_together(location, store_work):
    def work(count):
        requests = [{"bandit": bandit.name, "unit": f"{count}-{at}"} for at in range(count)]
        ok(service.http.post("/decide/batch", json={"requests": [each | {"deferred": True} for each in requests]}))
        before = store_work()
        results = ok(service.http.post("/decide/batch", json={"requests": requests}))["results"]
        assert all(each["repeat"] for each in results)
        return store_work() - before

    with InProcessService(location) as service:
        bandit = Bandit(service).put(sticky_seconds=60)
        assert work(100) < 15 * work(10)
