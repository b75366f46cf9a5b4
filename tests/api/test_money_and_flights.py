"""Budgets in money with many decisions in flight, and budgets that follow the calendar."""

import itertools
import math
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import banditd
from banditd.service.serving.follower import Follower
from support.calls import Bandit, ok

IN_FLIGHT, PRICE, ADS = 400, 0.25, 19
UNIFORM = {"name": "uniform"}
PARIS = ZoneInfo("Europe/Paris")
# Each is the decisions of one step, and their delays in steps. Either way, 400 are in flight on average.
PIPELINES = {
    "batches": (IN_FLIGHT, lambda rng: 1),
    "fixed": (40, lambda rng: 10),
    "even": (40, lambda rng: rng.uniform(0, 20)),
    "exponential": (40, lambda rng: rng.exponential(10)),
    "lognormal": (40, lambda rng: rng.lognormal(math.log(10) - 0.5, 1)),
}


class Clock:
    def __init__(self):
        self.time = datetime(2031, 1, 1, tzinfo=UTC)

    def __call__(self, *_):
        return int(1000 * self.time.timestamp())


@pytest.fixture(scope="module")
def module_location(empty_location):
    """Neither the estimate nor the calendar depends on the store."""
    with empty_location("sqlite") as fields:
        yield fields


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("banditd.in_process.bandit._now", clock := Clock())
    return clock


class Local:
    def __init__(self, seed, **config):
        self.bandit = banditd.Bandit(seed=seed, **config)

    def show(self, count):
        return [each for each in self.bandit.decide_many([{}] * count) if each.arm != "house"]

    def pay(self, decisions, costs):
        self.bandit.reward_many(decisions, [{"usd": cost} for cost in costs])

    def spent(self):
        return self.bandit.spent(campaigns=True)["spring"]


class Served:
    def __init__(self, service, **config):
        self.bandit, self.http = Bandit(service).put(**config), service.http

    def show(self, count):
        return [each for each in self.bandit.decide_many([None] * count) if each["arm"] != "house"]

    def pay(self, decisions, costs):
        pairs = zip(decisions, costs, strict=True)
        requests = [{"decision_id": each["decision_id"], "metrics": {"usd": cost}} for each, cost in pairs]
        ok(self.http.post("/reward/batch", json={"requests": requests}))

    def spent(self):
        return ok(self.http.get(f"{self.bandit.path}/campaigns"))["campaigns"][0]["spent"]


def miss(make, wait, pipeline, rate, share, seed, seconds=0):
    """How far from its limit a campaign ends, if its showings in flight cost `share` of it. A showing is paid for
    with the chance `rate`, and is otherwise never reported.

    A resting budget waits for time, not for steps, so traffic goes on for up to `seconds` while it is still short.
    """
    rng, (count, delay) = np.random.default_rng(seed), PIPELINES[pipeline]
    limit = IN_FLIGHT * ADS / (ADS + 1) * rate * PRICE / share
    arms = ["house", *({"id": at, "campaign": "spring"} for at in range(ADS))]
    ads = make(arms=arms, policy=UNIFORM, campaigns=[{"id": "spring", "budget": {"limit": limit, "of": "usd"}}])
    due, paid = defaultdict(list), 0.0
    steps, deadline = (1 / share + 25) * IN_FLIGHT / count, time.monotonic() + seconds
    for step in itertools.count():
        for decision in ads.show(count) if paid < limit else ():
            if rng.random() < rate:
                due[step + max(round(delay(rng)), 1)].append(decision)
        wait()
        if decisions := due.pop(step + 1, []):
            ads.pay(decisions, costs := PRICE * rng.uniform(0.5, 1.5, len(decisions)))
            paid += sum(costs)
        if paid >= limit or (step >= steps and (paid > 0.97 * limit or time.monotonic() > deadline)):
            break
    if late := [decision for decisions in due.values() for decision in decisions]:
        ads.pay(late, [PRICE] * len(late))
    return ads.spent() / limit - 1


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "share"), [(1, 0.7), (0.1, 0.7), (0.1, 0.3), (0.1, 0.1)])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_budget_in_money_ends_near_its_limit(clock, pipeline, rate, share):
    def wait():
        clock.time += timedelta(seconds=1)

    for seed in range(2 if rate < 1 and share > 0.5 else 1):
        assert abs(miss(lambda seed=seed, **config: Local(seed, **config), wait, pipeline, rate, share, seed)) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("pipeline", "rate"), [("batches", 1), ("fixed", 0.1), ("exponential", 1)])
