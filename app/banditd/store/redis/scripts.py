"""What the Lua scripts share, and how they are run. Lua does not roll back, so each script checks before it writes.

A bandit's scripts get the same first keys: KEYS[1] is its state hash, KEYS[2] its log, KEYS[3] its blobs, KEYS[4] its
arm features by digest, KEYS[5] when each was written and KEYS[6] its events' keys. KEYS[7] has each unit's sticky
receipt. All share a hash tag, so they lie on one node of a cluster. An entry's stream id is `position-time`.

A stream's entries cannot be changed, and a unit's must be when it is forgotten. So those have no body in the stream.
KEYS[8] has it by position, after the unit's digest and a space, and KEYS[9] is a sorted set of `digest position`.

KEYS[10] has the edited arms by id, KEYS[11] each budget's `day amount`, and KEYS[12] the position where it last moved.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from banditd.store import base, clock
from banditd.store.redis.connection import Connection

BANDITS_KEY = "banditd:bandits"  # Each name, scored by its last write.
_TOUCH_SECONDS = 0.5
_ITEMS_A_CALL = 900
T = TypeVar("T")
_OWN_KEYS: tuple[str, ...] = (
    "state",
    "log",
    "blobs",
    "features",
    "features-written",
    "event-keys",
    "sticky",
    "unit-bodies",
    "units",
)
_OWN_KEYS += ("arms", "spend", "spend-moved")
OWN_KEYS = len(_OWN_KEYS)

CLOCK = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

# Reads the bandit's state, and its log's clock by the rule in store/clock.py.
HEAD = (
    CLOCK
    + f"""
local head = redis.call(
    'HMGET', KEYS[1], 'generation', 'revision', 'position', 'time', 'read_up_to', 'token', 'lead', 'steps')
local generation, revision, position = tonumber(head[1]) or 0, tonumber(head[2]) or 0, tonumber(head[3]) or 0
local time, stored_lead = tonumber(head[4]) or 0, tonumber(head[7]) or 0
local lead, steps = stored_lead, head[8] or ''
if now >= time then time, lead = now, 0
elseif now + lead < time - {clock.TOLERATED_STEP_MS} then time, lead = time + 1, time + 1 - now
else time = math.max(time, now + lead) end
if lead ~= stored_lead then steps = steps .. string.format('%d:%d ', time, lead) end
if #steps > {clock.LONGEST_STEPS_TEXT} then steps = string.match(steps, ' (.*)') end
local function append(kind, link, body, unit)
    position = position + 1
    if unit and unit ~= '' then
        redis.call('HSET', KEYS[8], string.format('%d', position), unit .. ' ' .. body)
        redis.call('ZADD', KEYS[9], 0, string.format('%s %014d', unit, position))
        body = ''
    end
    redis.call('XADD', KEYS[2], string.format('%d-%d', position, time), 'k', kind, 'l', link, 'b', body)
end
local function save()
    redis.call('HSET', KEYS[1], 'position', position, 'time', time, 'lead', lead, 'steps', steps)
end
local function is_full(limit) return position - (tonumber(head[5]) or 0) >= tonumber(limit) end
local function indexed(key)
    local value = redis.call('GET', key)
    if not value then return nil end
    local state, at, deadline, receipt = string.match(value, '^(.)(%d+) (%d+) (.*)$')
    if tonumber(at) > generation then return state, at, tonumber(deadline), receipt end
end
"""
)

# Puts a unit's body into an entry that XRANGE gave.
WITH_BODY = """
local function with_body(entry)
    local kept = entry and entry[2][6] == '' and redis.call('HGET', KEYS[8], string.match(entry[1], '%d+'))
    if kept then entry[2][6] = string.sub(kept, string.find(kept, ' ', 1, true) + 1) end
    return entry
end
"""

# Counts budgets, as `Spend` in store/base.py says.
SPENDING = """
local function spent(key, day)
    local counted_day, amount = string.match(redis.call('HGET', KEYS[11], key) or '', '^(%d+) (.*)$')
    if counted_day and tonumber(counted_day) >= day then return tonumber(amount), tonumber(counted_day) end
    return 0, day
end
local function spend(key, day, amount)
    local earlier, counted_day = spent(key, day)
    redis.call('HSET', KEYS[11], key, string.format('%d %.17g', counted_day, earlier + amount))
    redis.call('ZADD', KEYS[12], position, key)
    return earlier + amount
end
"""
# Redis refuses a script whole when it is out of memory, unless it has this flag. The learner's scripts
# have it: they are how the log gets trimmed and the memory freed.
EVEN_WHEN_FULL = "#!lua flags=allow-oom"
# For scripts whose ARGV[1] is a lease's token.
FENCED = EVEN_WHEN_FULL + HEAD + "if head[6] ~= ARGV[1] then return 'FENCED' end\n"

# KEYS: a sorted set. ARGV: a member, and the milliseconds that it stays ahead of the clock.
STAMP = EVEN_WHEN_FULL + CLOCK + "redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1]) return now"

_NOW = "#!lua flags=no-writes" + CLOCK + "return now"


def pieces(items: Sequence[T], size: int = _ITEMS_A_CALL) -> Iterator[Sequence[T]]:
    """So few at a time that a call has under 3,999 arguments, the limit of some managed services."""
    return (items[start : start + size] for start in range(0, len(items), size))


def prefix_of(name: str) -> str:
    return f"banditd:{{{name}}}:"


class Scripts:
    def __init__(self, connection: Connection, max_backlog: int, replicas: int) -> None:
        self._connection, self.client, self.node_of = connection, connection.client, connection.node_of
        self.max_backlog, self._replicas = max_backlog, replicas
        self.is_cluster, self.unless_node_is_down = connection.is_cluster, connection.unless_node_is_down
        self._touched: dict[str, float] = {}

    def run(self, script: str, keys: Sequence[str], *values: Any, replicas: int = 0) -> Any:
        result = self._connection.run(script, keys, values, replicas)
        if result == b"STALE":
            raise base.Stale
        if result == b"FENCED":
            raise base.Fenced
        if result == b"FULL":
            raise base.backlog_full(self.max_backlog)
        return result

    def run_on(self, name: str, script: str, *values: Any, keys: Sequence[str] = (), replicas: int = 0) -> Any:
        prefix = prefix_of(name)
        return self.run(script, [*(prefix + key for key in _OWN_KEYS), *keys], *values, replicas=replicas)

    def write(self, name: str, script: str, *values: Any, keys: Sequence[str] = ()) -> Any:
        """For a write that a caller is told of: it waits for the replicas too."""
        return self.run_on(name, script, *values, keys=keys, replicas=self._replicas)

    def touch(self, name: str) -> None:
        """Mark the bandit as active. It comes before the write that it announces, which may lie on another node."""
        if time.monotonic() - self._touched.get(name, -1) > _TOUCH_SECONDS:
            with self.unless_node_is_down():  # Those who cannot read the marks take every bandit for active.
                self.enlist(name)
            self._touched[name] = time.monotonic()

    def enlist(self, name: str) -> None:
        self.run(STAMP, [BANDITS_KEY], name, int(_TOUCH_SECONDS * 1000))

    def now(self, key: str) -> int:
        """By the clock of the node that holds this key."""
        return int(self.run(_NOW, [key]))
