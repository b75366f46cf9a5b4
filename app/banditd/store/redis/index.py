"""Each open decision has a key, whose value is `<state><position> <deadline> <receipt>`.

The state is o for open, d for done, m for open to many rewards or v for voided. A decision with several slots has
O or M. A second key holds the marks by which its feedback is found to be a duplicate.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import msgspec

from banditd.records import events
from banditd.store import base
from banditd.store.base import DecisionRules, DecisionWrite, FeedbackWrite, Verdict
from banditd.store.redis.scripts import HEAD, OWN_KEYS, SPENDING, WITH_BODY, Scripts, pieces, prefix_of

# KEYS: then each decision's index key. ARGV: revision, window, backlog cap, then a MessagePack list of each write's
# body, receipt, index state, unit, sticky receipt, the one that it replaces and its spends, which costs the client far
# less than an argument each. Then a map of arm features, how long a sticky receipt lasts, and a list of limits.
# Those receipts share a hash, since a key each would take half as much memory again. So writes sweep out the old.
_LOG_DECISIONS = f"""#!lua{HEAD}{SPENDING}
if revision ~= tonumber(ARGV[1]) then return 'STALE' end
if is_full(ARGV[3]) then return 'FULL' end
for digest, body in pairs(cmsgpack.unpack(ARGV[5])) do
    redis.call('HSET', KEYS[4], digest, body)
    redis.call('ZADD', KEYS[5], time, digest)
end
local function live(stored)
    local made, receipt = string.match(stored or '', '^(%x+) (.*)$')
    return made and tonumber(made, 16) + ARGV[6] > time and receipt
end
local limits, is_over = {{}}, false
for _, limit in ipairs(cmsgpack.unpack(ARGV[7])) do
    limits[limit[1]], is_over = limit[3], is_over or spent(limit[1], limit[2]) >= limit[3]
