"""Records, counters and transactions.

Each shelf is one hash, since a key for each record would take twice the memory. A field's value is a header (when it
expires, its version and its base) and then the record's. Each new record makes the store look at a few others, and drop
those that have expired. The hash itself expires with the last of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from banditd.records.transaction import SHELVES, Count, Put, Record, Result, Snapshot, Transaction
from banditd.store.packs import packed
from banditd.store.redis.scripts import EVEN_WHEN_FULL, HEAD, Scripts

_LOOKS_A_NEW_RECORD = 3
_encode = msgspec.msgpack.Encoder().encode

_SHELF_OF = f"""
local shelves = {{{", ".join(f"[{ord(shelf)}] = {13 + at}" for at, shelf in enumerate(SHELVES))}}}
local function get(key) return redis.call('HGET', KEYS[shelves[string.byte(key)]], key) end
"""

# Redis reads MessagePack's strings but not its binaries. So all bytes come joined in ARGV[2], in the order of use, and
# lists give their lengths. A put is a key, a length and when it expires.
PUTTING = f"""{_SHELF_OF}
local taken = 0
local function take(length)
    taken = taken + length
    return string.sub(ARGV[2], taken - length + 1, taken)
end
local function sweep(shelf, added, before)
    local sample = redis.call('HRANDFIELD', KEYS[shelf], {_LOOKS_A_NEW_RECORD} * added, 'WITHVALUES')
    for i = 1, #sample, 2 do
        if struct.unpack('>I6', sample[i + 1]) < before then redis.call('HDEL', KEYS[shelf], sample[i]) end
    end
end
local function put_all(puts, version)
    local added, last = {{}}, {{}}
    for _, put in ipairs(puts) do
        local key, length, expires = unpack(put)
        local shelf = shelves[string.byte(key)]
        if length == 0 then redis.call('HDEL', KEYS[shelf], key) else
            local value = struct.pack('>I6I6I6', expires, version, position) .. take(length)
            added[shelf] = (added[shelf] or 0) + redis.call('HSET', KEYS[shelf], key, value)
        end
        last[shelf] = math.max(last[shelf] or 0, expires)
        if shelf == 15 and length == 0 then redis.call('ZREM', KEYS[16], key)
        elseif shelf == 15 then redis.call('ZADD', KEYS[16], expires, key) end
    end
    if last[15] then redis.call('HSET', KEYS[1], 'due', redis.call('ZRANGE', KEYS[16], 0, 0, 'WITHSCORES')[2] or 0) end
    if not (added[13] or added[14]) then return end
    local known = redis.call('HMGET', KEYS[1], 'last_13', 'last_14', 'keep_ms')
    for shelf, kept in pairs({{[13] = 0, [14] = tonumber(known[3]) or 0}}) do
        if added[shelf] then
            redis.call('HSET', KEYS[1], 'last_' .. shelf, math.max(last[shelf], tonumber(known[shelf - 12]) or 0))
            sweep(shelf, added[shelf], time - kept)
        end
    end
    expire_shelves()
end
"""

# ARGV: a MessagePack list of keys.
_READ = f"""#!lua flags=no-writes{HEAD}{_SHELF_OF}
local values = {{}}
for i, key in ipairs(cmsgpack.unpack(ARGV[1])) do values[i] = get(key) end
return {{revision, time, values}}
"""

# ARGV: the transaction as a MessagePack list, and its bytes.
_COMMIT = f"""{HEAD}{PUTTING}
local backlog, expected, earliest, latest, versions, ceilings, puts, rows, features, increments, stats = unpack(
    cmsgpack.unpack(ARGV[1]))
local function count(counter)
    local period, amount = string.match(redis.call('HGET', KEYS[11], counter) or '-1 0', '^(%S+) (.*)$')
    return tonumber(period), tonumber(amount)
