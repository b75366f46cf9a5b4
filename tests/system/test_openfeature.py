"""OpenFeature's Python and Node SDKs with their OFREP providers, unmodified, against a live server."""

import json
import subprocess
import sys

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from support.calls import Bandit
from support.examples import ADMIN_KEY, API_KEY, KEYS, examples, run_shell
from support.fleet import lean_server
from support.programs import require
from support.servers import clean_environment

NODE_PACKAGES = ["@openfeature/server-sdk@1.23.0", "@openfeature/ofrep-provider@0.1.3"]
NODE_EVALUATION = """
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const [baseUrl, key, flag, fallback, targetingKey] = JSON.parse(process.argv[1]);
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl, headers: [["Authorization", `Bearer ${key}`]] }));
const type = { string: "String", number: "Number", boolean: "Boolean" }[typeof fallback];
const details = await OpenFeature.getClient()[`get${type}Details`](flag, fallback, { targetingKey });
console.log(JSON.stringify([details.value, details.errorCode, details.flagMetadata]));
"""


def output(*command, folder=None):
    env = clean_environment(KEYS | {"no_proxy": "127.0.0.1"})
    return subprocess.check_output(command, cwd=folder, env=env, text=True, timeout=300).strip()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with lean_server(tmp_path_factory.mktemp("server"), env=KEYS) as running:
        running.http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        yield running


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Runs a module beside the packages."""
    folder, hint = tmp_path_factory.mktemp("node"), "install Node 20 or later, with npm"
    (folder / "package.json").write_text("{}")
    install = [require("npm", hint), "install", "--no-audit", "--no-fund", "--ignore-scripts", *NODE_PACKAGES]
    subprocess.run(install, cwd=folder, check=True, timeout=300)
    return lambda *script: output(require("node", hint), "--input-type=module", "-e", *script, folder=folder)


@pytest.fixture(params=["python", "node"])
def evaluate(request, server, monkeypatch):
    """Gives a flag's value, error code and metadata."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def in_node(flag, default, unit="ann", key=API_KEY):
        # With a slash at the URL's end, which this provider doubles.
        arguments = json.dumps([f"{server.url}/", key, flag, default, unit])
        return tuple(json.loads(request.getfixturevalue("node")(NODE_EVALUATION, arguments)))

    def in_python(flag, default, unit="ann", key=API_KEY):
        provider = OFREPProvider(server.url, headers_factory=lambda: {"Authorization": f"Bearer {key}"}, timeout=120)
        api.set_provider_and_wait(provider)
        kind = {str: "string", int: "integer", bool: "boolean"}[type(default)]
        with provider.session:
            details = getattr(api.get_client(), f"get_{kind}_details")(flag, default, EvaluationContext(unit))
        return details.value, details.error_code and details.error_code.value, details.flag_metadata

    yield in_node if request.param == "node" else in_python
    api.shutdown()


def flag_of(server, *arms):
    return Bandit(server).put(arms=arms, policy={"name": "uniform"}, sticky_seconds=600)


def test_the_documented_flag_sticks_across_sdks_and_is_rewarded_by_unit(server, node):
    make, reward = examples("clients.md", "bash", server, "OpenFeature")
    (in_python,), (in_node,) = (
        examples("clients.md", language, server, "OpenFeature") for language in ("python", "js")
    )
    run_shell(make)
    value = node(in_node)
    assert value in ("sale", "new")
    assert output(sys.executable, "-c", in_python.replace("timeout=1", "timeout=120")) == value
    assert json.loads(run_shell(reward)) == {"status": "accepted"}
    Bandit(server, "banner").wait_for(decisions=1, rewards=1)


@pytest.mark.parametrize(
    ("arm", "default", "value"), [("7", "none", "7"), (7, -1, 7), ("true", False, True), ("false", True, False)]
)
def test_each_type_of_flag(server, evaluate, arm, default, value):
    bandit = flag_of(server, arm)
    got, error, metadata = evaluate(bandit.name, default)
    assert (got, type(got), error) == (value, type(value), None)
    assert bandit.reward(metadata, 1) == {"status": "accepted"}


def test_errors_give_the_default_and_their_code(server, evaluate):
    flag = flag_of(server, "sale").name
    assert evaluate("missing", "none")[:2] == ("none", "FLAG_NOT_FOUND")
    assert evaluate(flag, "none", unit=None)[:2] == ("none", "TARGETING_KEY_MISSING")
    assert evaluate(flag, "none", unit="x" * 5000)[:2] == ("none", "INVALID_CONTEXT")
    assert evaluate(flag, "none", key="wrong")[:2] == ("none", "GENERAL")
    assert evaluate(flag, -1)[:2] == (-1, "TYPE_MISMATCH")
