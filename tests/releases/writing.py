"""What the writers of each release's folder share. They run on that release's code, and on its tests/support.

Never write a release's folder again to make a test pass: users hold these bytes. A new release gets a new folder.

    stored.tar.xz   for each store, its data and a downloaded model of each bandit. One archive keeps it small,
                    since a model's arrays recur in its checkpoints.
    expected.json   for each store and bandit, the release's answers
    outcomes.*      an export in each format

A window lasts 90 days at most, yet these decisions must stay open for good. A log's time never goes back, so each
writer gives a `set_time` that moves it to the year 2200, and deadlines and the expiry of Redis keys follow.

Each log is trimmed, so a checkpoint that fails to open cannot be hidden by learning everything again.
"""

import json
import random
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from datetime import UTC, datetime

from support.calls import ARMS, Bandit, ok
from support.servers import RedisServer, Server, eventually

STORES = ["sqlite", "redis"]
START_MS = int(datetime(2200, 1, 1, tzinfo=UTC).timestamp()) * 1000
DAY_MS = 86_400_000
LONGEST_WINDOW = {"window_seconds": 90 * 86_400}
LESSONS, LESSON_SIZE = 3, 64

NETWORK = {"hidden_size": 4, "memory_size": 128, "batch_size": 16}
COMMITTEE = {"hidden_sizes": [1, 3], "learning_rates": [0.1, 1.0]}
SMALL_POLICIES = {
    "neuralbandit1": {"hidden_size": 3},
    "neuralbandit2": COMMITTEE,
    "neuralbandit3": COMMITTEE,
    "banditron": {},
    "linucb": {},
    "cts": {},
    "linear-ts": {},
    "epsilon-greedy": NETWORK,
    "neural-linear": NETWORK,
    "bootstrap": NETWORK | {"networks": 2},
    "bayes-by-backprop": NETWORK | {"draws": 256},
    "sghmc": NETWORK | {"pool_size": 2},
    "uniform": {},
}
# These estimate their probabilities from random draws, so only their scores can be compared.
SAMPLING_POLICIES = {"cts", "linear-ts", "neural-linear", "bayes-by-backprop", "thompson"}

DESCRIBED_ARMS = [{"id": arm, "features": {"tone": arm, "price": 2.5 * at}} for at, arm in enumerate(ARMS)]
CONFIGS = {
    "auto": {},
    **{name: {"policy": {"name": name, "tracked_arms": 8, **own}} for name, own in SMALL_POLICIES.items()},
    "auto-rich": {"arms": DESCRIBED_ARMS, "reward_range": [-1, 2]},
    # It holds each kind of open decision under the rule `first`, and rewards that no checkpoint has seen.
    "shop": {"policy": {"name": "linucb"}, "arms": DESCRIBED_ARMS, "rollout": 0.8, "public_reward": 1},
    "summed": {"policy": {"name": "linucb"}, "reward_range": [0, 10]},
}


def request_for(name, rng):
    context = {"favourite": rng.choice(ARMS), "age": rng.randrange(18, 80)}
    if name == "auto-rich":
        context["town"] = f"town-{rng.randrange(60)}"
        context["taste"] = [round(rng.gauss(0, 1), 1) for _ in range(65)]  # Past 64, a vector is read as one.
        context |= {"tags": rng.sample(["a", "b", "c"], 2), "device": {"mobile": rng.random() < 0.5}}
        return {"bandit": name, "context": context, "slots": 2}
    return {"bandit": name, "context": context} | ({"baseline": "red"} if name == "shop" else {})


def play(bandit, rng, count):
    """The right arm is the visitor's favourite. Returns the number of outcomes."""
    http, requests = bandit.server.http, [request_for(bandit.name, rng) for _ in range(count)]
    decisions = ok(http.post("/decide/batch", json={"requests": requests}))["results"]
    rewards = [
        {"decision_id": decision["decision_id"], "reward": int(shown["arm"] == request["context"]["favourite"])}
        | ({"slot": slot} if "slate" in decision else {})
        for request, decision in zip(requests, decisions, strict=True)
        for slot, shown in enumerate(decision.get("slate", [decision]))
    ]
    results = ok(http.post("/reward/batch", json={"requests": rewards}))["results"]
    assert results == [{"status": "accepted"}] * len(rewards)
    return len(rewards)


