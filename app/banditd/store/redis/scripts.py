"""The Lua behind the Redis store. Lua does not roll back, so each script checks before it writes.

KEYS[1] is the bandit's state hash, KEYS[2] its log, KEYS[3] its blobs, KEYS[4] its arm features by
digest, KEYS[5] when each was written and KEYS[6] its events' keys. A stream id is `position-time`.
An index value is `<state><position> <deadline> <receipt>`. The state is o for open, d for done, m for
open to many rewards or v for voided; a decision with several slots has O or M.
"""

from banditd.records import events
from banditd.store import base
from banditd.store.base import Verdict

_CLOCK = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

_HEAD = (
    _CLOCK
    + """
local head = redis.call('HMGET', KEYS[1], 'generation', 'revision', 'position', 'time', 'read_up_to', 'token')
local generation, revision = tonumber(head[1]) or 0, tonumber(head[2]) or 0
local position, time = tonumber(head[3]) or 0, math.max(tonumber(head[4]) or 0, now)
local function append(kind, link, body)
    position = position + 1
    redis.call('XADD', KEYS[2], string.format('%d-%d', position, time), 'k', kind, 'l', link, 'b', body)
end
local function save() redis.call('HSET', KEYS[1], 'position', position, 'time', time) end
local function is_full(limit) return position - (tonumber(head[5]) or 0) >= tonumber(limit) end
local function indexed(key)
    local value = redis.call('GET', key)
    if not value then return nil end
    local state, at, deadline, receipt = string.match(value, '^(.)(%d+) (%d+) (.*)$')
    if tonumber(at) > generation then return state, at, tonumber(deadline), receipt end
end
"""
)

# Redis refuses a script whole when it is out of memory, unless it has this flag. The learner's scripts
# have it: they are how the log gets trimmed and the memory freed.
_EVEN_WHEN_FULL = "#!lua flags=allow-oom"
_FENCED = _EVEN_WHEN_FULL + _HEAD + "if head[6] ~= ARGV[1] then return 'FENCED' end\n"

# KEYS: a sorted set. ARGV: a member, and the milliseconds that it stays ahead of the clock.
STAMP = _EVEN_WHEN_FULL + _CLOCK + "redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1]) return now"

# KEYS: the set of bandits. ARGV: names that have no state. One stamped lately may be in the making.
PRUNE = f"""{_EVEN_WHEN_FULL}{_CLOCK}
for _, name in ipairs(ARGV) do
    if (tonumber(redis.call('ZSCORE', KEYS[1], name)) or now) < now - 30000 then redis.call('ZREM', KEYS[1], name) end
end
"""

NOW = "#!lua flags=no-writes" + _CLOCK + "return now"

# ARGV: configuration, expected revision, reset.
CONFIGURE = f"""#!lua{_HEAD}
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

DELETE = f"""{_EVEN_WHEN_FULL}{_HEAD}
if generation == 0 then return 0 end
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6])
redis.call('HSET', KEYS[1], 'first', position + 1)
save()
return 1
"""

# KEYS: then each decision's index key. ARGV: revision, window, backlog cap, then the bodies,
# receipts and index states in one MessagePack list, which costs the client far less than an argument each,
# then a MessagePack map of arm features.
LOG_DECISIONS = f"""#!lua{_HEAD}
if revision ~= tonumber(ARGV[1]) then return 'STALE' end
if is_full(ARGV[3]) then return 'FULL' end
for digest, body in pairs(cmsgpack.unpack(ARGV[5])) do
    redis.call('HSET', KEYS[4], digest, body)
    redis.call('ZADD', KEYS[5], time, digest)
