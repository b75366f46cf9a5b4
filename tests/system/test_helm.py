"""The Helm chart, with no cluster: helm checks it, and its containers run as local processes on a real Redis."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from loadtest.load.ports import free_port
from support.calls import Bandit
from support.chart import CHART, helm, rendered
from support.pods import Pod, loopbacks, project
from support.servers import RedisServer, clean_environment, eventually, paused

ROOT = Path(__file__).parents[2]
CONFIG = "".join(f'[bandits.{name}]\narms = ["a"]\npolicy = {{ name = "uniform" }}\n' for name in ("default", "shop"))
EVERY_OPTION = {
    "image": {"tag": 2, "pullSecrets": [{"name": "pull"}], "kernelCpu": "generic"},
    "keysSecret": "keys",
    "config": CONFIG,
    "settings": {"max_backlog": 2_000_000, "cors-origins": ["https://a.example", "https://b.example"], "seed": None},
    "decider": {"replicas": None, "maxUnavailable": "25%", "tolerations": [{"operator": "Exists"}]},
    "learner": {"replicas": 0},
    "podAnnotations": {"prometheus.io/scrape": "false"},
    "service": {"ipFamilyPolicy": "PreferDualStack"},
    "podMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "extraVolumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
}
# The Dockerfile's step, for the one policy that the pods use, and for the default, which every decider loads.
COMPILE = """from banditd.engine.model.rehearsal import warm_up
from banditd.records.config import BanditConfig, PolicyChoice
warm_up(BanditConfig(policy=PolicyChoice(name="uniform")), learning=True)
warm_up(BanditConfig(), learning=False)"""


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
    assert objects["Service", "banditd"]["spec"]["ipFamilyPolicy"] == "PreferDualStack"
    assert objects["PodMonitor", "banditd"]["metadata"]["labels"]["release"] == "monitoring"


def test_without_a_keys_file_a_learner_has_no_keys_and_both_roles_are_scraped_by_annotation():
    objects = rendered({"podMonitor": None})
    assert "KEY" not in json.dumps(objects["Deployment", "banditd-learner"])
    for role, port in (("decider", "8000"), ("learner", "8001")):
        annotations = objects["Deployment", f"banditd-{role}"]["spec"]["template"]["metadata"]["annotations"]
        assert (annotations["prometheus.io/scrape"], annotations["prometheus.io/port"]) == ("true", port)


def test_a_large_number_keeps_its_digits_wherever_it_stands():
    day, texts = 20261229, {"day": 20261229, "on": True}
    own = {"replicas": day, "nodeSelector": texts}
    values = {"image": {"repository": day, "tag": day, "kernelCpu": day}, "secret": day, "keysSecret": day}
    values |= {"decider": own | {"drainSeconds": day, "maxUnavailable": day}, "learner": own, "podAnnotations": texts}
    values |= {"service": {"annotations": texts}, "podMonitor": {"enabled": True, "labels": texts}}
    values["settings"] = {"seed": 2**53 - 1, "max_backlog": 10**18, "allowed_hosts": [day, 1], "store_timeout_ms": 0.5}
    assert not re.search(r"\de\+", helm("template", values=values).stdout)

    objects = rendered(values)
    decider = objects["Deployment", "banditd-decider"]["spec"]
    pod, (container,) = decider["template"], decider["template"]["spec"]["containers"]
    assert (container["image"], container["args"][-1], decider["replicas"]) == (f"{day}:{day}", str(day), day)
    env = {each["name"].removeprefix("BANDITD_").lower(): each.get("value") for each in container["env"]}
    assert [env[name] for name in values["settings"]] == [str(2**53 - 1), str(10**18), f"{day},1", "0.5"]
    assert container["env"][0]["valueFrom"]["secretKeyRef"]["name"] == str(day)
    service, monitor = (objects[kind, "banditd"]["metadata"] for kind in ("Service", "PodMonitor"))
    for found in (
        pod["metadata"]["annotations"],
        pod["spec"]["nodeSelector"],
        service["annotations"],
        monitor["labels"],
    ):
        assert (found["day"], found["on"]) == (str(day), "true")


@pytest.mark.parametrize(("tag", "shown"), [(0, "0"), (1.5, "1.5"), ("1.10", "1.10"), ("", "0.1.0"), (None, "0.1.0")])
def test_a_tag_of_any_type(tag, shown):
    assert f'image: "banditd:{shown}"' in helm("template", values={"image": {"tag": tag}}).stdout


def test_a_number_that_helm_has_rounded_is_refused():
    seed = 1234567890123456789
    assert "Put it in quotes" in helm("template", values={"settings": {"seed": seed}}).stderr
    assert f'"{seed}"' in helm("template", values={"settings": {"seed": str(seed)}}).stdout
    assert f'"{seed}"' in helm("template", f"--set=settings.seed={seed}", values={}).stdout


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
    (host,) = re.findall(r"BANDITD_HOST=(\S+)", (ROOT / "Dockerfile").read_text("utf-8"))
    yield {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1", "BANDITD_HOST": host}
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
            assert {pod.probe("readiness", host) for host in loopbacks()} == {200}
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
