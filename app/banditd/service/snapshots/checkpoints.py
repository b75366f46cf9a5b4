"""Checkpoints in a store: chunks first and a manifest last, so that a half-written one does not exist."""

import hashlib
import logging
from collections.abc import Callable, Iterator

import msgspec

from banditd.records.errors import Damaged, NewerFormat
from banditd.records.migrations import UNPREFIXED_CHECKPOINTS
from banditd.records.state import State, pack, unpack
from banditd.service.snapshots.chunks import read_chunks, stem_of, write_chunks
from banditd.store.base import Full, Lease
from banditd.store.protocols import Store

log = logging.getLogger(__name__)

_PREFIX, _MANIFEST = "checkpoint-", ".manifest"
_FORMAT = 2  # Of the manifest. The state inside has a format of its own.


class Manifest(msgspec.Struct):
    format: int
    stem: str
    chunks: int
    oldest_needed: int
    sha256: str
    """Of `oldest_needed`, which steers trimming, and then the data."""
    milestones: list[tuple[int, int]] = []
    """As in service/learning/retention.py."""


def _number(key: str) -> int:
    return int(stem_of(key).removeprefix(_PREFIX))


def _digest(oldest_needed: int, data: bytes) -> str:
    digest = hashlib.sha256(b"%d:" % oldest_needed)
    digest.update(data)
    return digest.hexdigest()


class Checkpoints:
    """Keeps the newest checkpoint and one before it, to fall back on."""

    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease = store, lease
        self._sound: Manifest | None = None
        self.oldest_needed = 0
        """The log before this position serves no kept checkpoint."""

    @property
    def milestones(self) -> list[tuple[int, int]]:
        return self._sound.milestones if self._sound else []

    def newest(self, fits: Callable[[State], bool] = lambda _: True) -> State | None:
        name = self._lease.name
        manifests = list(self._manifests())
        for manifest in manifests:
            data = read_chunks(self._store, name, manifest.stem, manifest.chunks)
            if _digest(manifest.oldest_needed, data) != manifest.sha256:
                log.error("Checkpoint %s of %s is damaged; trying the one before.", manifest.stem, name)
            elif fits(state := unpack(data, f"Checkpoint {manifest.stem} of {name}")):
                self._sound = manifest
                # With a single checkpoint, the fallback is the whole log.
                self.oldest_needed = min(each.oldest_needed for each in manifests) if len(manifests) > 1 else 0
                return state
        return None

    def _manifests(self) -> Iterator[Manifest]:
        name = self._lease.name
        for key in sorted((key for key in self._keys() if key.endswith(_MANIFEST)), key=_number, reverse=True):
            try:
                fields = msgspec.json.decode(self._store.blobs.get(name, key) or b"", type=dict)
                if fields["format"] > _FORMAT:
                    raise NewerFormat(f"Checkpoint {key} of {name}", fields["format"], _FORMAT)
                yield msgspec.convert(fields, Manifest)
            except (ValueError, KeyError, TypeError):
                log.error("Manifest %s of %s is damaged; trying the one before.", key, name)

    def write(self, state: State, oldest_needed: int, milestones: list[tuple[int, int]]) -> None:
        # First free what failed attempts left behind: they may be what filled the store.
        whole = {stem_of(key) for key in self._keys() if key.endswith(_MANIFEST)}
        self._keep_only(whole)
        stem, data = f"{_PREFIX}{1 + max(map(_number, whole), default=0):012d}", pack(state)
        try:
            chunks = write_chunks(self._store, self._lease, stem, data)
            manifest = Manifest(_FORMAT, stem, chunks, oldest_needed, _digest(oldest_needed, data), milestones)
            self._store.blobs.put(self._lease, stem + _MANIFEST, msgspec.json.encode(manifest))
        except Full:
            # The fallback goes too, which makes room for the next attempt and frees the log that it needed.
            self._keep_only({self._sound.stem} if self._sound else whole)
            self.oldest_needed = self._sound.oldest_needed if self._sound else 0
            raise
        previous, self._sound = self._sound, manifest
        self._keep_only({stem, previous.stem if previous else stem})
        self.oldest_needed = previous.oldest_needed if previous else 0

    def _keys(self) -> list[str]:
        prefixes = _PREFIX, UNPREFIXED_CHECKPOINTS
        return [key for prefix in prefixes for key in self._store.blobs.keys(self._lease.name, prefix)]

    def _keep_only(self, stems: set[str]) -> None:
        if stale := [key for key in self._keys() if stem_of(key) not in stems]:
            self._store.blobs.drop(self._lease, sorted(stale, key=lambda key: not key.endswith(_MANIFEST)))


def unrecoverable(name: str) -> Damaged:
    return Damaged(
        f"No checkpoint of {name} is readable, and its log no longer reaches back to the start. "
        "Restore the store from a backup, or start afresh with PUT and ?reset=true."
    )
