"""A user's program, written against the second release. It must run unchanged on every later one.

    python program.py calls URL     the calls, routes and metrics that the first release lacked, and their commands
    python program.py commands      the other new commands, flags and settings
    python program.py in-process    `Bandit`

It reads BANDITD_API_KEY and BANDITD_ADMIN_KEY, and writes files into the current folder. It imports nothing from the
first release's program, since neither may change.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from banditd import AsyncClient, Bandit, Client, ServiceError

API_KEY, ADMIN_KEY = os.environ["BANDITD_API_KEY"], os.environ["BANDITD_ADMIN_KEY"]
BANDITD = [sys.executable, "-m", "banditd"]
PATH = "/bandits/program"
ARMS = [{"id": arm, "features": {"kind": kind}} for arm, kind in [("a", "hat"), ("b", "hat"), ("c", "shoe")]]
CONFIG = {
    "arms": ARMS,
    "policy": {"name": "thompson", "half_life": 1000},
    "reward_range": [0, 100],
    "sticky_seconds": 3600,
    "objective": {"revenue": 1},
    "metrics": ["revenue", "click"],
    "shortlist": 10,
}
RULES = {
    "value": 2,
    "cost": 0.1,
    "min_share": 0.1,
    "max_share": 0.9,
    "budget": {"limit": 1000, "per": "total", "of": "impressions"},
    "starts": "2020-01-01T00:00:00Z",
    "ends": "2300-01-01T00:00:00Z",
    "enabled": True,
    "when": {"country": ["FR"]},
}
REPORT = (
    "metric metrics outcomes since segments_since arms best_arm groups segments importance features example_context"
)


def wait_for(check):
    give_up = time.monotonic() + 180
    while not (result := check()):
        assert time.monotonic() < give_up, "Waited too long."
        time.sleep(0.05)
    return result


def answer(response, status=200):
    assert response.status_code == status, f"{response.url}: {response.status_code} {response.text}"
    return response.json()


def refused(response, status, code):
    error = answer(response, status)["error"]
    assert error["code"] == code and error["message"], error


def has(found, names):
    assert not (missing := set(names.split()) - set(found)), missing


def run(arguments):
    return subprocess.run([*BANDITD, *arguments.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def connect(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)


def error_of(kind, call, *arguments, **fields):
    try:
        call(*arguments, **fields)
    except kind as error:
        return error
    raise AssertionError("The call did not fail.")


def use_units(http, admin):
    def decide(**fields):
        return answer(http.post("/decide", json={"bandit": "program", "context": {"device": "phone"}, **fields}))

    def reward(**fields):
        return answer(http.post("/reward", json={"bandit": "program", **fields}))["status"]

    first, again = decide(unit=7), decide(unit="7")
    assert (first["repeat"], again["repeat"], again["decision_id"]) == (False, True, first["decision_id"])
    assert reward(unit=7, metrics={"revenue": 59, "click": 1}, reward_id="order") == "accepted"
    assert reward(unit=7, arm=first["arm"], metrics={"revenue": 59}) == "duplicate"
    assert reward(unit="nobody", reward=1) == "unmatched"
    narrowed = decide(unit="other", where={"kind": ["hat"]}, without=["a"])
    assert narrowed["arm"] == "b"
    assert reward(decision_id=narrowed["decision_id"], metrics={"revenue": 0}) == "accepted"
    assert decide(arms=[{"id": "own", "value": 2, "cost": 0.5}])["arm"] == "own"
    many = {"bandit": "program", "unit": 7, "metrics": {f"metric-{at}": 1 for at in range(16)}}
    refused(http.post("/reward", json=many), 422, "too_many_metrics")

    outcome = {"format": 1, "arms": ["a", "b"], "arm": "a", "reward": 0, "unit": 7, "metrics": {"revenue": 3}}
    for row, accepted in [({"key": "old"}, 1), ({"key": "new", "former_key": "old"}, 0)]:
        imported = answer(admin.post(f"{PATH}/history", json={"rows": [row | {"outcome": outcome}]}))
        assert imported["accepted"] == accepted
    wait_for(lambda: answer(admin.get(PATH))["stats"]["learned"] == 3)
    view = answer(admin.get(PATH))
    has(view, "arm_count retraining lift_by_metric lift_in_worth " + " ".join(CONFIG))
    assert view["stats"]["unmatched"] == 1

    (row,) = map(json.loads, admin.get(f"{PATH}/outcomes?limit=1").text.splitlines())
    assert (row["unit"], row["metrics"], row["reward"]) == (7, {"revenue": 59, "click": 1}, 59) and row["origin"]
    rest = admin.get(f"{PATH}/outcomes", params={"after": row["cursor"], "skip_gap": True}).text.splitlines()
    assert [json.loads(line)["id"] for line in rest] == [narrowed["decision_id"]]
    assert not admin.get(f"{PATH}/outcomes?final=true").raise_for_status().text

    refused(http.delete("/units/7"), 403, "forbidden")
    forgotten = answer(admin.delete("/units/7"))
    assert (forgotten["entries"], forgotten["sticky_decisions"]) == (2, 1)
    assert not decide(unit=7)["repeat"]


def use_catalogue(http, admin):
    edit = {"upsert": [{"id": "d", **RULES}, {"id": "a", "cost": 0.2}], "remove": ["c"]}
    for query in ("?dry_run=true", ""):
        edited = answer(admin.patch(f"{PATH}/arms{query}", json=edit))
        assert [edited[count] for count in ("added", "changed", "removed", "arm_count")] == [1, 1, 1, 3]
    page = answer(http.get(f"{PATH}/arms?limit=2"))
    assert [arm["id"] for arm in page["arms"]] == ["a", "b"]
    (arm,) = answer(http.get(f"{PATH}/arms", params={"after": page["next"]}))["arms"]
    has(arm, "id spent share value cost min_share max_share budget starts ends when")

    request = {"bandit": "program", "context": {"country": "FR"}, "without": ["a", "b", "c"]}
    wait_for(lambda: http.post("/decide", json=request).json().get("arm") == "d")
    refused(http.post("/decide", json=request | {"context": {"country": "DE"}}), 422, "no_arms")
    overbooked = [{"id": arm, "min_share": 0.6} for arm in "ab"]
    refused(admin.patch(f"{PATH}/arms", json={"upsert": overbooked}), 422, "rule_unmet")
    valued = {"policy": {"name": "linucb"}, "arms": [{"id": "a", "value": 2}]}
    refused(admin.put("/bandits/valued", json=valued), 422, "rule_unsupported")


def use_report(http):
    wait_for(lambda: answer(http.get(f"{PATH}/report"))["outcomes"] >= 3)
    question = {"by": "device", "metric": "click", "since": "2020-01-01T00:00:00Z", "arm": "b", "limit": 5}
    has(answer(http.get(f"{PATH}/report", params=question)), REPORT)
    has(answer(http.get(f"{PATH}/report"))["arms"][0], "arm shown mean if_always_shown")
    has(answer(http.post(f"{PATH}/preview", json={"context": {"device": "phone"}})), "influences")


def use_openfeature(http):
    flags, context = "/ofrep/v1/evaluate/flags", {"targetingKey": "visitor", "banditd_baseline": "a", "age": 31}
    first, again = (answer(http.post(f"{flags}/program", json={"context": context})) for _ in range(2))
    assert (first["key"], first["reason"], first["variant"]) == ("program", "SPLIT", first["value"])
    has(first["metadata"], "decision_id propensity model_version logged source repeat")
    assert again["value"] == first["value"] and again["metadata"]["repeat"]
    assert answer(http.post(f"{flags}/program", json={"context": {}}), 400)["errorCode"] == "TARGETING_KEY_MISSING"
    assert answer(http.post(f"{flags}/nobody", json={"context": context}), 404)["errorCode"] == "FLAG_NOT_FOUND"
    answer(http.post(flags, json={"context": context}), 400)


def use_client(url):
    with Client(url, api_key=API_KEY, bandit="program", timeout=60) as client:
        decision = client.decide({"age": 30}, unit="client", where={"kind": ["hat"]}, without=["a"])
        assert (decision.arm, decision.repeat) == ("b", False)
        again = client.decide(unit="client")
        assert (again.id, again.repeat) == (decision.id, True)
        assert client.reward(decision, metrics={"click": 1}) == "accepted"
        assert client.reward(unit="client", metrics={"revenue": 5}, arm="b", reward_id="order") == "accepted"
        assert client.reward(unit="nobody", reward=1, bandit="program") == "unmatched"
        assert error_of(ServiceError, client.decide, where={"kind": ["coat"]}).code == "no_arms"


async def use_async_client(url):
    async with AsyncClient(url, api_key=API_KEY, bandit="program", timeout=60) as client:
        decision = await client.decide({"age": 30}, unit="async", where={"kind": ["hat"]}, without=["b"])
        assert decision.arm == "a" and (await client.decide(unit="async")).repeat
        assert await client.reward(decision, metrics={"click": 1}) == "accepted"
        assert await client.reward(unit="async", metrics={"revenue": 5}, arm="a") == "accepted"


def use_server_commands(url, admin):
    has(json.loads(run(f"report program --url {url} --by device --metric click --since 7d --arm-id b --json")), REPORT)
    run(f"export program --url {url} --out program.jsonl.gz")
    assert json.loads(run("evaluate program.jsonl.gz --policy uniform --objective revenue=1 --worth --json"))["rows"]

    Path("items.csv").write_text(
        "sku,title,zone,note,price,value,min_share,budget,budget_per,ends,when.country\n"
        "007,Rain boots,1,x,39.5,4,0.2,10000,day,2299-01-31T18:00:00,FR|BE\n"
        "008,Sun hat,2,y,12,,,,,,\n"
    )
    load = f"arms program items.csv --url {url} --sync --id sku --timezone UTC --ignore note --categorical zone"
    for flags, ids in [("--dry-run", ["a", "b", "d"]), ("--decimal .", ["007", "008"])]:
        run(f"{load} {flags}")
        assert [arm["id"] for arm in answer(admin.get(f"{PATH}/arms"))["arms"]] == ids


def use_retraining(admin):
    learned, change = answer(admin.get(PATH))["stats"]["learned"], {"objective": {"click": 1}}
    refused(admin.patch(PATH, json=change), 409, "would_discard_learning")
    assert answer(admin.patch(f"{PATH}?retrain=true", json=change))["objective"] == {"click": 1}
    wait_for(lambda: answer(admin.get(PATH))["retraining"] is None)
    assert answer(admin.put(f"{PATH}?retrain=true", json=CONFIG))["stats"]["learned"] >= learned > 0


def calls(url):
    with connect(url, ADMIN_KEY) as admin, connect(url, API_KEY) as caller:
        answer(admin.put(PATH, json=CONFIG))
        use_units(caller, admin)
        use_catalogue(caller, admin)
        use_report(caller)
        use_openfeature(caller)
        use_client(url)
        asyncio.run(use_async_client(url))
        use_server_commands(url, admin)
        use_retraining(admin)
        metrics = caller.get("/metrics").raise_for_status().text
        for name in ("repeated_decisions_total", "store_full", "clock_lead_seconds"):
            assert f'banditd_{name}{{bandit="program"}}' in metrics, name
        assert "banditd_fallback_decisions_total" in metrics
        answer(admin.delete(PATH))


@contextmanager
def serving(flags):
    """`flags` end with one that takes a port. Gives that port's address once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([*BANDITD, "serve", *flags.split(), str(port)]) as process:
        try:
            with connect(url := f"http://127.0.0.1:{port}") as http:

                def is_ready():
                    assert process.poll() is None
                    with suppress(httpx.TransportError):
                        return http.get("/readyz").is_success

                wait_for(is_ready)
            yield url
        finally:
            process.terminate()


