import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from banditd.records import events
from banditd.records.errors import Unavailable
from banditd.store import base
from banditd.store.base import BanditState, Moving
from banditd.store.clock import LogClock
from banditd.store.redis.connection import OUT_OF_MEMORY, translated_errors
from banditd.store.redis.scripts import BANDITS_KEY, CLOCK, EVEN_WHEN_FULL, HEAD, Scripts, pieces, prefix_of

_COUNTS = ("first", "position", *base.STATS, "last_late", "commits", "due", "edited", base.REFUSED)
_FIELDS = ("generation", "revision", "config", "status", "origin", "time", "lead", "steps", *_COUNTS)
_KEYS_A_SCAN = 1000
_SEARCH_SECONDS = 30.0

# KEYS: the set of bandits. ARGV: names that have no state. One stamped lately may be in the making.
_PRUNE = f"""{EVEN_WHEN_FULL}{CLOCK}
for _, name in ipairs(ARGV) do
    if (tonumber(redis.call('ZSCORE', KEYS[1], name)) or now) < now - 30000 then redis.call('ZREM', KEYS[1], name) end
end
"""

# Its upgrade has not begun, or is not finished.
_OLDER = """
local function is_of_older_format()
    return redis.call('TYPE', KEYS[7]).ok == 'hash' or (redis.call('GET', KEYS[7]) or '') ~= ''
end
"""
# Another process may have finished its upgrade since its head was looked for. It must not be taken for deleted.
_IS_OLDER_OR_UPGRADED = f"""#!lua flags=no-writes{_OLDER}
return {{is_of_older_format() and 1 or 0, redis.call('HEXISTS', KEYS[1], 'generation')}}
"""

# ARGV: configuration, expected revision, reset, a new origin, whether it replaces the arms, and `keep_ms`.
_CONFIGURE = f"""#!lua{HEAD}{_OLDER}
if revision ~= tonumber(ARGV[2]) or is_of_older_format() then return 'STALE' end
redis.call('SET', KEYS[7], '')
if ARGV[5] == '1' then
    redis.call('UNLINK', KEYS[10])
    redis.call('HDEL', KEYS[1], 'edited')
end
if ARGV[3] == '1' or revision == 0 then
    generation = position + 1
    redis.call('UNLINK', KEYS[3], KEYS[6], KEYS[13], KEYS[14])
    redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until', 'last_13', 'last_14')
    redis.call('HSETNX', KEYS[1], 'first', 1)
    redis.call('HSET', KEYS[1], 'generation', generation, 'read_up_to', generation,
               'decisions', 0, 'rewards', 0, 'clipped', 0, 'late', 0, 'last_late', 0, 'status', '',
               'named', 0, 'unmatched', 0, 'refused', 0, 'origin', ARGV[4])
end
redis.call('HSET', KEYS[1], 'keep_ms', ARGV[6])
expire_shelves()
append('{events.CONFIGURED}', generation, ARGV[1])
redis.call('HSET', KEYS[1], 'revision', position, 'config', ARGV[1])
save()
return position
"""

