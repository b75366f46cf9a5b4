"""What the two wheels and the image's lock hold, and that the client works without the server's dependencies."""

import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.calls import Bandit
from support.fleet import lean_server

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "app"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LOCK = "deploy/requirements.lock"
IMAGE = {"python_version": "3.11", "python_full_version": "3.11.7", "sys_platform": "linux", "platform_system": "Linux"}


def unpacked_wheel(project, folder):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=project, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def client_site(tmp_path_factory):
    return unpacked_wheel(ROOT / "clients/python", tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def server_site(tmp_path_factory):
    return unpacked_wheel(ROOT, tmp_path_factory.mktemp("server"))


def package_files(site):
    paths = (path for path in (site / "banditd").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(site).as_posix(): path.read_bytes() for path in paths}


def needed_by(distribution):
    """The installed distributions that it requires, directly or not, without their extras."""
    for requirement in map(Requirement, distribution.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            needed = metadata.distribution(requirement.name)
            yield needed
            yield from needed_by(needed)


def test_the_servers_wheel_holds_every_file_of_the_package(server_site):
    assert package_files(server_site) == package_files(SOURCE)


def test_the_clients_wheel_holds_the_servers_own_client_and_no_more(client_site):
    wanted = ("banditd/client/", "banditd/__init__.py", "banditd/py.typed")
    files = {name: content for name, content in package_files(SOURCE).items() if name.startswith(wanted)}
    assert package_files(client_site) == files


def test_the_client_has_the_servers_version_and_needs_only_its_httpx(client_site):
    (client,) = metadata.distributions(path=[str(client_site)])
    assert (client.name, client.version) == ("banditd-client", PROJECT["version"])
    assert client.requires == [line for line in PROJECT["dependencies"] if Requirement(line).name == "httpx"]


def test_the_client_alone_decides_and_rewards(client_site, tmp_path):
    (client,) = metadata.distributions(path=[str(client_site)])
    for needed in needed_by(client):
        for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            if not (tmp_path / name).exists():
                (tmp_path / name).symlink_to(needed.locate_file(name))
    script = """import importlib.util, sys
sys.path += sys.argv[3:]
from banditd import Client
from banditd.client import AsyncClient
assert not importlib.util.find_spec("numpy") and not importlib.util.find_spec("banditd.cli")
with Client(sys.argv[1], bandit=sys.argv[2], timeout=60) as client:
    decision = client.decide({"country": "FR"}, ["sale"])
    print(decision.arm, client.reward(decision, 1))
"""
    with lean_server(tmp_path) as server:
        bandit = Bandit(server).put(policy={"name": "uniform"})
        # With -I and -S, Python finds the standard library and the two folders named here, and nothing else.
        command = [sys.executable, "-I", "-S", "-c", script, server.url, bandit.name, client_site, tmp_path]
        assert subprocess.check_output(command, text=True) == "sale accepted\n"


def test_the_image_and_the_package_pin_the_same_torch():
    (torch,) = (line for line in PROJECT["dependencies"] if Requirement(line).name == "torch")
    assert torch in (ROOT / "Dockerfile").read_text("utf-8").split()


@pytest.fixture(scope="module")
def pins():
    """The lock's versions by name. It has nothing else, such as an address."""
    lines = [line for line in (ROOT / LOCK).read_text("utf-8").splitlines() if not line.startswith("#")]
    pairs = (re.fullmatch(r"([\w.-]+)==([\w.]+)", line).groups() for line in lines)
    return {canonicalize_name(name): version for name, version in pairs}


def test_the_lock_meets_the_packages_requirements_and_theirs(pins):
    (torch,) = (line.removeprefix("torch==") for line in PROJECT["dependencies"] if line.startswith("torch=="))
    versions, waiting, seen = pins | {"torch": f"{torch}+cpu"}, list(map(Requirement, PROJECT["dependencies"])), set()
    installed = {(canonicalize_name(each.name), each.version): each for each in metadata.distributions()}
    while waiting:
        seen.add(wanted := waiting.pop())
        name = canonicalize_name(wanted.name)
        assert name in versions and versions[name] in wanted.specifier, f"Run `make lock`, for {wanted}."
        # What a release requires is known here only if it is the installed one. The image's `pip check` sees to all.
        release = installed.get((name, versions[name]))
        for needed in set(map(Requirement, (release and release.requires) or [])) - seen:
            places = [IMAGE | {"extra": extra} for extra in ("", *wanted.extras)]
            if needed.marker is None or any(map(needed.marker.evaluate, places)):
                waiting.append(needed)


def test_the_image_installs_the_lock_and_no_other_torch(pins):
    assert not [name for name in pins if re.match("torch|nvidia|cuda|triton", name)]
    dockerfile = (ROOT / "Dockerfile").read_text("utf-8")
    assert dockerfile.startswith(f"FROM python:{IMAGE['python_version']}-")
    assert dockerfile.count("pip install") == dockerfile.count("pip install --no-deps")
    assert re.search(rf"source={LOCK},target=(\S+) pip install --no-deps -r \1\n", dockerfile)
    assert f"!{LOCK}" in (ROOT / ".dockerignore").read_text("utf-8").split()