end
local start, repeats, stuck = position, {{}}, 0
local deadline = string.format('%d', time + ARGV[2])
local expiry = string.format('%d', now + ARGV[2] + {base.INDEX_GRACE_MS})
for i, write in ipairs(cmsgpack.unpack(ARGV[4])) do
    local key, body, receipt, new_state, unit, sticky, replaces, spends = KEYS[i + {OWN_KEYS}], unpack(write)
    local state, _, open_until, earlier
    if receipt ~= '' then state, _, open_until, earlier = indexed(key) end
    if not state or open_until < time then
        earlier = sticky and sticky ~= '' and live(redis.call('HGET', KEYS[7], unit))
        if earlier == replaces then earlier = nil end
    end
    if earlier or is_over then
        repeats[#repeats + 1] = {{i - 1, earlier or '{base.OVER_BUDGET.decode()}'}}
    else
        append('{events.DECISION}', deadline, body, unit)
        redis.call('SET', key, string.format('%s%d %s ', new_state, position, deadline) .. receipt, 'PXAT', expiry)
        for _, each in ipairs(spends or {{}}) do
            is_over = spend(unpack(each)) >= (limits[each[1]] or math.huge) or is_over
        end
        if sticky and sticky ~= '' then
            redis.call('HSET', KEYS[7], unit, string.format('%x ', time) .. sticky)
            stuck = stuck + 1
        end
    end
end
if stuck > 0 then
    local sample = redis.call('HRANDFIELD', KEYS[7], -4 * stuck, 'WITHVALUES')
    for i = 1, #sample, 2 do
        if not live(sample[i + 1]) then redis.call('HDEL', KEYS[7], sample[i]) end
    end
    redis.call('PEXPIREAT', KEYS[7], string.format('%d', now + ARGV[6] + {base.INDEX_GRACE_MS}))
end
redis.call('HINCRBY', KEYS[1], 'decisions', position - start)
save()
return repeats
"""

# KEYS: then each write's index key and set of marks. ARGV: backlog cap, then a MessagePack list of each write's kind,
# body, part, scope, reward id or false, whether it is clipped, overdue and continues, its decision's position,
# and its spend.
_LOG_FEEDBACK = f"""#!lua{HEAD}{SPENDING}
if generation == 0 then return 'STALE' end
if is_full(ARGV[1]) then return 'FULL' end
local function judge(key, marks, kind, part, scope, reward_id, expected)
    local state, at, deadline = indexed(key)
    if not state then return {Verdict.UNKNOWN:d} end
    if deadline < time or (expected ~= 0 and expected ~= tonumber(at)) then return {Verdict.CLOSED:d} end
    local voids = kind == '{events.VOID}'
    if state == 'v' then return voids and {Verdict.DUPLICATE:d} or {Verdict.VOIDED:d} end
    local many = state == 'm' or state == 'M'
    if voids then redis.call('SETRANGE', key, 0, 'v')
    elseif part == '' and (state == 'O' or state == 'M') then return {Verdict.NEEDS_SLOT:d}
    elseif scope == '' and not many then
        if state == 'd' then return {Verdict.DUPLICATE:d} end
        redis.call('SETRANGE', key, 0, 'd')
    elseif reward_id or not many then
        local mark = at .. '/' .. scope .. '/' .. (many and reward_id or '')
        if redis.call('SADD', marks, mark) == 0 then return {Verdict.DUPLICATE:d} end
        redis.call('PEXPIREAT', marks, string.format('%d', deadline - lead + {base.INDEX_GRACE_MS}))
    end
    return {Verdict.ACCEPTED:d}, at
end
local rewards, clipped, late, unmatched, is_counted, verdicts = 0, 0, 0, 0, false, {{}}
for i, write in ipairs(cmsgpack.unpack(ARGV[2])) do
    local kind, body, part, scope, reward_id, is_clipped, overdue, continues, expected, cost = unpack(write)
    local first_key = {OWN_KEYS - 1} + 2 * i
    local verdict, at = judge(KEYS[first_key], KEYS[first_key + 1], kind, part, scope, reward_id, expected)
    local is_closed, is_unknown = verdict == {Verdict.CLOSED:d}, verdict == {Verdict.UNKNOWN:d}
    is_counted = is_counted and continues
    if at then
        append(kind, at, body)
        if cost then spend(unpack(cost)) end
        if kind == '{events.REWARD}' and not is_counted then rewards = rewards + 1 end
        if is_clipped then clipped = clipped + 1 end
        is_counted = true
    elseif kind == '{events.REWARD}' and not continues then
        if expected ~= 0 and (is_closed or is_unknown) then unmatched = unmatched + 1
        elseif is_closed or (is_unknown and overdue) then late = late + 1 end
    end
    verdicts[i] = verdict
end
redis.call('HINCRBY', KEYS[1], 'rewards', rewards)
if clipped > 0 then redis.call('HINCRBY', KEYS[1], 'clipped', clipped) end
if unmatched > 0 then redis.call('HINCRBY', KEYS[1], 'unmatched', unmatched) end
if late > 0 then
    redis.call('HINCRBY', KEYS[1], 'late', late)
    redis.call('HSET', KEYS[1], 'last_late', time)
end
save()
return verdicts
"""

# KEYS: then index keys.
_OPEN_DECISIONS = f"""#!lua flags=no-writes{HEAD}{WITH_BODY}
local bodies = {{}}
for i = {OWN_KEYS + 1}, #KEYS do
    local _, at = indexed(KEYS[i])
    local entry = at and with_body(redis.call('XRANGE', KEYS[2], at, at)[1])
    bodies[i - {OWN_KEYS}] = entry and entry[2][6] or ''
end
return bodies
"""


def _whole_rewards(writes: Sequence[FeedbackWrite]) -> Iterator[Sequence[FeedbackWrite]]:
    """Pieces that never part one reward's metrics, which are committed and counted together."""
    start = 0
    for end in accumulate(map(len, pieces(writes))):
        while end < len(writes) and writes[end].continues:
            end += 1
        if start < end:
            yield writes[start:end]
        start = end


@dataclass
class RedisIndex:
    _redis: Scripts

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        self._redis.touch(name)
        return [receipt for piece in pieces(writes) for receipt in self._log_decisions(name, rules, piece, features)]

    def _log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        index = f"{prefix_of(name)}d:"
        # Redis reads MessagePack's strings but not its binaries.
        states, fields = "mM" if rules.many_rewards else "oO", []
        for write in writes:
            is_plain = not (write.unit or write.spends)
            rest = () if is_plain else (write.unit, write.sticky.decode(), write.replaces.decode(), write.spends)
            fields.append((write.body.decode(), write.receipt.decode(), states[write.several_slots], *rest))
        values = rules.revision, rules.window_ms, self._redis.max_backlog, msgspec.msgpack.encode(fields)
        described = msgspec.msgpack.encode({digest: body.decode() for digest, body in features.items()})
        results: list[bytes | None] = [None] * len(writes)
        for at, receipt in self._redis.write(
            name,
            _LOG_DECISIONS,
            *values,
            described,
            rules.sticky_ms,
            msgspec.msgpack.encode(rules.limits),
            keys=[index + write.id for write in writes],
        ):
            results[at] = receipt or base.NO_RECEIPT
        return results

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        keys = [f"{prefix_of(name)}d:{id}" for id in ids]
        bodies = [body for piece in pieces(keys) for body in self._redis.run_on(name, _OPEN_DECISIONS, keys=piece)]
        return {id: body for id, body in zip(ids, bodies, strict=True) if body}

    def log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        self._redis.touch(name)
        return [verdict for piece in _whole_rewards(writes) for verdict in self._log_feedback(name, piece)]

    def _log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        prefix = prefix_of(name)
        keys = [f"{prefix}{kind}:{write.decision_id}" for write in writes for kind in "dr"]
        packed = msgspec.msgpack.encode(
            [
                (
                    each.kind,
                    each.body.decode(),
                    each.part,
                    each.scope,
                    each.reward_id is not None and each.reward_id,
                    each.clipped,
                    each.overdue,
                    each.continues,
                    each.position,
                    each.spend or False,
                )
                for each in writes
            ]
        )
        return list(map(Verdict, self._redis.write(name, _LOG_FEEDBACK, self._redis.max_backlog, packed, keys=keys)))

    def sync(self) -> None:
        """Redis has already done what its `appendfsync` says, before it answered."""