def teach(bandits, rng, count):
    goals = [bandit.stats()["learned"] + play(bandit, rng, count) for bandit in bandits]
    for bandit, goal in zip(bandits, goals, strict=True):
        bandit.wait_for(learned=goal)
        bandit.wait_until_served()


def history():
    rows = [{"context": {"favourite": arm}, "arms": ARMS, "arm": arm, "propensity": 0.5, "reward": 1} for arm in ARMS]
    return {"rows": [{"key": f"row-{at}", "outcome": {"format": 1, **row}} for at, row in enumerate(rows)]}


def open_own_id(bandit, rng, decision_id, **fields):
    request = request_for(bandit.name, rng) | {"decision_id": decision_id, "explain": True, **fields}
    return {"request": request, "answer": ok(bandit.server.http.post("/decide", json=request))}


def open_every_kind(shop, summed, rng, prefix):
    """Each decision's id, by kind."""

    def decide(**fields):
        return shop.decide(request_for("shop", rng)["context"], **{"baseline": "red"} | fields)

    made = {
        "plain": decide(),
        "public": decide(),
        "rewarded": decide(),
        "voided": decide(),
        "deferred": decide(deferred=True),
        "activated": decide(deferred=True, slots=2, baseline=["red"]),
        "keyed": decide(rollout_key=f"{prefix}-user"),
        "described": decide(arms=["red", {"id": 7, "features": {"price": 70, "batch": prefix}}]),
        "slate": decide(slots=3, slot_names=["top", "middle", "end"], exclude=[["blue"], [], []], baseline=["red"]),
        "summed": summed.decide({"favourite": "red"}),
    }
    shop.reward(made["rewarded"], 5)
    shop.reward(made["slate"], 1, slot="middle")
    summed.reward(made["summed"], 2, reward_id="first")
    ok(shop.server.http.post("/void", json={"decision_id": made["voided"]["decision_id"]}))
    ok(shop.server.http.post("/activate", json={"decision_id": made["activated"]["decision_id"], "slots": [0]}))
    return {kind: decision["decision_id"] for kind, decision in made.items()}


def predictions(bandit):
    rng, found = random.Random(1), []
    fields = ["scores"] if bandit.name in SAMPLING_POLICIES else ["scores", "probabilities"]
    for arms in (None, None, None, ["red", "blue", {"id": "new", "features": {"tone": "green", "price": 1}}]):
        trial = {"context": request_for(bandit.name, rng)["context"], "arms": arms}
        answers = [ok(bandit.server.http.post(f"{bandit.path}/preview", json=trial)) for _ in range(10)]
        kept = [{field: answer[field] for field in fields} for answer in answers]
        by_arm = zip(*(answer["scores"].values() for answer in answers), strict=True)
        spread = max(max(scores) - min(scores) for scores in by_arm)
        # Only this policy's scores are a mean over random draws.
        assert bandit.name == "bayes-by-backprop" or kept == kept[:1] * len(kept), f"{bandit.name} is random."
        found.append({"trial": trial, "answer": kept[0], "spread": spread})
    return found


def observed(bandit):
    view = bandit.view()
    counts = {field: view[field] for field in ("stats", "model_version", "committee")}
    return counts | {"predictions": predictions(bandit)}


def configuration(bandit):
    read_only = {"name", "model_version", "stats", "committee", "learner_error", "findings", "lift", "activity"}
    read_only |= {"arm_count", "retraining", "lift_by_metric", "lift_in_worth"}
    return {field: value for field, value in bandit.view().items() if field not in read_only}


class SqliteData:
    def __init__(self, folder):
        self.folder, self.flags = folder, ["--data-dir", folder]

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder)


class RedisData:
    def __init__(self, server):
        self.server, self.flags = server, ["--redis-url", server.url]

    def copy_to(self, folder):
        self.server.client.save()
        folder.mkdir()
        shutil.copy(self.server.folder / "dump.rdb", folder)


@contextmanager
def empty_store(store, scratch):
    if store == "sqlite":
        yield SqliteData(scratch / "data")
        return
    # Redis's own compression would hide the repeated arrays from the archive's.
    with RedisServer(scratch / "redis", "--rdbcompression", "no") as redis:
        yield RedisData(redis)