def commands():
    rows = [f"{'ab'[row % 2]},{'1' if row % 3 else ''},0{100 + row % 4}" for row in range(60)]
    Path("trial.csv").write_text("\n".join(["variant,click,code", *rows]))
    table = "trial.csv --arm variant --reward click --propensity uniform --numeric code --blank-reward 0"
    assert json.loads(run(f"report {table} --by code --format json"))["outcomes"] == 60
    assert "shown" in run(f"report {table} --format csv").splitlines()[0]
    assert json.loads(run(f"evaluate {table} --policy thompson --keep-order --json"))["rows"] == 60

    Path("keys.toml").write_text('[keys.shop]\nsecret = "shop-secret"\nrole = "admin"\nbandits = ["shop-*"]\n')
    flags = "--keys-file keys.toml --allowed-hosts shop.example --drain-seconds 0 --max-queued-calls 64"
    with serving(f"{flags} --max-catalogue-arms 2 --role decider --port") as url, connect(url, "shop-secret") as http:
        answer(http.put("/bandits/shop-home", json={"arms": ["a", "b"]}, headers={"Host": "shop.example"}))
        refused(http.patch("/bandits/shop-home/arms", json={"upsert": [{"id": "c"}]}), 422, "limit_exceeded")
        refused(http.get("/bandits/default"), 403, "forbidden")
        refused(http.get("/bandits/shop-home", headers={"Host": "other.example"}), 403, "forbidden_host")
    with serving("--role learner --learner-port") as url, connect(url) as http:
        assert http.get("/healthz").is_success and "banditd_store_up 1" in http.get("/metrics").text


