"""What the Lua scripts share, and how they are run. Lua does not roll back, so each script checks before it writes.

A bandit's scripts get the same first keys, which share a hash tag and so lie on one node of a cluster:

    1 head               its state
    2 log                a stream, in which an entry's id is `position-time`
    3 blobs
    4 features           arms' features, by digest
    5 features-written   when each was
    6 event-keys
    7 state              where earlier formats have the head. It holds a string, on which their scripts fail.
    8 unit-bodies        by position, a unit's digest, a space and an entry's body, since a stream cannot be changed
    9 units              a sorted set of `digest position`
    10 arms              those that were edited, by id
    11 counters          `period amount`
    12 counters-moved    the transaction that last moved each
    13 to 15             the records of each shelf
    16 timers            when each timed record expires

While their slot moves, a script fails midway at any key that its node lacks, even one that it has just emptied or is
about to make. Redis refuses a script whole if a declared key is missing, so on a cluster the last key never exists.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from banditd.records.transaction import SHELVES
from banditd.store import base, clock
from banditd.store.redis.connection import Connection

BANDITS_KEY = "banditd:bandits"  # Each name, scored by its last write.
_TOUCH_SECONDS = 0.5
_ITEMS_A_CALL = 900
T = TypeVar("T")
_OWN_KEYS = (
    *("head", "log", "blobs", "features", "features-written", "event-keys", "state", "unit-bodies", "units", "arms"),
    *("counters", "counters-moved", *(f"records:{shelf}" for shelf in SHELVES), "timers"),
)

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
local function append(kind, link, body, unit, count)
    position = position + (count or 1)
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
local function expire_shelves()
    local last = redis.call('HMGET', KEYS[1], 'last_13', 'last_14', 'keep_ms')
    if last[1] then redis.call('PEXPIREAT', KEYS[13], string.format('%d', last[1] - lead)) end
    if last[2] then redis.call('PEXPIREAT', KEYS[14], string.format('%d', last[2] - lead + (last[3] or 0))) end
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
        if self.is_cluster:
            keys = [*keys, f"{prefix}absent"]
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