@contextmanager
def serving(data, scratch, names, *flags):
    with Server([*data.flags, "--checkpoint-seconds", 1, "--save-model-seconds", 1e12, *flags], scratch) as server:
        yield server, {name: Bandit(server, name) for name in names}
        assert server.stop() == 0


def train(server, bandits, configs, set_time, rng):
    for name, bandit in bandits.items():
        bandit.put(**configs[name], feedback={"window_seconds": 60})
    set_time(START_MS)
    for bandit in bandits.values():
        ok(server.http.post(f"{bandit.path}/history", json=history()))
        bandit.wait_for(learned=len(ARMS))
        bandit.wait_until_served()
    for _ in range(LESSONS):
        teach(bandits.values(), rng, LESSON_SIZE)
    bandits["shop"].decide(baseline="red")
    set_time(START_MS + 120_000)
    bandits["shop"].wait_for(expired=1)
    # Two days on, all of this is past retention.
    set_time(START_MS + 2 * DAY_MS)
    for name, bandit in bandits.items():
        eventually(lambda path=bandit.path: not server.http.get(f"{path}/outcomes").content)
        rules = {"aggregate": "sum", "on_silence": 0} if name == "summed" else {}
        ok(server.http.patch(bandit.path, json={"feedback": LONGEST_WINDOW | rules}))


def export_command(bandit, path):
    return [sys.executable, "-m", "banditd", "export", bandit.name, "--url", bandit.server.url, "--out", path]


def write_store(data, configs, set_time, scratch, folder, exports):
    rng, expected = random.Random(0), {name: {} for name in configs}
    (folder / "models").mkdir(parents=True)

    with serving(data, scratch, configs) as (server, bandits):
        train(server, bandits, configs, set_time, rng)
        for name, bandit in bandits.items():
            model = server.http.get(f"{bandit.path}/model").raise_for_status().content
            (folder / "models" / f"{name}.model").write_bytes(model)
            expected[name] |= {"config": configuration(bandit), "saved": observed(bandit)}
            expected[name]["saved_models"] = ok(server.http.get(f"{bandit.path}/models"))["models"]
            expected[name]["own_ids"] = [open_own_id(bandit, rng, "before-checkpoint")]
        open_ids = {"before_checkpoint": open_every_kind(bandits["shop"], bandits["summed"], rng, "before")}
        bandits["shop"].wait_for(learned=expected["shop"]["saved"]["stats"]["learned"] + 2)

    # With no learner, what follows stays in the log, after the last checkpoint.
    with serving(data, scratch, configs, "--role", "decider") as (server, bandits):
        open_ids["after_checkpoint"] = open_every_kind(bandits["shop"], bandits["summed"], rng, "after")
        rewarded = play(bandits["shop"], rng, 30) + 2
        for name, bandit in bandits.items():
            expected[name]["own_ids"].append(open_own_id(bandit, rng, "after-checkpoint"))
            expected[name]["stored"] = observed(bandit)
    data.copy_to(folder / "data")

    with serving(data, scratch, configs) as (server, bandits):
        bandits["shop"].wait_for(learned=expected["shop"]["stored"]["stats"]["learned"] + rewarded)
        for name, bandit in bandits.items():
            server.http.get(f"{bandit.path}/model").raise_for_status()  # It answers once the log has been read.
            bandit.wait_until_served()
            expected[name]["caught_up"] = observed(bandit)
        outcomes = list(map(json.loads, server.http.get("/bandits/shop/outcomes").text.splitlines()))
        for path in exports:
            subprocess.run(export_command(bandits["shop"], path), check=True)
    return {"bandits": expected, "open_ids": open_ids, "outcomes": outcomes}


def evaluation_of(path):
    command = [sys.executable, "-m", "banditd", "evaluate", path, "--policy", "arm:red", "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def exports_in(out):
    return [out / f"outcomes.{suffix}" for suffix in ("jsonl", "parquet", "dsjson")]


def write_folder(out, stored, expected):
    """`stored` has a folder for each key of `expected`."""
    with tarfile.open(out / "stored.tar.xz", "w:xz", preset=9) as archive:
        for name in expected:
            archive.add(stored / name, name, filter=without_owner)
    evaluations = {path.name: evaluation_of(path) for path in exports_in(out)}
    (out / "expected.json").write_text(json.dumps(expected | {"exports": evaluations}, separators=(",", ":")) + "\n")
