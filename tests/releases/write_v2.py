"""Writes the folder v2, which writing.py describes. From the root of the checkout, on Linux with redis-server and cc:

    release=$(mktemp -d) && git archive 37c369b | tar -x -C $release
    PYTHONPATH=$release/app:$release/tests:$release python tests/releases/write_v2.py tests/releases/v2

This release measures how far a log's time leads the machine's, and expires keys by the machine's. So its processes and
Redis run with their wall clock in the year 2200, and this script writes nothing into a store itself.

Each store is written twice. `sqlite` and `redis` hold what v1's do, in this format. `sqlite-features` and
`redis-features` hold what is new in this release, with the files that go with it.
"""

import os
import random
import secrets
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
from writing import (
    CONFIGS,
    DAY_MS,
    LONGEST_WINDOW,
    START_MS,
    STORES,
    configuration,
    empty_store,
    export_command,
    exports_in,
    predictions,
    serving,
    write_folder,
    write_store,
)

import banditd
from support.calls import ARMS, ok
from support.servers import eventually

# A second model of `auto` would double the archive.
POLICY_CONFIGS = {name: config for name, config in CONFIGS.items() if name != "auto-rich"}
POLICY_CONFIGS["thompson"] = {"policy": {"name": "thompson", "tracked_arms": 8, "half_life": 500}}

LINUCB, THOMPSON = {"policy": {"name": "linucb", "tracked_arms": 8}}, {"policy": {"name": "thompson"}}
FEATURE_CONFIGS = {
    "sticky": LINUCB | {"sticky_seconds": 3650 * 86_400, "rollout": 0.5},
    "orders": LINUCB | {"objective": {"purchase": 10, "revenue": 1}, "reward_range": [0, 200], "min_exploration": 1},
    "basket": LINUCB | {"objective": {"revenue": 1}, "reward_range": [0, 200]},
    "feed": LINUCB,
    "ads": THOMPSON | {"arms": ["house"]},
    "large": THOMPSON | {"arms": [], "shortlist": 8},
    "retraining": LINUCB | {"objective": {"click": 1}},
    "to-retrain": LINUCB | {"objective": {"click": 1}},
}
# Pacing lets a daily budget be spent only late in the day.
EVENING_MS = START_MS + 22 * 3_600_000
BUDGETS = {
    "total-part": {"limit": 7},
    "total-full": {"limit": 4},
    "daily-part": {"limit": 100_000, "per": "day"},
    "daily-full": {"limit": 4, "per": "day"},
    "metric-part": {"limit": 100, "of": "revenue"},
    "metric-full": {"limit": 40, "of": "revenue"},
    "removed": {"limit": 5},
}
RULED_ARMS = [
    {"id": "priced", "features": {"kind": "shoes", "price": 20}, "value": 4, "cost": 0.5, "max_share": 0.9},
    {"id": "promised", "min_share": 0.1, "starts": "2020-01-01T00:00:00Z", "ends": "2300-01-01T00:00:00Z"},
    {"id": 7, "when": {"country": ["FR", "BE"]}},
    {"id": "ended", "ends": "2020-01-01T00:00:00Z"},
    {"id": "early", "starts": "2300-01-01T00:00:00Z"},
    {"id": "paused"},
]
QUESTIONS = {"orders": [{}, {"by": "device"}, {"by": "age", "metric": "purchase"}], "ads": [{"metric": "worth"}]}


