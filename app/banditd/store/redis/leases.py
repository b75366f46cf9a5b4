from dataclasses import dataclass

from banditd.store import base
from banditd.store.base import Lease
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import EVEN_WHEN_FULL, FENCED, HEAD, STAMP, Scripts

_LEARNERS_KEY = "banditd:heartbeats"  # Each learner, scored by the end of its heartbeat.

# ARGV: generation, learner.
_ACQUIRE = f"""{EVEN_WHEN_FULL}{HEAD}
local lease = redis.call('HMGET', KEYS[1], 'holder', 'held_until')
if generation ~= tonumber(ARGV[1]) then return false end
local left = (tonumber(lease[2]) or 0) - now
if lease[1] ~= ARGV[2] and left >= 0 and left <= {base.LONGEST_LEASE_MS} then return false end
local token = redis.call('HINCRBY', KEYS[1], 'leases', 1) .. ':' .. ARGV[2]
redis.call('HSET', KEYS[1], 'holder', ARGV[2], 'token', token, 'held_until', now + {base.LEASE_MS})
return token
"""

_RENEW = FENCED + f"redis.call('HSET', KEYS[1], 'held_until', now + {base.LEASE_MS})"
_RELEASE = FENCED + "redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until')"

_PUBLISH = f"""{FENCED}
if ARGV[4] then redis.call('HSET', KEYS[3], '{base.MODEL}', ARGV[4]) end
redis.call('HSET', KEYS[1], 'status', ARGV[2], 'read_up_to', ARGV[3])
"""


@dataclass
class RedisLeases:
    _redis: Scripts

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        now = self._redis.run(STAMP, [_LEARNERS_KEY], learner, -1 if leaving else base.LEASE_MS)
        with translated_errors():
            self._redis.client.zremrangebyscore(_LEARNERS_KEY, 0, now - 1)
            self._redis.client.zremrangebyscore(_LEARNERS_KEY, now + base.LONGEST_LEASE_MS, "+inf")
            return [alive.decode() for alive in self._redis.client.zrange(_LEARNERS_KEY, 0, -1)]

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        token = self._redis.run_on(name, _ACQUIRE, generation, learner)
        return Lease(name, token.decode()) if token else None

    def renew(self, lease: Lease, *, release: bool = False) -> None:
        self._redis.run_on(lease.name, _RELEASE if release else _RENEW, lease.token)

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        self._redis.touch(lease.name)
        self._redis.run_on(lease.name, _PUBLISH, lease.token, status, position, *([model] if model else []))