def test_a_budget_in_money_ends_near_its_limit_by_the_real_clock(pipeline, rate):
    assert abs(miss(lambda **config: Local(0, **config), lambda: time.sleep(0.005), pipeline, rate, 0.6, 0, 30)) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("pipeline", "rate"), [("batches", 0.1), ("fixed", 1)])
def test_a_served_budget_in_money_ends_near_its_limit(service, pipeline, rate):
    assert (
        abs(miss(lambda **config: Served(service, **config), lambda: time.sleep(0.005), pipeline, rate, 0.6, 0, 30))
        <= 0.05
    )


def delivered(bandit, clock, until, *, minutes=60, requests=4):
    """The ad's showings by Paris's dates. Traffic at noon is three times that at midnight."""
    days = Counter()
    while clock.time < until:
        local = clock.time.astimezone(PARIS)
        count = round(requests * (1 - math.cos(2 * math.pi * local.hour / 24) / 2))
        days[local.date()] += sum(each.arm == "ad" for each in bandit.decide_many([{}] * count))
        clock.time += timedelta(minutes=minutes)
    return days


def midnight(*day):
    return datetime(*day, tzinfo=PARIS).astimezone(UTC)


def paced(budget, seed=0, **dates):
    campaigns = [{"id": "spring", "budget": budget, **dates}]
    arms = [{"id": "ad", "campaign": "spring"}, "house"]
    return banditd.Bandit(arms, seed=seed, policy=UNIFORM, timezone="Europe/Paris", campaigns=campaigns)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_paced_flight_is_delivered_evenly(clock, seed):
    starts, ends = midnight(2031, 3, 10), midnight(2031, 4, 9)
    bandit = paced({"limit": 300, "pace": True}, seed, starts=starts.isoformat(), ends=ends.isoformat())
    clock.time = starts - timedelta(hours=3.5)
    days = +delivered(bandit, clock, ends + timedelta(hours=3))
    assert len(days) == 30
    assert 0.98 * 300 <= days.total() <= 300
    assert max(days.values()) <= 1.5 * 10


@pytest.mark.parametrize("pace", [False, True])
def test_a_monthly_budget_starts_again_with_the_zones_month(clock, pace):
    bandit, clock.time = paced({"limit": 56, "per": "month", "pace": pace}), midnight(2031, 2, 1)
    days = delivered(bandit, clock, midnight(2031, 3, 1), minutes=180, requests=8)
    assert 0.98 * 56 <= days.total() <= 56
    assert max(days.values()) <= 3 if pace else len(+days) <= 3
    clock.time = midnight(2031, 3, 1) - timedelta(seconds=1)
    assert bandit.spent(campaigns=True) == {"spring": days.total()}
    clock.time += timedelta(seconds=1)
    assert bandit.spent(campaigns=True) == {"spring": 0}


@pytest.mark.parametrize(("day", "hours"), [((2031, 3, 30), 23), ((2031, 10, 26), 25)])
def test_a_day_follows_the_changes_of_clock(clock, day, hours):
    bandit, start = paced({"limit": 20, "per": "day"}), midnight(*day)
    clock.time = start - timedelta(hours=23.5)
    assert delivered(bandit, clock, start, requests=20).total() == 20
    assert delivered(bandit, clock, start + timedelta(hours=hours / 2), requests=20).total() == pytest.approx(10, abs=1)
    delivered(bandit, clock, start + timedelta(hours=hours), requests=20)
    clock.time = start + timedelta(hours=hours, seconds=-1)
    assert bandit.spent(campaigns=True) == {"spring": 20}
    clock.time += timedelta(seconds=1)
    assert bandit.spent(campaigns=True) == {"spring": 0}


def test_the_service_goes_by_the_bandits_zone(service, clock, monkeypatch):
    monkeypatch.setattr(Follower, "now", clock)
    arms = [{"id": "ad", "budget": {"limit": 5, "per": "month"}}, "house"]
    bandit, shown = Bandit(service).put(arms=arms, policy=UNIFORM, timezone="Europe/Paris"), []
    for minutes in -2, -1, 1, 61:
        clock.time = midnight(2031, 2, 1) + timedelta(minutes=minutes)
        service._follow()
        shown.append(sum(each["arm"] == "ad" for each in bandit.decide_many([None] * 50)))
    assert shown == [5, 0, 5, 0]
