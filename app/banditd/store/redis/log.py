from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from banditd.records import events
from banditd.records.events import Entry
from banditd.store.base import EventWrite, Lease
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import FENCED, HEAD, Scripts, prefix_of

# ARGV: generation, backlog cap, then each event's kind, body and key.
_LOG_EVENTS = f"""#!lua{HEAD}
if generation ~= tonumber(ARGV[1]) then return 'STALE' end
if is_full(ARGV[2]) then return 'FULL' end
local positions = {{}}
for i = 3, #ARGV, 3 do
    local is_new = ARGV[i + 2] == '' or redis.call('SADD', KEYS[6], ARGV[i + 2]) == 1
    if is_new then append(ARGV[i], 0, ARGV[i + 1]) end
    positions[#positions + 1] = is_new and position or 0
end
save()
return positions
"""

# ARGV: positions.
_FETCH = """#!lua flags=no-writes
local entries = {}
for _, position in ipairs(ARGV) do entries[#entries + 1] = redis.call('XRANGE', KEYS[2], position, position)[1] end
return entries
"""

_TICK = FENCED + f"append('{events.TICK}', 0, '') save() return position"

# Trims one step, so that Redis is never busy for long. Returns 1 once nothing is left to trim.
_TRIM = f"""{FENCED}
local first = tonumber(redis.call('HGET', KEYS[1], 'first'))
first = math.max(first, math.min(tonumber(ARGV[2]), first + 5000))
redis.call('XTRIM', KEYS[2], 'MINID', string.format('%d', first))
redis.call('HSET', KEYS[1], 'first', first)
local unused = redis.call('ZRANGE', KEYS[5], '-inf', '(' .. ARGV[3], 'BYSCORE', 'LIMIT', 0, 1000)
if #unused == 0 then return first >= tonumber(ARGV[2]) end
redis.call('HDEL', KEYS[4], unpack(unused))
redis.call('ZREM', KEYS[5], unpack(unused))
"""


@dataclass
class RedisLog:
    _redis: Scripts

    def append(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        self._redis.touch(name)
        return list(
            self._redis.write(name, _LOG_EVENTS, generation, self._redis.max_backlog, *chain.from_iterable(writes))
        )

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        with translated_errors():
            rows = self._redis.client.xrange(f"{prefix_of(name)}log", after + 1, "+", limit)
        return [_entry(stream_id, *fields.values()) for stream_id, fields in rows]

    def fetch(self, name: str, positions: Sequence[int]) -> dict[int, Entry]:
        rows = self._redis.run_on(name, _FETCH, *positions)
        return {entry.position: entry for entry in (_entry(stream_id, *fields[1::2]) for stream_id, fields in rows)}

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        with translated_errors():
            bodies = self._redis.client.hmget(f"{prefix_of(name)}features", digests)
        return {digest: body for digest, body in zip(digests, bodies, strict=True) if body}

    def tick(self, lease: Lease) -> int:
        return int(self._redis.run_on(lease.name, _TICK, lease.token))

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        while not self._redis.run_on(lease.name, _TRIM, lease.token, before, features_before):
            pass


def _entry(stream_id: bytes, kind: bytes, link: bytes, body: bytes) -> Entry:
    position, log_time = stream_id.split(b"-")
    return Entry(int(position), int(log_time), kind.decode(), int(link), body)
