"""The Helm chart, as helm renders it."""

import json
import subprocess
from pathlib import Path

import yaml

from support.programs import require

CHART = Path(__file__).parents[2] / "deploy/helm/banditd"


def helm(*arguments, values):
    command = [require("helm", "take kubernetes-helm from conda-forge"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120)


def rendered(values, release="banditd"):
    ended = helm("template", release, values=values)
    assert ended.returncode == 0, ended.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(ended.stdout) if each}