class Clock:
    """The wall clock of every process that this one starts from now on."""

    def __init__(self, scratch):
        library, self.file = scratch / "shifted_clock.so", scratch / "clock-shift"
        source = Path(__file__).with_name("shifted_clock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        self.file.touch()
        self.restart(START_MS)
        os.environ.update(LD_PRELOAD=str(library), CLOCK_SHIFT_FILE=str(self.file))

    def restart(self, milliseconds):
        self.started = int(time.time())
        self.set(milliseconds)

    def set(self, milliseconds):
        """The time since `restart` is added, so that the clock never steps back."""
        self.shift = milliseconds // 1000 - self.started
        with self.file.open("r+b") as file:
            file.write(struct.pack("q", self.shift))

    def client_id(self, bandit):
        return f"{bandit.name}~{int(1000 * (time.time() + self.shift)):012x}{secrets.token_hex(10)}"


def asked(bandit, **fields):
    request = {"bandit": bandit.name, "context": {"favourite": "red"}, **fields}
    return {"request": request, "answer": ok(bandit.server.http.post("/decide", json=request))}


def stick(sticky, unit, slots=None, **fields):
    shape = {"slots": slots, "baseline": ARMS[:slots]} if slots else {"baseline": "red"}
    return asked(sticky, unit=unit, **shape, **fields)


def stick_every_kind(sticky, clock, age):
    made = {"deferred": stick(sticky, f"deferred-{age}", deferred=True)}
    for shape, slots in [("single", None), ("slate", 2)]:
        own_ids = {"service": None, "client": clock.client_id(sticky), "own": f"order-{shape}-{age}"}
        for form, decision_id in own_ids.items():
            made[f"{shape}-{form}"] = stick(sticky, f"{shape}-{form}-{age}", slots, decision_id=decision_id)
    for side in ("baseline", "policy"):
        tries = (stick(sticky, f"{side}-{age}-{at}") for at in range(100))
        made[side] = next(each for each in tries if each["answer"]["source"] == side)
    made["numbered"] = stick(sticky, len(age))
    made["voided"] = stick(sticky, f"voided-{age}")
    ok(sticky.server.http.post("/void", json={"decision_id": made["voided"]["answer"]["decision_id"]}))
    return made


def sell(orders, rng, count):
    """Red sells on phones, and blue on desktops."""
    contexts = [{"device": rng.choice(["phone", "desktop"]), "age": rng.randrange(18, 80)} for _ in range(count)]
    for context, decision in zip(contexts, orders.decide_many(contexts), strict=True):
        sold = int(decision["arm"] == ("red" if context["device"] == "phone" else "blue"))
        metrics = {"purchase": sold, "revenue": sold * rng.randrange(20, 90), "visit": 1}
        assert orders.report(decision_id=decision["decision_id"], metrics=metrics) == "accepted"


def open_orders(orders, basket, age):
    """Each decision's id, by kind. The unit `buyer` has three: an earlier, a latest, and a voided one after those."""

    def decide(unit, **fields):
        return orders.decide({"device": "phone"}, unit=f"{unit}-{age}", **fields)["decision_id"]

    made = {kind: decide("buyer", arms=[arm]) for kind, arm in zip(["earlier", "latest", "voided"], ARMS, strict=True)}
    ok(orders.server.http.post("/void", json={"decision_id": made["voided"]}))
    made |= {"half": decide("half"), "whole": decide("whole"), "slate": decide("slate", slots=3)}
    made["basket"] = basket.decide(unit=f"basket-{age}", slots=2)["decision_id"]
    statuses = [
        orders.report(decision_id=made["half"], metrics={"purchase": 1}),
        orders.report(decision_id=made["whole"], metrics={"purchase": 1, "revenue": 5}),
        orders.report(decision_id=made["slate"], slot=1, metrics={"purchase": 1}),
        basket.report(unit=f"basket-{age}", slot=1, metrics={"revenue": 5, "items": 2}, reward_id="first"),
    ]
    assert statuses == ["accepted"] * 4
    assert orders.report(unit="nobody", reward=1) == "unmatched"
    return made


def leave_traces(sticky, orders, unit):
    """A sticky decision, a settled one, an open one and an imported row."""
    settled, unsettled = (orders.decide({"device": "phone"}, unit=unit)["decision_id"] for _ in range(2))
    assert orders.report(decision_id=settled, metrics={"purchase": 1, "revenue": 5}) == "accepted"
    outcome = {"format": 1, "context": {"device": "phone"}, "arms": ARMS, "arm": "red", "propensity": 0.5, "reward": 1}
    row = {"key": secrets.token_hex(4), "outcome": outcome | {"unit": unit, "metrics": {"purchase": 1, "revenue": 9}}}
    assert ok(orders.server.http.post(f"{orders.path}/history", json={"rows": [row]}))["accepted"] == 1
    return {"unit": unit, "sticky": stick(sticky, unit), "settled": settled, "open": unsettled, "row": row}


def spend(ads):
    """Two impressions of each budgeted arm, and 20 in revenue. Returns the decisions that have had no reward."""
    made = {}
    for arm in BUDGETS:
        rewarded, made[arm] = (ads.decide(arms=[arm, "house"], without=["house"])["decision_id"] for _ in range(2))
        assert ads.report(decision_id=rewarded, metrics={"reward": 1, "revenue": 20}) == "accepted"
    return made


def item(number, price):
    return {"id": f"item-{number}", "features": {"shelf": f"shelf-{number % 50}", "price": price}}


def leave_state(bandits, clock, rng, age):
    sticky, orders, feed = bandits["sticky"], bandits["orders"], bandits["feed"]
    sell(orders, rng, 20)
    waiting = feed.decide({"age": age})["decision_id"]
    feed.play([{"age": age}] * 2)
    slate = feed.decide({"age": age}, slots=2)
    for slot in (1, 0):
        feed.reward(slate, slot, slot=slot)
    traces = {kind: leave_traces(sticky, orders, f"{kind}-{age}") for kind in ("erased", "known")}
    assert ok(sticky.server.http.delete(f"/units/erased-{age}")) == {"entries": 4, "sticky_decisions": 1}
    return traces | {
        "sticky": stick_every_kind(sticky, clock, age),
        "orders": open_orders(orders, bandits["basket"], age),
        "ads": spend(bandits["ads"]),
        "shortlisted": asked(bandits["large"], decision_id=f"shortlisted-{age}", explain=True),
        "feed": waiting,
    }


def teach_two_metrics(bandit, rng, batches, size):
    """The visitor's favourite is clicked, and blue is bought."""
    for _ in range(batches):
        contexts = [{"favourite": rng.choice(ARMS[:2])} for _ in range(size)]
        rewards = [
            {"decision_id": decision["decision_id"], "slot": slot}
            | {"metrics": {"click": int(shown["arm"] == context["favourite"]), "purchase": int(shown["arm"] == "blue")}}
            for context, decision in zip(contexts, bandit.decide_many(contexts, slots=3), strict=True)
            for slot, shown in enumerate(decision["slate"])
        ]
        ok(bandit.server.http.post("/reward/batch", json={"requests": rewards}))
    bandit.wait_for(learned=3 * batches * size)


def live_through_two_days(bandits, clock, rng):
    """Returns what is left of decisions whose windows have closed."""
    sticky, feed, ads, large = (bandits[name] for name in ("sticky", "feed", "ads", "large"))
    for name, bandit in bandits.items():
        bandit.put(**FEATURE_CONFIGS[name], feedback={"window_seconds": 300})
    for arm in [*({"id": arm, "budget": budget} for arm, budget in BUDGETS.items()), *RULED_ARMS]:
        ads.edit(arm)
    for start in (0, 550):
        large.edit(*(item(number, number % 9) for number in range(start, start + 550)))
    eventually(lambda: "paused" in ads.arms() and large.try_decide(where={"shelf": ["shelf-0"]}).is_success)
    ads.play([{"country": "FR"}] * 40, without=list(BUDGETS))
    large.play([{"country": "FR"}] * 40)
    sell(bandits["orders"], rng, 400)
    teach_two_metrics(bandits["retraining"], rng, 20, 330)
    teach_two_metrics(bandits["to-retrain"], rng, 1, 100)
    closed = {"trimmed": stick(sticky, "trimmed"), "trimmed-slate": stick(sticky, "trimmed-slate", 2)}
    sticky.reward(closed["trimmed-slate"]["answer"], 1, slot=0)
    feed.play([{}] * 2)
    cursors = [outcome["cursor"] for outcome in feed.outcomes()]
    clock.set(EVENING_MS + 600_000)
    for bandit in bandits.values():
        bandit.settled()

    clock.set(EVENING_MS + 2 * DAY_MS)
    for bandit in bandits.values():
        eventually(lambda bandit=bandit: not bandit.outcomes())
    closed |= {"closed": stick(sticky, "closed"), "closed-deferred": stick(sticky, "closed-deferred", deferred=True)}
    clock.set(EVENING_MS + 2 * DAY_MS + 600_000)
    sticky.settled()
    for name, bandit in bandits.items():
        bandit.patch(feedback=LONGEST_WINDOW | ({"aggregate": "sum", "on_silence": 0} if name == "basket" else {}))
    return {"closed": closed, "trimmed_cursors": cursors}


def follow(feed, folder):
    with subprocess.Popen([*export_command(feed, folder), "--follow", "--file-seconds", "0.5"]) as follower:
        count = len(feed.outcomes())
        eventually(lambda: sum(pyarrow.parquet.read_metadata(f).num_rows for f in folder.rglob("*.parquet")) == count)
        follower.terminate()


def save_in_process(path):
    """Returns a request, and the scores that the saved model gives it."""
    arms = ["red", "green", {"id": "blue", "features": {"price": 3}, "when": {"favourite": ["blue"]}}]
    bandit = banditd.Bandit(arms, seed=0, objective={"click": 1}, **LINUCB)
    for favourite in ARMS * 30:
        decision = bandit.decide({"favourite": favourite})
        bandit.reward(decision, metrics={"click": int(decision.arm == favourite), "purchase": 1})
    bandit.save(path)
    return {"context": {"favourite": "red"}, "scores": bandit.decide({"favourite": "red"}).scores}


def shown(bandit):
    view, questions = bandit.view(), QUESTIONS.get(bandit.name, [])
    return {
        "view": configuration(bandit) | {field: view[field] for field in ("stats", "arm_count", "retraining")},
        "reports": [{"question": question, "answer": bandit.learned(**question)} for question in questions],
        "arms": list(bandit.arms(limit=20).values()),
    }


def is_half_retrained(bandit):
    progress = bandit.view()["retraining"]
    return progress and 0 < progress["done"] < progress["total"]


def write_features(data, clock, scratch, folder):
    rng, names = random.Random(0), list(FEATURE_CONFIGS)
    folder.mkdir(parents=True)

    with serving(data, scratch, names, "--drain-seconds", 0) as (server, bandits):
        expected = live_through_two_days(bandits, clock, rng)
        expected["before_checkpoint"] = leave_state(bandits, clock, rng, "before")
        follow(bandits["feed"], folder / "archive")
        for name in ("orders", "ads"):
            model = server.http.get(f"/bandits/{name}/model").raise_for_status().content
            (folder / f"{name}.model").write_bytes(model)
        bandits["orders"].wait_until_served()
        expected["orders_model"] = {"predictions": predictions(bandits["orders"])}
        bandits["retraining"].patch("?retrain=true", objective={"purchase": 1})
        eventually(lambda: is_half_retrained(bandits["retraining"]))

    # With no learner, what follows stays in the log, after the last checkpoint.
    with serving(data, scratch, names, "--role", "decider") as (server, bandits):
        assert is_half_retrained(bandits["retraining"]), "The retraining ended before the learner stopped."
        bandits["to-retrain"].patch("?retrain=true", objective={"purchase": 1}, policy={"name": "thompson"})
        expected["after_checkpoint"] = leave_state(bandits, clock, rng, "after")
        bandits["ads"].edit({"id": "paused", "enabled": False}, {"id": "priced", "value": 5}, remove=["removed"])
        bandits["large"].edit(item(1, 99), item(1100, 1), remove=["item-0"])
        eventually(lambda: "removed" not in bandits["ads"].arms() and "item-0" not in bandits["large"].arms(limit=1))
        expected["stored"] = {name: shown(bandit) for name, bandit in bandits.items()}
        expected["outcomes"] = {name: bandit.outcomes() for name, bandit in bandits.items()}
        for suffix in ("jsonl", "parquet"):
            subprocess.run(export_command(bandits["orders"], folder / f"orders.{suffix}"), check=True)
    data.copy_to(folder / "data")

    with serving(data, scratch, names) as (server, bandits):
        for bandit in bandits.values():
            server.http.get(f"{bandit.path}/model").raise_for_status()  # It answers once the log has been read.
            eventually(lambda bandit=bandit: not bandit.view()["retraining"])
    with serving(data, scratch, names, "--role", "decider") as (server, bandits):
        expected["caught_up"] = {name: shown(bandit) for name, bandit in bandits.items()}
    return expected | {"in_process": save_in_process(folder / "in-process.model")}


def main(out):
    with tempfile.TemporaryDirectory() as temporary:
        root, expected = Path(temporary), {}
        clock = Clock(root)
        for name in (*(f"{store}-features" for store in STORES), *STORES):
            store, _, has_features = name.partition("-")
            scratch, folder = root / name, root / "stored" / name
            scratch.mkdir()
            clock.restart(EVENING_MS if has_features else START_MS)
            with empty_store(store, scratch) as data:
                if has_features:
                    expected[name] = write_features(data, clock, scratch, folder)
                else:
                    exports = exports_in(out) if store == "sqlite" else []
                    expected[name] = write_store(data, POLICY_CONFIGS, clock.set, scratch, folder, exports)
        write_folder(out, root / "stored", expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
