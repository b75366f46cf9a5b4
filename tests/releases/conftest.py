import subprocess
from pathlib import Path

import pytest

from support.programs import require

pytest.register_assert_rewrite("releases.contract")

RELEASE_COMMIT = "37c369b"


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """The environment in which a process runs the second release. A checkout that lacks its commit skips the test."""
    folder = tmp_path_factory.mktemp("released-code")
    command = [require("git", "take it from your system's packages"), "archive", RELEASE_COMMIT, "app"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks the commit {RELEASE_COMMIT}.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / "app")}
