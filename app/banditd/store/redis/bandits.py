from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from banditd.records import events
from banditd.records.errors import Unavailable
from banditd.store import base
from banditd.store.base import BanditState
from banditd.store.clock import LogClock
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import BANDITS_KEY, CLOCK, EVEN_WHEN_FULL, HEAD, Scripts, pieces, prefix_of

_COUNTS = ("first", "position", "decisions", "rewards", "clipped", "late", "last_late")
_FIELDS = ("generation", "revision", "config", "status", "origin", "time", "lead", "steps", *_COUNTS)
_KEYS_A_SCAN = 1000

# KEYS: the set of bandits. ARGV: names that have no state. One stamped lately may be in the making.
_PRUNE = f"""{EVEN_WHEN_FULL}{CLOCK}
for _, name in ipairs(ARGV) do
    if (tonumber(redis.call('ZSCORE', KEYS[1], name)) or now) < now - 30000 then redis.call('ZREM', KEYS[1], name) end
end
"""

# ARGV: configuration, expected revision, reset, a new origin.
_CONFIGURE = f"""#!lua{HEAD}
if revision ~= tonumber(ARGV[2]) then return 'STALE' end
if ARGV[3] == '1' or revision == 0 then
    generation = position + 1
    redis.call('UNLINK', KEYS[3], KEYS[6])
    redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until')
    redis.call('HSETNX', KEYS[1], 'first', 1)
    redis.call('HSET', KEYS[1], 'generation', generation, 'read_up_to', generation,
               'decisions', 0, 'rewards', 0, 'clipped', 0, 'late', 0, 'last_late', 0, 'status', '',
               'origin', ARGV[4])
end
append('{events.CONFIGURED}', generation, ARGV[1])
redis.call('HSET', KEYS[1], 'revision', position, 'config', ARGV[1])
save()
return revision > 0 and generation == position
"""

_DELETE = f"""{EVEN_WHEN_FULL}{HEAD}
if generation == 0 then return 0 end
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6])
redis.call('HSET', KEYS[1], 'first', position + 1)
save()
return 1
"""

# Stores a step of the clock, and gives a bandit of format 1 its origin. ARGV: a new origin.
_SETTLE = f"""{EVEN_WHEN_FULL}{HEAD}
if generation == 0 then return {{'', time, lead, steps}} end
redis.call('HSETNX', KEYS[1], 'origin', ARGV[1])
save()
return {{redis.call('HGET', KEYS[1], 'origin'), time, lead, steps}}
"""

# KEYS: then pairs of an index key and its set of marks. Those of a living generation stay.
_DROP_FROM_INDEX = f"""{EVEN_WHEN_FULL}{HEAD}
for i = 7, #KEYS, 2 do
    if generation == 0 or not indexed(KEYS[i]) then redis.call('UNLINK', KEYS[i], KEYS[i + 1]) end
end
"""

# It writes nothing, but a full Redis refuses every script that might.
_PROBE = "#!lua\nreturn 1"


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
        with translated_errors(), self._redis.client.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hmget(f"{prefix_of(name)}state", _FIELDS)
            rows = pipeline.execute()
        now = self._redis.now()
        states = {name: self._state(name, row, now) for name, row in zip(names, rows, strict=True) if row[0]}
        for gone in pieces([name for name in names if name not in states]):
            self._redis.run(_PRUNE, [BANDITS_KEY], *gone)
        return states

    def _state(self, name: str, row: list[Any], now: int) -> BanditState:
        generation, revision, config, status, origin, time, lead, steps, *counts = row
        clock = LogClock(int(time), int(lead or 0), (steps or b"").decode()).at(now)
        # Until a step is stored, the log's time stands still.
        if not origin or clock.lead > int(lead or 0):
            origin, time, lead, steps = self._redis.run_on(name, _SETTLE, base.new_origin())
            clock = LogClock(time, lead, steps.decode())
        fields = (name, int(generation), int(revision), config, *map(int, counts), status, origin.decode(), clock)
        return BanditState._make(fields)

    def fullness(self, name: str) -> str | None:
        try:
            self._redis.run_on(name, _PROBE)
        except base.Full as full:
            return str(full)
        return None

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        self._redis.touch(name, always=True)
        if self._redis.write(name, _CONFIGURE, config, revision, int(reset), base.new_origin()):
            self._drop_from_index(name)

    def delete(self, name: str) -> bool:
        """The name stays listed for a while, so that every decider sees it go. `states` then prunes it."""
        self._redis.touch(name, always=True)
        if existed := bool(self._redis.write(name, _DELETE)):
            self._drop_from_index(name)
        return existed

    def _drop_from_index(self, name: str) -> None:
        index, marks = (f"{prefix_of(name)}{kind}:".encode() for kind in "dr")
        # The change has been made, and keys that a failure leaves behind expire with their windows.
        with suppress(Unavailable), translated_errors():
            found = self._redis.node_of(prefix_of(name)).scan_iter(index + b"*", _KEYS_A_SCAN)
            while keys := list(islice(found, _KEYS_A_SCAN)):
                pairs = [each for key in keys for each in (key, marks + key.removeprefix(index))]
                self._redis.run_on(name, _DROP_FROM_INDEX, keys=pairs)
