from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from banditd.records import events
from banditd.records.events import Entry
from banditd.store import base
from banditd.store.base import EventWrite, Lease
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import FENCED, HEAD, WITH_BODY, Scripts, pieces, prefix_of

# ARGV: generation, backlog cap, then each event's kind, body, key, former key and unit.
_LOG_EVENTS = f"""#!lua{HEAD}
if generation ~= tonumber(ARGV[1]) then return 'STALE' end
if is_full(ARGV[2]) then return 'FULL' end
local positions = {{}}
for i = 3, #ARGV, 5 do
    local is_new = ARGV[i + 2] == '' or (
        redis.call('SISMEMBER', KEYS[6], ARGV[i + 3]) == 0 and redis.call('SADD', KEYS[6], ARGV[i + 2]) == 1)
    if is_new then append(ARGV[i], 0, ARGV[i + 1], ARGV[i + 4]) end
    positions[#positions + 1] = is_new and position or 0
end
save()
return positions
"""

# ARGV: the position to read after, and the most entries.
_READ = f"""#!lua flags=no-writes{WITH_BODY}
local entries, bytes, from = {{}}, 0, ARGV[1] + 1
repeat
    local page = redis.call('XRANGE', KEYS[2], string.format('%d', from), '+', 'COUNT', 8)
    for _, entry in ipairs(page) do
        entries[#entries + 1] = with_body(entry)
        bytes = bytes + #entry[2][6]
        if #entries >= tonumber(ARGV[2]) or bytes >= {base.READ_BYTES} then return entries end
        from = string.match(entry[1], '%d+') + 1
    end
until #page < 8
return entries
"""

# ARGV: positions.
_FETCH = f"""#!lua flags=no-writes{WITH_BODY}
local entries, bytes = {{}}, 0
for i, position in ipairs(ARGV) do
    entries[i] = with_body(redis.call('XRANGE', KEYS[2], position, position)[1]) or {{}}
    bytes = bytes + (entries[i][2] and #entries[i][2][6] or 0)
    if bytes >= {base.READ_BYTES} then break end
end
return entries
"""

_TICK = FENCED + f"append('{events.TICK}', 0, '') save() return position"

# Trims one step, so that Redis is never busy for long. Returns 1 once nothing is left to trim.
_TRIM = f"""{FENCED}
local oldest, has_units = tonumber(redis.call('HGET', KEYS[1], 'first')), redis.call('EXISTS', KEYS[8]) == 1
local first = math.max(oldest, math.min(tonumber(ARGV[2]), oldest + (has_units and 1000 or 5000)))
for at = oldest, has_units and first - 1 or 0 do
    local kept = redis.call('HGET', KEYS[8], string.format('%d', at))
    if kept then
        redis.call('HDEL', KEYS[8], string.format('%d', at))
        redis.call('ZREM', KEYS[9], string.format('%s %014d', string.match(kept, '^%S*'), at))
    end
end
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
        positions = []
        for piece in pieces(writes, 750):
            positions += self._redis.write(name, _LOG_EVENTS, generation, self._redis.max_backlog, *chain(*piece))
        return positions

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        return list(map(entry_of, self._redis.run_on(name, _READ, after, limit)))

    def fetch(self, name: str, positions: Sequence[int]) -> list[Entry | None]:
        return [
            entry_of(row) if row else None for row in self._redis.run_on(name, _FETCH, *next(pieces(positions), ()))
        ]

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        with translated_errors():
            key = f"{prefix_of(name)}features"
            bodies = [body for piece in pieces(digests) for body in self._redis.client.hmget(key, piece)]
        return {digest: body for digest, body in zip(digests, bodies, strict=True) if body}

    def tick(self, lease: Lease) -> int:
        return int(self._redis.run_on(lease.name, _TICK, lease.token))

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        while not self._redis.run_on(lease.name, _TRIM, lease.token, before, features_before):
            pass


def entry_of(row: list[Any]) -> Entry:
    stream_id, (_, kind, _, link, _, body) = row
    position, log_time = stream_id.split(b"-")
    return Entry(int(position), int(log_time), kind.decode(), int(link), body)