def in_process():
    fields = {name: CONFIG[name] for name in ("policy", "reward_range", "objective", "sticky_seconds", "shortlist")}
    bandit = Bandit(ARMS, seed=1, min_exploration=0.1, **fields)
    decision = bandit.decide({"age": 30}, unit=7, where={"kind": ["hat"]}, without=["a"])
    assert (decision.arm, decision.propensity, decision.slate) == ("b", 1, [("b", 1)])
    assert decision.probabilities == {"b": 1} and set(decision.scores) == {"b"}
    assert bandit.decide(unit=7).repeat
    assert bandit.reward(unit=7, arm="b", metrics={"revenue": 5, "click": 1}) == "accepted"
    assert bandit.reward(decision, metrics={"revenue": 5}) == "duplicate"
    assert bandit.reward(unit="nobody", reward=1) == "unmatched"
    slate = bandit.decide([1.5], ["a", "b"], slots=2, exclude=[["a"], []])
    assert [arm for arm, _ in slate.slate] == ["b", "a"]
    assert bandit.reward(slate, metrics={"revenue": 0}, slot=1) == "accepted"
    error_of(ValueError, bandit.reward, slate, 1)

    decisions = bandit.decide_many([{"arms": [arm]} for arm in "abc" * 50])
    bandit.reward_many(decisions, [{"revenue": 90 * (each.arm == "a"), "click": each.arm == "c"} for each in decisions])
    bandit.edit_arms(upsert=[{"id": "d", "enabled": False}], remove=["b"])
    bandit.save("bandit.model")
    bandit = Bandit.load(Path("bandit.model"), seed=2)
    scores = bandit.decide().scores
    assert set(scores) == {"a", "c"} and scores["a"] > scores["c"]
    bandit.retrain(objective={"click": 100}, policy={"name": "linucb"})
    scores = bandit.decide().scores
    assert scores["a"] < scores["c"]

    default = Bandit(arms=["sale", "new"])
    assert default.reward(default.decide({"country": "FR"}), 1) == "accepted"


if __name__ == "__main__":
    {"calls": calls, "commands": commands, "in-process": in_process}[sys.argv[1]](*sys.argv[2:])
    print("Done.")
