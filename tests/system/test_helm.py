"""The Helm chart, with no cluster: helm checks it, and its containers run as local processes on a real Redis."""

import json
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from loadtest.load.ports import free_port
from support.calls import Bandit
from support.pods import Pod, project
from support.programs import require
from support.servers import RedisServer, clean_environment, eventually, paused

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/banditd"
CONFIG = "".join(f'[bandits.{name}]\narms = ["a"]\npolicy = {{ name = "uniform" }}\n' for name in ("default", "shop"))
EVERY_OPTION = {
    "image": {"tag": 2, "pullSecrets": [{"name": "pull"}], "kernelCpu": "generic"},
    "keysSecret": "keys",
    "config": CONFIG,
    "settings": {"max_backlog": 2_000_000, "cors-origins": ["https://a.example", "https://b.example"], "seed": None},
    "decider": {"replicas": None, "maxUnavailable": "25%", "tolerations": [{"operator": "Exists"}]},
    "learner": {"replicas": 0},
    "podAnnotations": {"prometheus.io/scrape": "false"},
    "extraVolumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
}
# The Dockerfile's step, for the one policy that the pods use, and for the default, which every decider loads.
COMPILE = """from banditd.engine.model.rehearsal import warm_up
from banditd.records.config import BanditConfig, PolicyChoice
warm_up(BanditConfig(policy=PolicyChoice(name="uniform")), learning=True)
warm_up(BanditConfig(), learning=False)"""


def helm(*arguments, values):
    command = [require("helm", "take kubernetes-helm from conda-forge"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120)


def rendered(values, release="banditd"):
    ended = helm("template", release, values=values)
    assert ended.returncode == 0, ended.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(ended.stdout) if each}


def keys_file(secret):
    return {"keys.toml": f'[keys.shop]\nsecret = "{secret}"\nrole = "caller"\nbandits = "shop"\n'}


@pytest.mark.parametrize("values", [{}, EVERY_OPTION])
def test_it_passes_lint(values):
    ended = helm("lint", "--strict", values=values)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_the_chart_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text("utf-8"))["appVersion"] == version


def test_the_service_and_the_budget_select_the_deciders_alone():
    objects = rendered({}, "x" * 53)
    assert all(len(name) <= 63 for _, name in objects)
    specs = {kind: each["spec"] for (kind, _), each in objects.items()}
    pods = [each["spec"]["template"] for (kind, _), each in objects.items() if kind == "Deployment"]
    for selector in (specs["Service"]["selector"], specs["PodDisruptionBudget"]["selector"]["matchLabels"]):
        (pod,) = (pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items())
        assert pod["spec"]["containers"][0]["name"] == "decider"


def test_options_reach_the_pods():
    objects = rendered(EVERY_OPTION)
    decider, learner = (objects["Deployment", f"banditd-{role}"]["spec"] for role in ("decider", "learner"))
    assert ("replicas" in decider, learner["replicas"]) == (False, 0)
    env = {each["name"]: each.get("value") for each in decider["template"]["spec"]["containers"][0]["env"]}
    assert env["BANDITD_MAX_BACKLOG"] == "2000000"
    assert env["BANDITD_CORS_ORIGINS"] == "https://a.example,https://b.example"
    assert "BANDITD_SEED" not in env
    assert "KEY" not in json.dumps(learner)


def test_a_misspelt_value_is_refused():
    assert "no value decider.replica." in helm("template", values={"decider": {"replica": 3}}).stderr


def test_a_secret_among_the_settings_is_refused():
    assert "secrets go in the Secret" in helm("template", values={"settings": {"api_key": "k"}}).stderr


@pytest.fixture
def image_env(tmp_path):
    """The image's variables, with its kernels compiled for a family of processors and then made read-only."""
    cache = tmp_path / "kernels"
    building = {"NUMBA_CACHE_DIR": str(cache), "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", COMPILE], env=clean_environment(building), check=True, timeout=300)
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    yield {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)


def test_the_rendered_pods_start_learn_rotate_a_key_and_drain(tmp_path, image_env):
    values = {"image": {"kernelCpu": "generic"}, "keysSecret": "keys", "config": CONFIG}
    values |= {"decider": {"port": free_port()}, "learner": {"port": free_port()}}
    objects = rendered(values | {"settings": {"store_timeout_ms": 10_000}})
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis"))
        sources = {
            ("Secret", "banditd"): {"BANDITD_REDIS_URL": redis.url, "BANDITD_ADMIN_KEY": "admin"},
            ("Secret", "keys"): keys_file("old"),
            ("ConfigMap", "banditd"): objects["ConfigMap", "banditd"]["data"],
        }
        decider, learner = pods = [
            Pod(objects["Deployment", f"banditd-{role}"], tmp_path / role, sources, image_env)
            for role in ("decider", "learner")
        ]
        for pod in pods:
            stack.callback(pod.launch().kill)
        for pod in pods:
            pod.wait_until_ready()
        with paused(redis):  # An outage must neither restart the pods nor take them out of the Service.
            assert {pod.probe(kind) for pod in pods for kind in ("readiness", "liveness")} == {200}

        shop = Bandit(decider, "shop")
        decider.http.headers["authorization"] = "Bearer old"
        shop.reward(shop.decide({"country": "FR"}), 1)
        shop.wait_for(learned=1)

        project(decider.folder / "etc/banditd/keys", keys_file("new"))
        eventually(lambda: shop.try_decide().status_code == 401)
        decider.http.headers["authorization"] = "Bearer new"

        decider.process.terminate()
        eventually(lambda: decider.probe("readiness") == 503)
        assert (shop.decide()["logged"], decider.probe("liveness")) == (True, 200)
        learner.process.terminate()
        for pod in pods:
            assert pod.process.wait(120) == 0, pod.log
            assert f"data loaded from '{pod.folder}/tmp/banditd-kernels-" in pod.log
            assert "data saved" not in pod.log
            assert "is not a setting" not in pod.log
            assert not any((pod.folder / "tmp").iterdir())