end
local changed, counts = {{}}, {{}}
local function report(counter)
    counts[#counts + 1] = {{counter, redis.call('HGET', KEYS[11], counter), redis.call('ZSCORE', KEYS[12], counter)}}
end
for key, version in pairs(versions) do
    local value = get(key)
    if (value and struct.unpack('>I6', value, 7) or 0) ~= version then changed[#changed + 1] = key end
end
for _, ceiling in ipairs(ceilings) do
    local period, amount = count(ceiling[1])
    if period > ceiling[2] or (period == ceiling[2] and amount > ceiling[3]) then report(ceiling[1]) end
end
if revision ~= expected or time < earliest or time > latest or #changed + #counts > 0 then
    return {{0, revision, time, changed, counts}}
end
if backlog and #rows + #puts > 0 and is_full(backlog) then return 'FULL' end
local version = redis.call('HINCRBY', KEYS[1], 'commits', 1)
put_all(puts, version)
for _, row in ipairs(rows) do append(row[1], string.format('%d', row[2]), take(row[3]), row[4], row[5]) end
for _, feature in ipairs(features) do
    redis.call('HSET', KEYS[4], feature[1], take(feature[2]))
    redis.call('ZADD', KEYS[5], time, feature[1])
end
for _, increment in ipairs(increments) do
    local counter, own_period, own_amount = unpack(increment)
    local period, amount = count(counter)
    if own_period >= period then
        amount = own_amount + (own_period == period and amount or 0)
        redis.call('HSET', KEYS[11], counter, string.format('%d %.17g', own_period, amount))
        redis.call('ZADD', KEYS[12], version, counter)
        report(counter)
    end
end
for stat, added in pairs(stats) do redis.call('HINCRBY', KEYS[1], stat, added) end
if stats.late then redis.call('HSET', KEYS[1], 'last_late', time) end
save()
return {{1, revision, time, changed, counts}}
"""
_COMMITS = {False: "#!lua" + _COMMIT, True: EVEN_WHEN_FULL + _COMMIT}

# ARGV: the most keys.
_DUE = f"""#!lua flags=no-writes{HEAD}
return redis.call('ZRANGE', KEYS[16], '-inf', string.format('(%d', time), 'BYSCORE', 'LIMIT', 0, ARGV[1])
"""

# ARGV: the number of a transaction.
_COUNTS = """#!lua flags=no-writes
local moved, rows = redis.call('ZRANGE', KEYS[12], '(' .. ARGV[1], '+inf', 'BYSCORE', 'WITHSCORES'), {}
for i = 1, #moved, 2 do rows[#rows + 1] = {moved[i], redis.call('HGET', KEYS[11], moved[i]), moved[i + 1]} end
return rows
"""


@dataclass
class RedisRecords:
    _redis: Scripts
    has_replicas: bool

    def read(self, name: str, keys: Sequence[str]) -> Snapshot:
        revision, time, values = self._redis.run_on(name, _READ, _encode(keys))
        records = {
            key: Record(value[18:], int.from_bytes(value[6:12]), int.from_bytes(value[12:18]))
            for key, value in zip(keys, values, strict=True)
            if value
        }
        return Snapshot(revision, time, records)

    def commit(self, name: str, transaction: Transaction) -> Result:
        self._redis.touch(name)
        rows, features = list(packed(transaction.appends)), transaction.features
        fields = (
            not transaction.frees_room and self._redis.max_backlog,
            *(transaction.revision, transaction.earliest, transaction.latest),
            *(transaction.versions, transaction.ceilings, measured(transaction.puts)),
            [(kind, link, len(body), unit, count) for (kind, link, body, unit), count in rows],
            [(digest, len(body)) for digest, body in features.items()],
            *(transaction.increments, transaction.stats),
        )
        data = b"".join([*(put.value for put in transaction.puts), *(row.body for row, _ in rows), *features.values()])
        script = _COMMITS[transaction.frees_room]
        is_applied, revision, time, changed, counts = self._redis.write(name, script, _encode(fields), data)
        return Result(bool(is_applied), revision, time, list(map(bytes.decode, changed)), list(map(_count_of, counts)))

    def sync(self) -> None:
        """Redis has already done what its `appendfsync` says, before it answered."""

    def due(self, name: str, limit: int) -> list[str]:
        return list(map(bytes.decode, self._redis.run_on(name, _DUE, limit)))

    def counts(self, name: str, after: int) -> list[Count]:
        return list(map(_count_of, self._redis.run_on(name, _COUNTS, after)))


def measured(puts: Sequence[Put]) -> list[tuple[str, int, int]]:
    """As `put_all` takes them."""
    return [(key, len(value), expires) for key, value, expires in puts]


def _count_of(row: list[bytes]) -> Count:
    counter, sum_text, version = row
    period, amount = sum_text.split()
    return Count(counter.decode(), int(period), float(amount), int(version))
