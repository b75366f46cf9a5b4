"""A user's program, written against the first release. It must run unchanged on every later one.

    python program.py calls URL    every call, route and metric, and the commands that talk to a server
    python program.py commands     every other command, and every setting

It reads BANDITD_API_KEY and BANDITD_ADMIN_KEY, and writes files into the current folder.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

import banditd.client
from banditd import AsyncClient, Client, Decision, ServiceError, Unreachable

API_KEY, ADMIN_KEY = os.environ["BANDITD_API_KEY"], os.environ["BANDITD_ADMIN_KEY"]
BANDITD = [sys.executable, "-m", "banditd"]
ARMS = ["a", "b", "c"]
CONFIG = {
    "arms": ["a", "b", {"id": "c", "features": {"price": 3}}],
    "policy": {"name": "linucb", "alpha": 0.5},
    "min_exploration": 0.1,
    "reward_range": [0, 2],
    "feedback": {"on_silence": "ignore", "window_seconds": 3600, "aggregate": "first"},
    "reward_activates": True,
    "rollout": 1,
    "public_reward": 1,
}
SLATE = {"slots": 2, "exclude": [["a"], []], "slot_names": ["top", "end"], "baseline": ["b"], "rollout_key": "user"}

# Each sample's name, with its labels.
METRICS = {
    "banditd_decisions_total": {"bandit", "arm"},
    "banditd_rewards_total": {"bandit", "status"},
    "banditd_errors_total": {"code"},
    "banditd_reward_value_bucket": {"bandit", "le"},
    "banditd_request_seconds_bucket": {"route", "le"},
    "banditd_store_up": set(),
    "banditd_learner_lag_events": {"bandit"},
    "banditd_learner_lag_seconds": {"bandit"},
    "banditd_learner_stopped": {"bandit"},
    "banditd_snapshot_age_seconds": {"bandit"},
    "banditd_pending_decisions": {"bandit"},
    "banditd_committee_weight": {"bandit", "member"},
    "banditd_outcomes_total": {"bandit", "result"},
    "banditd_model_rollbacks_total": {"bandit"},
}
# All but port and allow_unauthenticated, which `use_serve` gives, and redis_url, which excludes data_dir.
SETTINGS = {
    "host": "127.0.0.1",
    "data_dir": "data",
    "config": "bandits.toml",
    "workers": 1,
    "role": "decider",
    "api_key": API_KEY,
    "admin_key": ADMIN_KEY,
    "cors_origins": "https://shop.example",
    "redis_replicas": 0,
    "store_timeout_ms": 10_000,
    "checkpoint_seconds": 10,
    "retention_seconds": 3600,
    "saved_models": 2,
    "save_model_seconds": 600,
    "seed": 1,
    "max_backlog": 1000,
    "max_body_bytes": 10_000,
    "max_batch_items": 10,
    "max_batch_bytes": 100_000,
    "max_model_bytes": 1_000_000,
    "max_features": 10,
    "max_nesting": 2,
    "max_arms": 3,
    "max_id_length": 100,
}
TABLE_FLAGS = (
    "--arm shown --reward earned --propensity chance --position place --arms offered "
    "--ignore note --categorical zone --decimal ."
)


def wait_for(check):
    give_up = time.monotonic() + 180
    while not (result := check()):
        assert time.monotonic() < give_up, "Waited too long."
        time.sleep(0.05)
    return result


def answer(response, status=200):
    assert response.status_code == status, f"{response.url}: {response.status_code} {response.text}"
    return response.json() if response.content else None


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


def write_table():
    rows = [f"{ARMS[row % 3]},{row % 2},0.33,{row % 2},a|b|c,row {row},{row % 4},{row / 8}" for row in range(60)]
    Path("table.csv").write_text("\n".join(["shown,earned,chance,place,offered,note,zone,size", *rows]))


def use_traffic_routes(http, stranger):
    def decide(**fields):
        return answer(http.post("/decide", json={"bandit": "program", **fields}))

    def report(path, decision, **fields):
        return http.post(path, json={"decision_id": decision["decision_id"], **fields})

    context = {"country": "FR", "age": 31, "new": True, "tags": ["x"], "taste": [1, 2], "os": {"v": 1}, "none": None}
    first = decide(context=context, arms=["a", 7, {"id": "d", "features": [1.5]}], explain=True)
    has(first, "decision_id arm propensity model_version logged source probabilities scores")
    assert first["logged"] and first["propensity"] == first["probabilities"][str(first["arm"])]
    assert answer(report("/reward", first, reward=9)) == {"status": "accepted", "clipped": True}
    assert answer(report("/reward", first, reward=1)) == {"status": "duplicate"}

    own = decide(context=[0.5, 2], decision_id="order-1")
    assert decide(context=[0.5, 2], decision_id="order-1") == own
    refused(http.post("/decide", json={"bandit": "program", "decision_id": "order-1"}), 409, "decision_id_in_use")
    assert answer(report("/reward", own, reward=0, bandit="program", reward_id="r")) == {"status": "accepted"}

    slate = decide(deferred=True, **SLATE)
    assert len(slate["slate"]) == 2 and slate["slate"][0] == {"arm": slate["arm"], "propensity": slate["propensity"]}
    assert answer(report("/activate", slate, slots=[0, 1])) == {"status": "accepted"}
    refused(report("/reward", slate, reward=1), 422, "slot_required")
    refused(report("/reward", slate, reward=1, slot="side"), 422, "unknown_slot")
    assert answer(report("/reward", slate, reward=1, slot="end")) == {"status": "accepted"}
    assert answer(report("/reward", slate, reward=1, arm=slate["arm"])) == {"status": "accepted"}

    unseen = decide()
    assert answer(report("/void", unseen)) == {"status": "accepted"}
    refused(report("/reward", unseen, reward=1), 410, "decision_voided")

    requests = [{"bandit": "program"}, {"bandit": "program"}, {"bandit": "nobody"}]
    batched, public, failed = answer(http.post("/decide/batch", json={"requests": requests}))["results"]
    assert failed["error"]["code"] == "unknown_bandit"
    rewards = {"requests": [{"decision_id": batched["decision_id"], "reward": 1}]}
    assert answer(http.post("/reward/batch", json=rewards)) == {"results": [{"status": "accepted"}]}
    answer(stranger.post("/reward", json={"decision_id": public["decision_id"], "reward": 1}))

    refused(stranger.post("/decide", json={}), 401, "unauthorized")
    refused(http.delete("/bandits/program"), 403, "forbidden")
    refused(http.post("/decide", content="{"), 400, "malformed_json")
    refused(http.post("/decide", json={"no_such_field": 1}), 422, "invalid_request")
    refused(http.post("/decide", json={"bandit": "program", "arms": []}), 422, "no_arms")
    refused(http.post("/decide", json={"bandit": "program", "arms": [7, "7"]}), 422, "duplicate_arm")
    refused(http.post("/reward", json={"decision_id": "never", "reward": 1}), 404, "unknown_decision")
    refused(http.get("/no-such-route"), 404, "unknown_route")
    refused(http.get("/decide"), 405, "method_not_allowed")


def use_bandit_routes(admin):
    path = "/bandits/program"
    row = {"format": 1, "context": {"age": 20}, "arms": ARMS, "arm": "a", "propensity": 0.5, "reward": 1}
    rows = {"rows": [{"key": "old", "outcome": row}] * 2}
    assert answer(admin.post(f"{path}/history", json=rows)) == {"accepted": 1, "duplicate": 1}
    wait_for(lambda: answer(admin.get(path))["stats"]["learned"] == 7)
    view = answer(admin.get(path))
    has(view, "name model_version stats committee learner_error lift findings activity " + " ".join(CONFIG))
    has(view["stats"], "decisions rewards learned imported pending expired unseen clipped skipped mean_reward")
    has(view["activity"], "reward_over_time arm_shares rewarded_share learner_lag_seconds model_age_seconds")
    has(view["lift"]["baseline"], "measurable verdict")
    assert answer(admin.put(path, json=view))["stats"]["learned"] == 7
    listing = answer(admin.get("/bandits"))
    assert {"default", "program"} <= {each["name"] for each in listing["bandits"]} and listing["unreadable"] == {}

    preview = answer(admin.post(f"{path}/preview", json={"context": {"age": 20}, "arms": ARMS}))
    has(preview, "model_version probabilities scores")
    outcomes = admin.get(f"{path}/outcomes").text.splitlines()
    assert len(outcomes) == 6
    has(json.loads(outcomes[0]), "format id time context arms arm propensity reward model_version probabilities source")

    model = admin.get(f"{path}/model").raise_for_status().content
    assert answer(admin.put(f"{path}/model", content=model))["model_version"] > view["model_version"]
    saved = answer(admin.get(f"{path}/models"))["models"][0]
    has(saved, "model_version time reason")
    answer(admin.post(f"{path}/rollback"))
    answer(admin.post(f"{path}/rollback", json={"model_version": saved["model_version"]}))
    refused(admin.post(f"{path}/rollback", json={"model_version": 10**6}), 404, "unknown_model")
    refused(admin.put("/bandits/default/model", content=model), 409, "model_mismatch")
    refused(admin.patch(path, json={"policy": {"name": "uniform"}}), 409, "would_discard_learning")
    refused(admin.put("/bandits/other", json={"policy": {"name": "none"}}), 422, "unknown_policy")

    assert answer(admin.patch(path, json={"rollout": 0.5}))["rollout"] == 0.5
    refused(admin.post("/decide", json={"bandit": "program"}), 422, "baseline_required")
    answer(admin.patch(path, json={"rollout": 1}))


def use_operations_routes(http):
    for path in ("/healthz", "/readyz", "/", "/docs"):
        assert http.get(path).status_code == 200, path
    has(answer(http.get("/openapi.json"))["paths"], "/decide /reward /bandits/{name}")

    text = http.get("/metrics").raise_for_status().text
    samples = re.findall(r"^(\w+)(\S*)", text, re.MULTILINE)
    labels = {name: set(re.findall(r'(\w+)="', rest)) for name, rest in samples}
    for name, wanted in METRICS.items():
        assert name in labels and wanted <= labels[name], name
    # This one is declared, but has no sample until a store fails.
    assert "banditd_unlogged_decisions_total" in text


def use_personalizer_routes(url):
    actions = [{"id": arm, "features": [{"tone": arm}]} for arm in ARMS]
    event = {"actions": actions, "contextFeatures": [{"weather": "rain"}], "deferActivation": True}
    slots = [{"id": arm, "baselineAction": arm, "features": [{"at": arm}], "excludedActions": ["c"]} for arm in "ab"]
    for at, prefix in enumerate(("/personalizer/v1.0", "/personalizer", "/bandits/program/personalizer/v1.0")):
        with connect(url + prefix) as http:
            http.headers["Ocp-Apim-Subscription-Key"] = ADMIN_KEY
            ranked = answer(http.post("/rank", json=event | {"eventId": f"e{at}", "excludedActions": ["c"]}), 201)
            assert ranked["eventId"] == f"e{at}" and ranked["rewardActionId"] == ranked["ranking"][0]["id"]
            assert ranked["ranking"][-1] == {"id": "c", "probability": 0}
            answer(http.post(f"/events/e{at}/activate"), 204)
            answer(http.post(f"/events/e{at}/reward", json={"value": 1}), 204)
            refused(http.post("/events/never/reward", json={"value": 1}), 404, "ResourceNotFound")

            page = answer(http.post("/multislot/rank", json=event | {"slots": slots}), 201)
            assert {slot["rewardActionId"] for slot in page["slots"]} == {"a", "b"}
            path = f"/multislot/events/{page['eventId']}"
            answer(http.post(f"{path}/activate"), 204)
            answer(http.post(f"{path}/reward", json={"reward": [{"slotId": "b", "value": 1}]}), 204)

            settings = answer(http.get("/configurations/service"))
            has(settings, "rewardWaitTime defaultReward rewardAggregation explorationPercentage learningMode")
            changed = answer(http.put("/configurations/service", json=settings | {"explorationPercentage": 0.2}))
            assert changed["explorationPercentage"] == 0.2


def use_client(url):
    for name in ("AsyncClient", "Client", "Decision", "ServiceError", "Unreachable"):
        assert getattr(banditd.client, name) is getattr(banditd, name)

    with Client(url, api_key=API_KEY, bandit="program", timeout=60) as client:
        decision = client.decide({"age": 30}, ARMS, fallback="a", decision_id="order-2", explain=True)
        assert isinstance(decision, Decision) and decision.logged and not decision.is_fallback
        assert (decision.id, decision.bandit, decision.source) == ("order-2", "program", "policy")
        assert decision.propensity == decision.probabilities[decision.arm] and set(decision.scores) == set(ARMS)
        assert decision.model_version > 0
        assert client.reward(decision, 1, reward_id=1) == "accepted"
        assert client.reward("order-2", reward=1, bandit="program") == "duplicate"
        slate = client.decide(context=[1.0], arms=ARMS, bandit="program", deferred=True, **SLATE)
        assert client.activate(slate, slots=[0], bandit="program") == "accepted"
        assert client.reward(slate.id, 1, slot="top") == "accepted"
        arm, propensity = slate.slate[1]
        assert (arm, propensity) == (slate.slate[1].arm, slate.slate[1].propensity)
        assert client.reward(slate, 0, arm=arm) == "accepted"
        assert client.void(client.decide(public=True), bandit="program") == "accepted"
        error = error_of(client.decide, bandit="nobody")
        assert (error.code, error.status) == ("unknown_bandit", 404) and error.message in str(error)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
        assert isinstance(error_of(client.decide), Unreachable)
        fallback = client.decide(fallback=["b", {"id": "a"}], slots=2)
        assert fallback.is_fallback and fallback.source == "fallback"
        assert (fallback.arm, fallback.propensity, fallback.logged) == ("b", None, False)
        assert client.reward(fallback, 1) == "skipped"
        client.close()


def error_of(call, **arguments):
    try:
        call(**arguments)
    except ServiceError as error:
        return error
    raise AssertionError("The call did not fail.")


async def use_async_client(url):
    async with AsyncClient(url, api_key=API_KEY, bandit="program", timeout=60) as client:
        slate = await client.decide({"age": 30}, ARMS, fallback=ARMS, explain=True, deferred=True, **SLATE)
        assert await client.activate(slate, slots=[0, 1]) == "accepted"
        assert await client.reward(slate, 1, slot=0, reward_id="click") == "accepted"
        assert await client.void(await client.decide(decision_id="order-3")) == "accepted"
    await AsyncClient(url).aclose()


def use_server_commands(url, admin):
    assert "program" in run(f"status --url {url}")
    has(json.loads(run(f"status --url {url} --json")), "bandits unreadable")
    run(f"export program --url {url} --out exported --format dsjson")
    assert "_label_cost" in Path("exported").read_text()
    write_table()
    before = answer(admin.get("/bandits/program"))["stats"]["imported"]
    run(f"import program table.csv --url {url} --clip {TABLE_FLAGS}")
    assert answer(admin.get("/bandits/program"))["stats"]["imported"] == before + 60
    replayed = json.loads(run(f"replay covertype-sample --policy uniform --rounds 20 --batch 10 --url {url} --json"))
    assert (replayed["rounds"], replayed["unlogged"]) == (20, 0)


def calls(url):
    with connect(url, ADMIN_KEY) as admin, connect(url, API_KEY) as caller, connect(url) as stranger:
        answer(admin.put("/bandits/program", json=CONFIG))
        use_traffic_routes(caller, stranger)
        use_bandit_routes(admin)
        use_client(url)
        asyncio.run(use_async_client(url))
        use_server_commands(url, admin)
        use_personalizer_routes(url)
        answer(admin.put("/bandits/program?reset=true", json={"policy": {"name": "neuralbandit2"}}))
        decision = answer(caller.post("/decide", json={"bandit": "program", "arms": ARMS}))
        answer(caller.post("/reward", json={"decision_id": decision["decision_id"], "reward": 1}))
        wait_for(lambda: answer(admin.get("/bandits/program"))["committee"])
        use_operations_routes(admin)
        assert answer(admin.patch("/bandits/program?reset=true", json={}))["stats"]["decisions"] == 0
        answer(admin.delete("/bandits/program"))
        refused(admin.get("/bandits/program"), 404, "unknown_bandit")


@contextmanager
def running(arguments, variables):
    """A command that listens, once it is ready: a client for it, and its output."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    output = Path(f"{arguments[0]}.log")
    with output.open("w") as log:
        command = [*BANDITD, *arguments, "--port", str(port)]
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
    try:
        with connect(f"http://127.0.0.1:{port}", ADMIN_KEY) as http:

            def is_ready():
                assert process.poll() is None, output.read_text()
                with suppress(httpx.TransportError):
                    return http.get("/readyz").is_success

            wait_for(is_ready)
            yield http, output
    finally:
        process.terminate()
        process.wait()


