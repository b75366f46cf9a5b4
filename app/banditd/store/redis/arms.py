from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from banditd.records import events
from banditd.store.base import BanditState
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.scripts import HEAD, Scripts, prefix_of

_PAGE = 2000
# ARGV: revision, latest edit, backlog cap, the event, and a MessagePack map of bodies, empty for an arm to remove.
_EDIT = f"""#!lua{HEAD}
local edited = tonumber(redis.call('HGET', KEYS[1], 'edited')) or 0
if revision ~= tonumber(ARGV[1]) or edited ~= tonumber(ARGV[2]) then return 'STALE' end
if is_full(ARGV[3]) then return 'FULL' end
for id, body in pairs(cmsgpack.unpack(ARGV[5])) do
    if body == '' then redis.call('HDEL', KEYS[10], id) else redis.call('HSET', KEYS[10], id, body) end
end
append('{events.ARMS}', ARGV[2], ARGV[4])
redis.call('HSET', KEYS[1], 'edited', position)
save()
return position
"""


@dataclass
class RedisArms:
    _redis: Scripts

    def edit(self, state: BanditState, event: bytes, bodies: Mapping[str, bytes | None]) -> int:
        self._redis.touch(state.name)
        packed = msgspec.msgpack.encode({id: (body or b"").decode() for id, body in bodies.items()})
        return int(
            self._redis.write(state.name, _EDIT, state.revision, state.edited, self._redis.max_backlog, event, packed)
        )

    def bodies(self, name: str) -> list[bytes]:
        key = f"{prefix_of(name)}arms"
        # All on one connection. After a move or a failover, another node would take the cursor and skip arms.
        with translated_errors(), self._redis.node_of(key).client() as one_node:
            return [body for _, body in one_node.hscan_iter(key, count=_PAGE)]
