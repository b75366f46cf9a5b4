from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

from banditd.records import events
from banditd.records.events import Entry
from banditd.store import base, packs
from banditd.store.base import EventWrite, Lease
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import EVEN_WHEN_FULL, FENCED, HEAD, WITH_BODY, Scripts, pieces, prefix_of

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

# Collects rows of the stream. `first` is the first position that has not been trimmed.
_ROWS = f"""#!lua flags=no-writes{WITH_BODY}
local first, rows, bytes = tonumber(redis.call('HGET', KEYS[1], 'first')) or 1, {{}}, 0
local function is_full_with(row)
    rows[#rows + 1] = with_body(row)
    bytes = bytes + #row[2][6]
    return bytes >= {base.READ_BYTES}
end
"""

# ARGV: the position to read after, and the most entries.
_READ = f"""{_ROWS}
local from = math.max(ARGV[1] + 1, first)
local stop = from + ARGV[2]
repeat
    local page = redis.call('XRANGE', KEYS[2], string.format('%d', from), '+', 'COUNT', math.min(stop - from, 8))
    for _, row in ipairs(page) do
        from = string.match(row[1], '%d+') + 1
        if is_full_with(row) or from >= stop then return {{first, rows}} end
    end
until #page == 0
return {{first, rows}}
"""

# ARGV: a MessagePack list of positions.
_FETCH = f"""{_ROWS}
local taken, low, high = {{}}, 0, 0
for _, position in ipairs(cmsgpack.unpack(ARGV[1])) do
    if position >= first and (position < low or position > high) then
        local row = redis.call('XRANGE', KEYS[2], string.format('%d', position), '+', 'COUNT', 1)[1]
        if row then low, high = position, tonumber(string.match(row[1], '%d+')) end
        if row and not taken[high] then
            taken[high] = true
            if is_full_with(row) then break end
        end
    end
end
return {{first, rows}}
"""

# ARGV: a unit, and the most entries.
_OF_UNIT = f"""{_ROWS}
local above, below = '(' .. ARGV[1] .. '!', '(' .. ARGV[1] .. ' '
for _, member in ipairs(redis.call('ZRANGE', KEYS[9], above, below, 'BYLEX', 'REV', 'LIMIT', 0, ARGV[2])) do
    local position = string.match(member, ' 0*(%d+)$')
    if is_full_with(redis.call('XRANGE', KEYS[2], position, position)[1]) then break end
end
return rows
"""

# ARGV: the unit, then pairs of a position and a body.
_REWRITE = f"""{EVEN_WHEN_FULL}
for i = 2, #ARGV, 2 do
    if redis.call('ZREM', KEYS[9], string.format('%s %014d', ARGV[1], ARGV[i])) == 1 then
        redis.call('HSET', KEYS[8], ARGV[i], ' ' .. ARGV[i + 1])
    end
end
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
        first, rows = self._redis.run_on(name, _READ, after, limit)
        return packs.unpacked(map(_entry_of, rows), max(first, after + 1))[:limit]

    def fetch(self, name: str, positions: Sequence[int]) -> list[Entry | None]:
        asked = next(pieces(positions), ())
        first, rows = self._redis.run_on(name, _FETCH, msgspec.msgpack.encode(asked))
        return packs.picked(list(map(_entry_of, rows)), first, asked)

    def of_unit(self, name: str, unit: str, limit: int) -> list[Entry]:
        return packs.unpacked(map(_entry_of, self._redis.run_on(name, _OF_UNIT, unit, limit)), 0)

    def rewrite(self, name: str, unit: str, bodies: Mapping[int, bytes]) -> None:
        for piece in pieces(list(bodies.items())):
            self._redis.write(name, _REWRITE, unit, *chain(*piece))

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


def _entry_of(row: list[Any]) -> Entry:
    stream_id, (_, kind, _, link, _, body) = row
    position, log_time = stream_id.split(b"-")
    return Entry(int(position), int(log_time), kind.decode(), int(link), body)