_DELETE = f"""{EVEN_WHEN_FULL}{HEAD}
if generation == 0 then return 0 end
local commits = redis.call('HGET', KEYS[1], 'commits') or 0
redis.call('UNLINK', unpack(KEYS))
redis.call('HSET', KEYS[1], 'first', position + 1, 'commits', commits)
redis.call('SET', KEYS[7], '')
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

# With less than this free, Redis already refuses large batches, whose own bytes count against its limit.
_LEAST_FREE_BYTES = 4 << 20


@dataclass
class RedisBandits:
    _redis: Scripts
    _upgrade: Callable[[Scripts, Sequence[str]], None]
    _listed: set[str] = field(default_factory=set)
    """Stands in for the list of bandits while the node that holds it is down."""
    _next_search: float = 0.0

    def names(self, *, active_only: bool = False) -> list[str]:
        try:
            since = self._redis.now(BANDITS_KEY) - base.ACTIVE_MS if active_only else 0
            with translated_errors():
                names = [name.decode() for name in self._redis.client.zrangebyscore(BANDITS_KEY, since, "+inf")]
        except Unavailable:
            if not self._redis.is_cluster:
                raise
            if time.monotonic() >= self._next_search:
                self._next_search = time.monotonic() + _SEARCH_SECONDS
                threading.Thread(target=self._search_nodes, daemon=True).start()
            if not self._listed:
                raise
            return list(self._listed)
        if active_only:
            self._listed.update(names)
        else:
            self._listed = set(names)
        return names

    def _search_nodes(self) -> None:
        """Find the bandits made since the list was last read. This walks every key, so no caller waits for it."""
        before, after = f"{prefix_of('*')}state".split("*")
        for node in self._redis.client.get_primaries():
            with suppress(Unavailable), translated_errors():
                for key in self._redis.client.get_redis_connection(node).scan_iter(f"{before}*{after}", _KEYS_A_SCAN):
                    self._listed.add(key.decode().removeprefix(before).partition("}")[0])

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        states, failures = self.reachable_states(names)
        for failure in failures.values():
            raise failure
        return states

    def reachable_states(self, names: Sequence[str]) -> tuple[dict[str, BanditState], dict[str, Unavailable]]:
        states: dict[str, BanditState] = {}
        failures: dict[str, Unavailable] = {}
        groups = self._by_node(names)
        while groups:
            neighbours = groups.pop()
            try:
                states |= self._states_on_one_node(neighbours)
            except Unavailable as failure:
                if not self._redis.is_cluster:
                    raise
                if isinstance(failure, Moving) and (half := len(neighbours) // 2):  # Until that bandit is alone.
                    groups += neighbours[:half], neighbours[half:]
                else:
                    failures |= dict.fromkeys(neighbours, failure)
        with self._redis.unless_node_is_down():
            for gone in pieces([name for name in names if name not in states and name not in failures]):
                self._redis.run(_PRUNE, [BANDITS_KEY], *gone)
        return states, failures

    def _by_node(self, names: Sequence[str]) -> list[list[str]]:
        groups = defaultdict(list)
        for name in names:
            node = None
            with suppress(Unavailable), translated_errors():  # Reading the states of these will fail, and say why.
                node = self._redis.node_of(prefix_of(name))
            groups[id(node)].append(name)
        return list(groups.values())

    def _states_on_one_node(self, names: list[str]) -> dict[str, BanditState]:
        keys = [f"{prefix_of(name)}head" for name in names]
        rows = self._heads(keys)
        now = self._redis.now(keys[0])  # After the rows, or a write in between would look like a step of the clock.
        states = {name: self._state(name, row, now) for name, row in zip(names, rows, strict=True) if row[0]}
        if upgraded := self._upgrade_older([name for name in names if name not in states]):
            states |= self._states_on_one_node(upgraded)
        return states

    def _heads(self, keys: list[str]) -> list[Any]:
        """The library's own pipeline for clusters would pause for a node that has failed."""
        with translated_errors():
            if len(keys) == 1:  # Alone, it follows a key that has moved.
                return [self._redis.client.hmget(keys[0], _FIELDS)]
        try:
            with translated_errors(), self._redis.node_of(keys[0]).pipeline(transaction=False) as pipeline:
                for key in keys:
                    pipeline.hmget(key, _FIELDS)
                return list(pipeline.execute())
        except Unavailable:
            if self._redis.is_cluster:  # The library looks for a node's successor only when a command of its own fails.
                with suppress(Unavailable):
                    self._redis.now(keys[0])
            raise

    def _upgrade_older(self, names: list[str]) -> list[str]:
        """Returns those that may have a head now. An earlier release that still runs may make a bandit at any time."""
        found = {name: self._redis.run_on(name, _IS_OLDER_OR_UPGRADED) for name in names}
        for older in self._by_node([name for name, (is_older, _) in found.items() if is_older]):
            self._upgrade(self._redis, older)
        return [name for name in names if any(found[name])]

    def _state(self, name: str, row: list[Any], now: int) -> BanditState:
        generation, revision, config, status, origin, log_time, lead, steps, *counts = row
        clock = LogClock(int(log_time), int(lead or 0), (steps or b"").decode()).at(now)
        # Until a step is stored, the log's time stands still.
        if not origin or clock.lead > int(lead or 0):
            origin, log_time, lead, steps = self._redis.run_on(name, _SETTLE, base.new_origin())
            clock = LogClock(log_time, lead, steps.decode())
        counts = [int(count or 0) for count in counts]
        fields = (name, int(generation), int(revision), config, *counts, status, origin.decode(), clock)
        return BanditState._make(fields)

    def fullness(self, name: str) -> str | None:
        with translated_errors():
            memory = self._redis.node_of(prefix_of(name)).info("memory")
        used = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
        is_bounded = memory.get("maxmemory") and memory.get("maxmemory_policy") == "noeviction"
        return OUT_OF_MEMORY if is_bounded and memory["maxmemory"] - used < _LEAST_FREE_BYTES else None

    def configure(
        self, name: str, config: bytes, *, revision: int, reset: bool, replaces_arms: bool = False, keep_ms: int = 0
    ) -> int:
        if revision:
            self._redis.touch(name)
        else:
            self._redis.enlist(name)
        values = config, revision, int(reset), base.new_origin(), int(replaces_arms), keep_ms
        return int(self._redis.write(name, _CONFIGURE, *values))

    def delete(self, name: str) -> bool:
        """The name stays listed for a while, so that every decider sees it go. `states` then prunes it."""
        self._redis.enlist(name)
        self._upgrade_older([name])
        return bool(self._redis.write(name, _DELETE))
