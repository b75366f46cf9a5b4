"""The last release as a checkout, from the copy of its package that the upgrade tests keep."""

import hashlib
import tarfile
import tempfile
from pathlib import Path

import platformdirs

THIS_CHECKOUT = Path(__file__).resolve().parents[2]
_ARCHIVE = THIS_CHECKOUT / "tests" / "releases" / "v2" / "code.tar.xz"


def unpack_release(folder: Path) -> None:
    with tarfile.open(_ARCHIVE) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())


def unpacked_release() -> Path:
    """It stays in the user's cache, so that its kernels are compiled only once."""
    folder = (
        platformdirs.user_cache_path("banditd") / "releases" / hashlib.sha256(_ARCHIVE.read_bytes()).hexdigest()[:12]
    )
    if not (folder / "app").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as partial:
            unpack_release(Path(partial))
            (Path(partial) / "app").rename(folder / "app")
    return folder
