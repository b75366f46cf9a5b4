from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from banditd.records.events import Entry
from banditd.store import base
from banditd.store.redis.log import entry_of
from banditd.store.redis.scripts import EVEN_WHEN_FULL, WITH_BODY, Scripts, pieces

# ARGV: the most entries for each, then pairs of a unit and a position.
_LATEST = f"""#!lua flags=no-writes{WITH_BODY}
local found = {{}}
for i = 2, #ARGV, 2 do
    local own, bytes, before = {{}}, 0, string.format('(%s %014d', ARGV[i], ARGV[i + 1])
    for _, member in ipairs(redis.call('ZRANGE', KEYS[9], before, '(' .. ARGV[i] .. ' ', 'BYLEX', 'REV',
                                       'LIMIT', 0, ARGV[1])) do
        local position = string.match(member, ' 0*(%d+)$')
        own[#own + 1] = with_body(redis.call('XRANGE', KEYS[2], position, position)[1])
        bytes = bytes + #own[#own][2][6]
        if bytes >= {base.READ_BYTES} then break end
    end
    found[i / 2] = own
end
return found
"""

# ARGV: the unit, then pairs of a position and a body.
_REWRITE = f"""{EVEN_WHEN_FULL}
for i = 2, #ARGV, 2 do
    if redis.call('ZREM', KEYS[9], string.format('%s %014d', ARGV[1], ARGV[i])) == 1 then
        redis.call('HSET', KEYS[8], ARGV[i], ' ' .. ARGV[i + 1])
    end
end
"""

# ARGV: the unit, and the start of its receipt.
_UNSTICK = f"""{EVEN_WHEN_FULL}
local receipt = string.match(redis.call('HGET', KEYS[7], ARGV[1]) or '', ' (.*)')
return receipt and string.sub(receipt, 1, #ARGV[2]) == ARGV[2] and redis.call('HDEL', KEYS[7], ARGV[1]) or 0
"""
_LAST_POSITION = 10**14 - 1


@dataclass
class RedisUnits:
    _redis: Scripts

    def entries(self, name: str, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        found = []
        for piece in pieces([(unit, min(before, _LAST_POSITION)) for unit, before in cursors]):
            found += self._redis.run_on(name, _LATEST, limit, *chain(*piece))
        return [list(map(entry_of, own)) for own in found]

    def rewrite(self, name: str, unit: str, bodies: Mapping[int, bytes]) -> None:
        for piece in pieces(list(bodies.items())):
            self._redis.write(name, _REWRITE, unit, *chain(*piece))

    def unstick(self, name: str, unit: str, prefix: bytes = b"") -> bool:
        return bool(self._redis.write(name, _UNSTICK, unit, prefix))