end
local writes, start, repeats = cmsgpack.unpack(ARGV[4]), position, {{}}
local deadline = string.format('%d', time + ARGV[2])
local expiry = string.format('%d', time + ARGV[2] + {base.INDEX_GRACE_MS})
for i = 1, #KEYS - 6 do
    local key, receipt = KEYS[i + 6], writes[3 * i - 1]
    local state, _, open_until, earlier
    if receipt ~= '' then state, _, open_until, earlier = indexed(key) end
    if state and open_until >= time then
        repeats[#repeats + 1] = {{i - 1, earlier}}
    else
        append('{events.DECISION}', deadline, writes[3 * i - 2])
        redis.call('SET', key, string.format('%s%d %s ', writes[3 * i], position, deadline) .. receipt,
                   'PXAT', expiry)
    end
end
redis.call('HINCRBY', KEYS[1], 'decisions', position - start)
save()
return repeats
"""

# KEYS: then each report's index key and set of marks. ARGV: backlog cap, then a MessagePack list
# of each report's kind, body, part, reward id or false, and whether it is clipped and overdue.
LOG_FEEDBACK = f"""#!lua{_HEAD}
if generation == 0 then return 'STALE' end
if is_full(ARGV[1]) then return 'FULL' end
local function judge(key, marks, kind, part, reward_id)
    local state, at, deadline = indexed(key)
    if not state then return {Verdict.UNKNOWN:d} end
    if deadline < time then return {Verdict.CLOSED:d} end
    local voids = kind == '{events.VOID}'
    if state == 'v' then return voids and {Verdict.DUPLICATE:d} or {Verdict.VOIDED:d} end
    local many = state == 'm' or state == 'M'
    if voids then redis.call('SETRANGE', key, 0, 'v')
    elseif part == '' and (state == 'O' or state == 'M') then return {Verdict.NEEDS_SLOT:d}
    elseif part == '' and not many then
        if state == 'd' then return {Verdict.DUPLICATE:d} end
        redis.call('SETRANGE', key, 0, 'd')
    elseif reward_id or not many then
        local mark = at .. '/' .. part .. '/' .. (many and reward_id or '')
        if redis.call('SADD', marks, mark) == 0 then return {Verdict.DUPLICATE:d} end
        redis.call('PEXPIREAT', marks, string.format('%d', deadline + {base.INDEX_GRACE_MS}))
    end
    return {Verdict.ACCEPTED:d}, at
end
local rewards, clipped, late, verdicts = 0, 0, 0, {{}}
for i, write in ipairs(cmsgpack.unpack(ARGV[2])) do
    local kind, body, part, reward_id, is_clipped, overdue = unpack(write)
    local verdict, at = judge(KEYS[2 * i + 5], KEYS[2 * i + 6], kind, part, reward_id)
    if at then append(kind, at, body) end
    if kind == '{events.REWARD}' then
        if at then rewards = rewards + 1 end
        if at and is_clipped then clipped = clipped + 1 end
        if verdict == {Verdict.CLOSED:d} or (verdict == {Verdict.UNKNOWN:d} and overdue) then late = late + 1 end
    end
    verdicts[i] = verdict
end
redis.call('HINCRBY', KEYS[1], 'rewards', rewards)
if clipped > 0 then redis.call('HINCRBY', KEYS[1], 'clipped', clipped) end
if late > 0 then
    redis.call('HINCRBY', KEYS[1], 'late', late)
    redis.call('HSET', KEYS[1], 'last_late', time)
end
save()
return verdicts
"""

# KEYS: then index keys.
OPEN_DECISIONS = f"""#!lua flags=no-writes{_HEAD}
local bodies = {{}}
for i = 7, #KEYS do
    local _, at = indexed(KEYS[i])
    local entry = at and redis.call('XRANGE', KEYS[2], at, at)[1]
    bodies[i - 6] = entry and entry[2][6] or ''
end
return bodies
"""

# ARGV: generation, backlog cap, then each event's kind, body and key.
LOG_EVENTS = f"""#!lua{_HEAD}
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
FETCH = """#!lua flags=no-writes
local entries = {}
for _, position in ipairs(ARGV) do entries[#entries + 1] = redis.call('XRANGE', KEYS[2], position, position)[1] end
return entries
"""

# ARGV: generation, learner.
ACQUIRE = f"""{_EVEN_WHEN_FULL}{_HEAD}
local lease = redis.call('HMGET', KEYS[1], 'holder', 'held_until')
if generation ~= tonumber(ARGV[1]) then return false end
if lease[1] ~= ARGV[2] and (tonumber(lease[2]) or 0) >= now then return false end
local token = redis.call('HINCRBY', KEYS[1], 'leases', 1) .. ':' .. ARGV[2]
redis.call('HSET', KEYS[1], 'holder', ARGV[2], 'token', token, 'held_until', now + {base.LEASE_MS})
return token
"""

# In the rest, ARGV[1] is the lease's token.
RENEW = _FENCED + f"redis.call('HSET', KEYS[1], 'held_until', now + {base.LEASE_MS})"
RELEASE = _FENCED + "redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until')"
TICK = _FENCED + f"append('{events.TICK}', 0, '') save() return position"
PUT_BLOB = _FENCED + "redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])"
DROP_BLOBS = _FENCED + "for i = 2, #ARGV do redis.call('HDEL', KEYS[3], ARGV[i]) end"

PUBLISH = f"""{_FENCED}
if ARGV[4] then redis.call('HSET', KEYS[3], '{base.MODEL}', ARGV[4]) end
redis.call('HSET', KEYS[1], 'status', ARGV[2], 'read_up_to', ARGV[3])
"""

# Trims one step, so that Redis is never busy for long. Returns 1 once nothing is left to trim.
TRIM = f"""{_FENCED}
local first = tonumber(redis.call('HGET', KEYS[1], 'first'))
first = math.max(first, math.min(tonumber(ARGV[2]), first + 5000))
redis.call('XTRIM', KEYS[2], 'MINID', string.format('%d', first))
redis.call('HSET', KEYS[1], 'first', first)
local unused = redis.call('ZRANGE', KEYS[5], '-inf', '(' .. ARGV[3], 'BYSCORE', 'LIMIT', 0, 1000)
if #unused == 0 then return first >= tonumber(ARGV[2]) end
redis.call('HDEL', KEYS[4], unpack(unused))
redis.call('ZREM', KEYS[5], unpack(unused))
"""
