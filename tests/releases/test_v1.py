"""What the first release stored opens whole, and a program written against it runs.

These tests use the public interface alone. write_v1.py says how the folder v1 was made.
"""

import pytest

from releases.contract import STORES, Contract, Release, open_release, run

RELEASE = Release("v1")


@pytest.fixture(scope="module", params=STORES)
def opened(request, tmp_path_factory):
    with open_release(RELEASE, request.param, tmp_path_factory.mktemp("release")) as found:
        yield found


@pytest.fixture(params=RELEASE.bandits)
def name(request):
    return request.param


class TestContract(Contract):
    release = RELEASE


def test_the_old_program_makes_every_call(opened, tmp_path):
    run(RELEASE.folder / "program.py", "calls", opened.server.url, folder=tmp_path)


def test_the_old_program_runs_every_command(tmp_path):
    run(RELEASE.folder / "program.py", "commands", folder=tmp_path)