def use_serve():
    Path("bandits.toml").write_text('[bandits.home]\narms = ["a", "b"]\npolicy = {name = "uniform"}\n')
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    others = {"port": 1, "allow_unauthenticated": "true", "redis_url": "", "datasets": "datasets", "misspelt": 1}
    variables = {f"BANDITD_{name.upper()}": str(value) for name, value in (SETTINGS | others).items()}
    with running(["serve", *flags, "--allow-unauthenticated"], variables) as (http, output):
        assert re.findall(r"(BANDITD_\w+) is not a setting", output.read_text()) == ["BANDITD_MISSPELT"]
        decided = http.post("/decide", json={"bandit": "home"}, headers={"Origin": SETTINGS["cors_origins"]})
        assert answer(decided)["arm"] in ("a", "b")
        assert decided.headers["access-control-allow-origin"] == SETTINGS["cors_origins"]
        refused(http.post("/decide", json={"bandit": "home", "arms": [1, 2, 3, 4]}), 422, "limit_exceeded")
        refused(http.post("/decide", content=" " * 10_001), 413, "body_too_large")


def commands():
    assert run("--version").startswith("banditd ")
    has(re.findall(r"\w+", run("-h")), "serve status demo replay reproduce export evaluate import")
    # These cannot run here: one needs a Redis, and the other downloads its data.
    assert "--redis-url" in run("serve --help")
    has(re.findall(r"[\w-]+", run("reproduce --help")), "committee deep --out --runs --rounds --jobs")

    write_table()
    evaluated = json.loads(run(f"evaluate table.csv --policy linucb --set alpha=2 --seed 1 --json {TABLE_FLAGS}"))
    has(evaluated, "policy rows effective_sample_size ips snips dr observed gain verdict reason warnings assumptions")
    assert evaluated["rows"] == 60
    replayed = run(
        "replay table.csv --label shown --no-shuffle --categorical zone --decimal . --policy linucb --set alpha=2 "
        "--rounds 60 --seed 1 --runs 2 --drift-every 30 --batch 5 --plot curves.svg --json"
    )
    has(json.loads(replayed), "policy rounds runs mean_reward final_reward best_arm_rate regret latency_ms")
    assert "<svg" in Path("curves.svg").read_text()

    use_serve()
    with running(["demo"], {}) as (http, output):
        wait_for(lambda: "Dashboard: " in output.read_text())
        assert answer(http.get("/bandits/forest"))["arms"]


if __name__ == "__main__":
    {"calls": calls, "commands": commands}[sys.argv[1]](*sys.argv[2:])
