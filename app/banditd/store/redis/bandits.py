from collections.abc import Sequence
from dataclasses import dataclass

from banditd.records import events
from banditd.store import base
from banditd.store.base import BanditState
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import BANDITS_KEY, CLOCK, EVEN_WHEN_FULL, HEAD, Scripts, prefix_of

_COUNTS = ("first", "position", "decisions", "rewards", "clipped", "late", "last_late")

# KEYS: the set of bandits. ARGV: names that have no state. One stamped lately may be in the making.
_PRUNE = f"""{EVEN_WHEN_FULL}{CLOCK}
for _, name in ipairs(ARGV) do
    if (tonumber(redis.call('ZSCORE', KEYS[1], name)) or now) < now - 30000 then redis.call('ZREM', KEYS[1], name) end
end
"""

# ARGV: configuration, expected revision, reset.
_CONFIGURE = f"""#!lua{HEAD}
if revision ~= tonumber(ARGV[2]) then return 'STALE' end
if ARGV[3] == '1' or revision == 0 then
    generation = position + 1
    redis.call('UNLINK', KEYS[3], KEYS[6])
    redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until')
    redis.call('HSETNX', KEYS[1], 'first', 1)
    redis.call('HSET', KEYS[1], 'generation', generation, 'read_up_to', generation,
               'decisions', 0, 'rewards', 0, 'clipped', 0, 'late', 0, 'last_late', 0, 'status', '')
end
append('{events.CONFIGURED}', generation, ARGV[1])
redis.call('HSET', KEYS[1], 'revision', position, 'config', ARGV[1])
save()
"""

_DELETE = f"""{EVEN_WHEN_FULL}{HEAD}
if generation == 0 then return 0 end
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6])
redis.call('HSET', KEYS[1], 'first', position + 1)
save()
return 1
"""


@dataclass
class RedisBandits:
    _redis: Scripts

    def names(self, *, active_only: bool = False) -> list[str]:
        since = self._redis.now() - base.ACTIVE_MS if active_only else 0
        with translated_errors():
            return [name.decode() for name in self._redis.client.zrangebyscore(BANDITS_KEY, since, "+inf")]

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        if not names:
            return {}
        now = self._redis.now()
        with translated_errors(), self._redis.client.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hmget(
                    f"{prefix_of(name)}state", "generation", "revision", "config", "status", "time", *_COUNTS
                )
            rows = pipeline.execute()
        states = {}
        for name, (generation, revision, config, status, log_time, *counts) in zip(names, rows, strict=True):
            if generation:
                fields = (name, int(generation), int(revision), config, *map(int, counts), status)
                states[name] = BanditState._make((*fields, max(now, int(log_time))))
        if gone := [name for name in names if name not in states]:
            self._redis.run(_PRUNE, [BANDITS_KEY], *gone)
        return states

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        self._redis.touch(name, always=True)
        self._redis.write(name, _CONFIGURE, config, revision, int(reset))

    def delete(self, name: str) -> bool:
        """The name stays listed for a while, so that every decider sees it go. `states` then prunes it."""
        self._redis.touch(name, always=True)
        return bool(self._redis.write(name, _DELETE))
