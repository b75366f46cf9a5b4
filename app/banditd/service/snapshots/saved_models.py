"""The earlier models that a bandit keeps, to download and to roll back to. Only its learner writes them."""

from contextlib import suppress

import msgspec

from banditd.service.snapshots.chunks import read_chunks, stem_of, write_chunks
from banditd.store.base import Lease
from banditd.store.protocols import Store

_PREFIX = "saved-"
_LABEL = ".label"


class SavedModel(msgspec.Struct):
    """Written after its chunks. The format version is in the model file itself."""

    position: int
    time: int
    model_version: int
    reason: str
    chunks: int = 0

    @property
    def is_download(self) -> bool:
        return self.reason == "download"

    @property
    def stem(self) -> str:
        return f"{_PREFIX}{self.position}"


def saved_models(store: Store, name: str) -> list[SavedModel]:
    """Newest first."""
    found = []
    for key in store.blobs.keys(name, _PREFIX):
        if key.endswith(_LABEL):
            with suppress(ValueError):  # Dropped since it was listed, or damaged.
                found.append(msgspec.json.decode(store.blobs.get(name, key) or b"", type=SavedModel))
    return sorted(found, key=lambda saved: -saved.position)


def read_saved(store: Store, name: str, saved: SavedModel) -> bytes:
    return read_chunks(store, name, saved.stem, saved.chunks)


def write_saved(store: Store, lease: Lease, saved: SavedModel, data: bytes, keep: int) -> None:
    saved.chunks = write_chunks(store, lease, saved.stem, data)
    store.blobs.put(lease, saved.stem + _LABEL, msgspec.json.encode(saved))
    # Downloads have a quota of their own, so that backups push out no model that was saved for a rollback.
    kept = set()
    for is_download in (False, True):
        alike = [each for each in saved_models(store, lease.name) if each.is_download == is_download]
        newest_of_version = {each.model_version: each for each in reversed(alike)}
        kept |= {each.stem for each in sorted(newest_of_version.values(), key=lambda each: -each.position)[:keep]}
    stale = [key for key in store.blobs.keys(lease.name, _PREFIX) if stem_of(key) not in kept]
    store.blobs.drop(lease, sorted(stale, key=lambda key: not key.endswith(_LABEL)))
