"""Where `make` takes torch from. A script stands in for pip, so nothing is installed and no real index is asked."""

import os
import re
import subprocess
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from loadtest.load.ports import free_port
from support.canned_server import canned_server, serving
from support.programs import require

ROOT = Path(__file__).parents[2]
# It notes each call. A look at an index on loopback goes to the real pip.
PIP = """#!/bin/sh
echo "$*" >> "$0.calls"
case "$*" in
    index*//127.0.0.1:* | index*@127.0.0.1:*) exec "{python}" -m pip --isolated "$@" ;;
    install*no-wheel*) exit 1 ;;
esac
"""
USUAL = "install --editable ."


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """Gives what `make run` installs, and what it prints."""

    def run(*arguments, index="", system="Linux"):
        script(tmp_path / "bin/pip", PIP.format(python=sys.executable))
        script(tmp_path / "bin/banditd", "#!/bin/sh\necho Serving.")
        script(tmp_path / "bin/uname", f"#!/bin/sh\necho {system}")
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PIP_CONFIG_FILE": os.devnull, "TORCH_INDEX": index}
        command = [require("make", "apt-get install make"), "run", f"VENV={tmp_path}", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and "Serving." in done.stdout, done.stdout + done.stderr
        calls = (tmp_path / "bin/pip.calls").read_text().splitlines()
        return [call for call in calls if call.startswith("install")], done.stdout + done.stderr

    return run


@pytest.mark.parametrize("system", ["Linux", "Darwin"])
def test_linux_alone_takes_torch_from_the_images_index(make, system):
    index, torch = re.search(r"ARG TORCH_INDEX=(\S+)\n.* (torch==\S+)", (ROOT / "Dockerfile").read_text()).groups()
    assert "TORCH_INDEX ?= $(DEFAULT_TORCH_INDEX)\n" in (ROOT / "Makefile").read_text()
    installs, _ = make("TORCH_INDEX=$(DEFAULT_TORCH_INDEX)", system=system)
    assert installs == [*[f"install --no-deps --index-url {index} {torch}"] * (system == "Linux"), USUAL]


def test_an_empty_variable_turns_that_off_as_in_ci(make, tmp_path):
    make(index="")
    assert (tmp_path / "bin/pip.calls").read_text() == f"{USUAL}\n"
    assert "\nexport TORCH_INDEX=\n" in (ROOT / ".ci/run").read_text()


def test_an_index_that_lists_torch_is_used(make, tmp_path):
    (tmp_path / "index/torch").mkdir(parents=True)
    (tmp_path / "index/torch/index.html").write_text('<a href="torch-2.13.0-py3-none-any.whl">torch</a>')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with serving(HTTPServer(("127.0.0.1", 0), handler)) as index:
        (cpu, usual), printed = make(index=index)
    assert (index in cpu, usual, "usual one" in printed) == (True, USUAL, False)


def test_an_index_that_is_down_is_passed_over_and_its_password_is_not_shown(make):
    installs, printed = make(index=f"http://me:hunter2@127.0.0.1:{free_port()}")
    assert (installs, "usual one" in printed, "hunter2" in printed) == ([USUAL], True, False)


def test_an_index_that_fails_is_asked_once(make):
    asked = []
    with canned_server(lambda path, *_: asked.append(path) or (503, b"")) as index:
        assert make(index=index)[0] == [USUAL]
    assert asked == ["/torch/"]


def test_an_index_without_a_wheel_for_this_machine_is_passed_over(make):
    (cpu, usual), printed = make(index="file:///no-wheel")
    assert ("no-wheel" in cpu, usual, "usual one" in printed) == (True, USUAL, True)
