"""A real Prometheus scrapes the chart's pods with a key, and answers the alerts and the Grafana dashboard."""

import json
import math
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from loadtest.load.ports import free_port
from support.calls import Bandit
from support.chart import rendered
from support.keys import bearer, key_table
from support.pods import Pod
from support.programs import require
from support.servers import RedisServer, eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana.json").read_text("utf-8"))
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = {"$job": "banditd", "$bandit": "shop", "$__rate_interval": "5m"}
CONFIG = "".join(f'[bandits.{name}]\narms = ["a"]\npolicy = {{ name = "uniform" }}\n' for name in ("default", "shop"))
KEYS = {"keys.toml": key_table("shop", bandits="shop") + key_table("prometheus"), "metrics-key": "prometheus-secret"}


@pytest.fixture(scope="module")
def objects():
    values = {"keysSecret": "keys", "config": CONFIG, "podMonitor": {"enabled": True}}
    values |= {"decider": {"port": free_port()}, "learner": {"port": free_port()}}
    return rendered(values | {"settings": {"store_timeout_ms": 10_000}})


@pytest.fixture(scope="module")
def pods(objects, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder / "redis"))
        sources = {
            ("Secret", "banditd"): {"BANDITD_REDIS_URL": redis.url, "BANDITD_API_KEY": "variable-secret"},
            ("Secret", "keys"): KEYS,
            ("ConfigMap", "banditd"): objects["ConfigMap", "banditd"]["data"],
        }
        pods = [
            Pod(objects["Deployment", f"banditd-{role}"], folder / role, sources, {}) for role in ("decider", "learner")
        ]
        for pod in pods:
            stack.callback(pod.launch().kill)
        yield [pod.wait_until_ready() for pod in pods]


@contextmanager
def scraping(objects, pods, folder):
    """With the job that the Operator would make of the PodMonitor. Gives a function that calls Prometheus's API."""
    monitor = objects["PodMonitor", "banditd"]["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    templates = [each["spec"]["template"] for (kind, _), each in objects.items() if kind == "Deployment"]
    assert all(monitor["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items() for each in templates)
    assert all(pod.container["ports"][0]["name"] == endpoint["port"] for pod in pods)
    assert endpoint["authorization"]["credentials"]["name"] == "keys"
    job = {
        "job_name": templates[0]["metadata"]["labels"][monitor["jobLabel"]],
        "authorization": {"credentials": KEYS[endpoint["authorization"]["credentials"]["key"]]},
        "static_configs": [{"targets": [pod.url.removeprefix("http://") for pod in pods]}],
    }
    config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": [job]}
    (folder / "config.yml").write_text(json.dumps(config | {"rule_files": [str(DEPLOY / "alerts.yml")]}))
    address = f"127.0.0.1:{free_port()}"
    command = [require("prometheus", "apt-get install prometheus"), "--config.file=config.yml"]
    command += [f"--web.listen-address={address}", "--storage.tsdb.path=data", "--log.level=warn"]
    with (
        subprocess.Popen(command, cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get("/-/ready").is_success

        def ask(route, **parameters):
            answer = http.get(f"/api/v1/{route}", params=parameters)
            assert answer.is_success, answer.text
            return answer.json()["data"]

        try:
            eventually(is_ready)
            yield ask
        finally:
            process.kill()


def filled(query):
    return re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], query)


def test_both_roles_take_the_same_keys_for_their_metrics(pods):
    for pod in pods:
        keyless, shop, *others = (
            pod.http.get("/metrics", headers=key) for key in ({}, *map(bearer, ("shop", "prometheus", "variable")))
        )
        assert keyless.status_code == 401
        assert 'bandit="shop"' in shop.text and 'bandit="default"' not in shop.text
        assert all('bandit="default"' in answer.text for answer in others)


def test_the_dashboard_names_only_metrics_that_the_service_has(pods):
    """A query that fills in zeros would hide a misspelt name."""
    exposed = re.findall(r"# TYPE (\w+)", pods[0].http.get("/metrics", headers=bearer("prometheus")).text)
    named = re.findall(r"(banditd_\w+?)(?:_bucket|_count|_sum)?\b", json.dumps(DASHBOARD))
    assert named and set(named) <= set(exposed)


def test_every_query_has_an_answer_and_the_last_decider_is_missed(objects, pods, tmp_path):
    decider, shop, start = pods[0], Bandit(pods[0], "shop"), time.time()
    decider.http.headers.update(bearer("shop"))
    with scraping(objects, pods, tmp_path) as ask:

        def now(query):
            return ask("query", query=filled(query))["result"]

        def traffic_shows():
            shop.reward(shop.decide(), 1)
            assert shop.try_reward({"decision_id": "never-made"}, 1).status_code == 404
            return now("min(count_over_time(banditd_errors_total[5m])) > 2 and sum(up) == 2")

        eventually(traffic_shows)
        (rule,) = (
            rule
            for rule in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
            if rule["alert"] == "BanditdDown"
        )
        assert (now(rule["expr"]), now(TARGETS[0]["expr"])[0]["value"][1]) == ([], "1")
        decider.kill()
        eventually(lambda: now(rule["expr"]) and now('ALERTS{alertname="BanditdDown"}'))
        assert (now("sum(up)")[0]["value"][1], now(TARGETS[0]["expr"])[0]["value"][1]) == ("1", "0")

        for target in TARGETS:
            lines = ask("query_range", query=filled(target["expr"]), start=start, end=time.time() + 1, step=0.5)
            assert any(math.isfinite(float(y)) for line in lines["result"] for _, y in line["values"]), target
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert all(line["metric"].keys() == legend for line in lines["result"]), target
        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert VARIABLES[f"${variable['name']}"] in ask(f"label/{label}/values", **{"match[]": filled(series)})
