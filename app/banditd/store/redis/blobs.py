from collections.abc import Sequence
from dataclasses import dataclass

from banditd.store.base import Lease
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import FENCED, Scripts, pieces, prefix_of

_PUT_BLOB = FENCED + "redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])"
_DROP_BLOBS = FENCED + "for i = 2, #ARGV do redis.call('HDEL', KEYS[3], ARGV[i]) end"


@dataclass
class RedisBlobs:
    _redis: Scripts

    def get(self, name: str, key: str) -> bytes | None:
        with translated_errors():
            data: bytes | None = self._redis.client.hget(f"{prefix_of(name)}blobs", key)
        return data

    def keys(self, name: str, prefix: str) -> list[str]:
        with translated_errors():
            keys = self._redis.client.hkeys(f"{prefix_of(name)}blobs")
        return [key for key in map(bytes.decode, keys) if key.startswith(prefix)]

    def put(self, lease: Lease, key: str, data: bytes) -> None:
        self._redis.run_on(lease.name, _PUT_BLOB, lease.token, key, data)

    def drop(self, lease: Lease, keys: Sequence[str]) -> None:
        for piece in pieces(keys):
            self._redis.run_on(lease.name, _DROP_BLOBS, lease.token, *piece)
