"""Upgrades bandits in Redis. Any number of processes may do so at once, and any may die midway.

The first script sets a bandit's old state aside, which halts the earlier releases and so fixes all that is to be
converted. The last one makes it the head. Until then the bandit is not served, and each step can be done again.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from banditd.records.events import Entry
from banditd.service.upgrades.conversion import Conversion, Indexed, Sticky, readable_config
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.log import RedisLog
from banditd.store.redis.records import PUTTING, measured
from banditd.store.redis.scripts import EVEN_WHEN_FULL, HEAD, Scripts, pieces, prefix_of

_KEYS_A_SCAN, _ENTRIES_A_READ, _PUTS_A_CALL = 5000, 2048, 1000
_LONGEST_ERASURE_MS = 3_600_000
# These follow the bandit's own keys, as KEYS[17] to KEYS[21].
_OLD_KEYS = ("state-of-format-2", "spend", "spend-moved", "sticky-of-format-2", "sticky")
_INDEXED = re.compile(rb"(.)(\d+) (\d+) (.*)", re.DOTALL)

# An old erasure that is under way has read the state already. The string in place of the sticky receipts makes it fail,
# where it would report a unit as forgotten whose receipt has been converted.
_SET_ASIDE = f"""{EVEN_WHEN_FULL}
if redis.call('TYPE', KEYS[7]).ok == 'hash' then
    redis.call('RENAME', KEYS[7], KEYS[17])
    redis.call('SET', KEYS[7], 'upgrading')
    if redis.call('EXISTS', KEYS[21]) == 1 then redis.call('RENAME', KEYS[21], KEYS[20]) end
    redis.call('SET', KEYS[21], '', 'PX', {_LONGEST_ERASURE_MS})
end
"""
_OLD_STATE = "#!lua flags=no-writes\nreturn redis.call('HMGET', KEYS[17], 'generation', 'position', 'config')"

# Returns nothing once another process has finished. The usual head is not there yet, so the old state takes its place.
_UNDER_WAY = f"""{EVEN_WHEN_FULL}
if redis.call('GET', KEYS[7]) ~= 'upgrading' then return end
local head_key = KEYS[1]
local KEYS = {{KEYS[17], unpack(KEYS, 2)}}
{HEAD}
"""
# ARGV: as `put_all` takes them, and then `keep_ms`.
_PUT = f"""{_UNDER_WAY}{PUTTING}
redis.call('HSET', KEYS[1], 'keep_ms', ARGV[3])
put_all(cmsgpack.unpack(ARGV[1]), position + 1)
return 1
"""

_FINISH = f"""{_UNDER_WAY}
for old, new in pairs({{[18] = 11, [19] = 12}}) do
    if redis.call('EXISTS', KEYS[old]) == 1 then redis.call('RENAME', KEYS[old], KEYS[new]) end
end
redis.call('UNLINK', KEYS[20])
redis.call('HDEL', KEYS[1], 'token', 'holder', 'held_until')
redis.call('HSET', KEYS[1], 'commits', position + 1)
redis.call('RENAME', KEYS[1], head_key)
redis.call('SET', KEYS[7], '')
"""


def upgrade_bandits(redis: Scripts, names: Sequence[str]) -> None:
    """They lie on one node. Finding their indexes walks all its keys, so that is done once for all."""
    bandits = {prefix_of(name).encode(): _OldBandit(redis, name) for name in names}
    for bandit in bandits.values():
        redis.run_on(bandit.name, _SET_ASIDE, keys=bandit.old_keys)
    index_keys: dict[bytes, set[bytes]] = {prefix: set() for prefix in bandits}
    with translated_errors():
        for key in redis.node_of(prefix_of(names[0])).scan_iter(f"{prefix_of('*')}[dr]:*", _KEYS_A_SCAN):
            prefix, end, rest = key.partition(b"}:")
            # A caller's own id may hold anything, so the pattern alone does not tell whose key it is.
            if prefix + end in index_keys and rest.startswith((b"d:", b"r:")):
                index_keys[prefix + end].add(key)
    for prefix, bandit in bandits.items():
        bandit.upgrade(list(index_keys.pop(prefix)))


@dataclass
class _OldBandit:
    _redis: Scripts
    name: str

    @property
    def old_keys(self) -> list[str]:
        return [prefix_of(self.name) + key for key in _OLD_KEYS]

    @property
    def _node(self) -> Any:
        return self._redis.node_of(prefix_of(self.name))

    def upgrade(self, index_keys: list[bytes]) -> None:
        generation, position, config = self._redis.run_on(self.name, _OLD_STATE, keys=self.old_keys)
        if generation:  # A deleted bandit has none, and nothing to convert.
            index = sorted(each for each in self._index(index_keys) if each.position > int(generation))
            self._convert(index, int(position), config)
        self._redis.write(self.name, _FINISH, keys=self.old_keys)
        with translated_errors():
            for piece in pieces(index_keys):
                self._node.unlink(*piece)

    def _convert(self, index: list[Indexed], position: int, stored_config: bytes) -> None:
        def log_from(first: int) -> Iterator[Entry]:
            while first <= position and (entries := RedisLog(self._redis).read(self.name, first - 1, _ENTRIES_A_READ)):
                yield from entries
                first = entries[-1].position + 1

        config = readable_config(stored_config)
        puts = Conversion(self.name, config, position).puts(index, log_from, self._sticky())
        while part := list(islice(puts, _PUTS_A_CALL)):
            lengths, values = msgspec.msgpack.encode(measured(part)), b"".join(put.value for put in part)
            if not self._redis.run_on(self.name, _PUT, lengths, values, config.keep_ms, keys=self.old_keys):
                return

    def _index(self, keys: list[bytes]) -> Iterator[Indexed]:
        """A value begins with a state: m or M where rewards combine, O or M for a slate, and v once voided."""
        start = f"{prefix_of(self.name)}d:".encode()
        for piece in pieces([key for key in keys if key.startswith(start)]):
            with translated_errors():
                values = self._node.mget(piece)
            for key, value in zip(piece, values, strict=True):
                if found := _INDEXED.fullmatch(value or b""):
                    state, position, deadline, receipt = found.groups()
                    flags = state in b"mM", state in b"OM", state == b"v"
                    yield Indexed(int(position), key.removeprefix(start).decode(), int(deadline), *flags, receipt)

    def _sticky(self) -> Iterator[Sticky]:
        # A scan may give a field twice, and the second would replace the unit's record with a poorer one.
        with translated_errors():
            receipts = dict(self._node.hscan_iter(f"{prefix_of(self.name)}sticky-of-format-2", count=_KEYS_A_SCAN))
        for unit, value in receipts.items():
            made, _, receipt = value.partition(b" ")
            yield Sticky(unit.decode(), int(made, 16), receipt)
