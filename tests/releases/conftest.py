import tarfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("releases.contract")


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """The environment in which a process runs the second release. It needs no history, since its package is pinned:

    git archive 37c369b app ':!app/banditd/offline/data' | xz -9 > tests/releases/v2/code.tar.xz
    """
    folder = tmp_path_factory.mktemp("released-code")
    with tarfile.open(Path(__file__).parent / "v2" / "code.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return {"PYTHONPATH": str(folder / "app")}
