"""Large blobs in pieces, each small enough that writing it holds up no decision for long."""

from collections.abc import Iterator

from banditd.store.base import Lease
from banditd.store.protocols import Store

_CHUNK_BYTES = 512 << 10


def split(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


def write_chunks(store: Store, lease: Lease, stem: str, data: bytes) -> int:
    """Returns how many there are."""
    count = 0
    for chunk in split(data):
        store.blobs.put(lease, f"{stem}.{count}", chunk)
        count += 1
    return count


def read_chunks(store: Store, name: str, stem: str, count: int) -> bytes:
    """A missing chunk is left out, for the caller's checksum to find."""
    return b"".join(store.blobs.get(name, f"{stem}.{index}") or b"" for index in range(count))


def stem_of(key: str) -> str:
    return key.partition(".")[0]
