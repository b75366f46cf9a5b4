"""Checkpoints in a store: chunks first and a manifest last, so that a half-written one does not exist."""

import hashlib
import logging
from collections.abc import Iterator

import msgspec

from banditd.records.errors import Damaged, NewerFormat
from banditd.records.state import FORMAT, State, pack, unpack
from banditd.store.base import MODEL, Lease, Store

log = logging.getLogger(__name__)

# Small enough that writing one holds up no decision for long.
_CHUNK_BYTES = 512 << 10
_MANIFEST = ".manifest"


class Manifest(msgspec.Struct):
    format: int
    stem: str
    chunks: int
    sha256: str
    oldest_needed: int


class Checkpoints:
    """Keeps the newest checkpoint and one before it, to fall back on."""

    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease = store, lease
        self._sound: Manifest | None = None
        self.oldest_needed = 0
        """The log before this position serves no kept checkpoint."""

    def newest(self) -> State | None:
        for manifest in self._manifests():
            keys = [f"{manifest.stem}.{index}" for index in range(manifest.chunks)]
            data = b"".join(self._store.blob(self._lease.name, key) or b"" for key in keys)
            if hashlib.sha256(data).hexdigest() == manifest.sha256:
                self._sound = manifest
                return unpack(data, f"Checkpoint {manifest.stem} of {self._lease.name}")
            log.error("Checkpoint %s of %s is damaged; trying the one before.", manifest.stem, self._lease.name)
        return None

    def _manifests(self) -> Iterator[Manifest]:
        name = self._lease.name
        for key in sorted((key for key in self._store.blob_keys(name) if key.endswith(_MANIFEST)), reverse=True):
            try:
                fields = msgspec.json.decode(self._store.blob(name, key) or b"", type=dict)
                if fields["format"] > FORMAT:
                    raise NewerFormat(f"Checkpoint {key} of {name}", fields["format"], FORMAT)
                yield msgspec.convert(fields, Manifest)
            except (ValueError, KeyError, TypeError):
                log.error("Manifest %s of %s is damaged; trying the one before.", key, name)

    def write(self, state: State, position: int, oldest_needed: int) -> None:
        data = pack(state)
        digest = hashlib.sha256(data).hexdigest()
        # The digest keeps a second checkpoint at one position from overwriting the first one's chunks.
        stem = f"{position:015d}-{digest[:8]}"
        starts = range(0, len(data), _CHUNK_BYTES)
        for index, start in enumerate(starts):
            self._store.put_blob(self._lease, f"{stem}.{index}", data[start : start + _CHUNK_BYTES])
        manifest = Manifest(FORMAT, stem, len(starts), digest, oldest_needed)
        self._store.put_blob(self._lease, stem + _MANIFEST, msgspec.json.encode(manifest))
        previous, self._sound = self._sound, manifest
        kept = {MODEL, stem, previous.stem if previous else stem}
        stale = [key for key in self._store.blob_keys(self._lease.name) if key.partition(".")[0] not in kept]
        self._store.drop_blobs(self._lease, sorted(stale, key=lambda key: not key.endswith(_MANIFEST)))
        # With a single checkpoint, the fallback is the whole log.
        self.oldest_needed = previous.oldest_needed if previous else 0


def unrecoverable(name: str) -> Damaged:
    return Damaged(
        f"No checkpoint of {name} is readable, and its log no longer reaches back to the start. "
        "Restore the store from a backup, or start afresh with PUT and ?reset=true."
    )
