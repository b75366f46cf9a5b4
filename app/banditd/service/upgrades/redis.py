"""Upgrades one bandit in Redis. Any number of processes may do so at once, and any may die midway.

The first script sets the old state aside, which halts the earlier releases and so fixes all that is to be converted.
The last one makes it the head. Until then the bandit is not served, and each step can be done again.
"""

import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from banditd.records.config import BanditConfig
from banditd.records.events import Entry
from banditd.service.upgrades.conversion import Indexed, Sticky, converted
from banditd.store.redis.connection import translated_errors
from banditd.store.redis.log import RedisLog
from banditd.store.redis.records import PUTTING, measured
from banditd.store.redis.scripts import EVEN_WHEN_FULL, HEAD, Scripts, pieces, prefix_of

_KEYS_A_SCAN, _ENTRIES_A_READ, _PUTS_A_CALL = 5000, 2048, 1000
# These follow the bandit's own keys, as KEYS[17] to KEYS[20].
_OLD_KEYS = ("state-of-format-2", "spend", "spend-moved", "sticky")
_INDEXED = re.compile(rb"(.)(\d+) (\d+) (.*)", re.DOTALL)

_SET_ASIDE = f"""{EVEN_WHEN_FULL}
if redis.call('TYPE', KEYS[7]).ok == 'hash' then
    redis.call('RENAME', KEYS[7], KEYS[17])
    redis.call('SET', KEYS[7], 'upgrading')
end
return redis.call('HMGET', KEYS[17], 'generation', 'position', 'config')
"""

# The scripts' usual head is not there yet, so the old state takes its place. ARGV: as `put_all` takes them.
_UNDER_WAY = f"""{EVEN_WHEN_FULL}
if redis.call('GET', KEYS[7]) == '' then return end
local head_key = KEYS[1]
KEYS = {{KEYS[17], unpack(KEYS, 2)}}
{HEAD}
"""
_PUT = f"""{_UNDER_WAY}{PUTTING}
put_all(cmsgpack.unpack(ARGV[1]), position + 1)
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
_KEEP = f"{_UNDER_WAY}redis.call('HSET', KEYS[1], 'keep_ms', ARGV[1])"


def upgrade_bandit(redis: Scripts, name: str) -> None:
    old_keys = [prefix_of(name) + key for key in _OLD_KEYS]
    generation, position, config = redis.run_on(name, _SET_ASIDE, keys=old_keys)
    index_keys = _keys_like(redis, name, "[dr]:*") if generation else []
    if generation:
        redis.run_on(name, _KEEP, BanditConfig.from_json(config).keep_ms, keys=old_keys)
        index = [each for each in _index_of(redis, name, index_keys) if each.position > int(generation)]
        log = _log_from(redis, name, min((each.position for each in index), default=int(position) + 1), int(position))
        puts = converted(name, config, int(position), index, log, _sticky_of(redis, name))
        while part := list(islice(puts, _PUTS_A_CALL)):
            lengths, values = msgspec.msgpack.encode(measured(part)), b"".join(put.value for put in part)
            redis.run_on(name, _PUT, lengths, values, keys=old_keys)
    redis.write(name, _FINISH, keys=old_keys)
    with translated_errors():
        for piece in pieces(index_keys):
            redis.node_of(prefix_of(name)).unlink(*piece)


def _keys_like(redis: Scripts, name: str, pattern: str) -> list[bytes]:
    with translated_errors():
        return list(set(redis.node_of(prefix_of(name)).scan_iter(prefix_of(name) + pattern, _KEYS_A_SCAN)))


def _index_of(redis: Scripts, name: str, keys: list[bytes]) -> Iterator[Indexed]:
    """A value begins with a state: m or M where rewards combine, and v once voided."""
    start = f"{prefix_of(name)}d:".encode()
    for piece in pieces([key for key in keys if key.startswith(start)]):
        with translated_errors():
            values = redis.node_of(prefix_of(name)).mget(piece)
        for key, value in zip(piece, values, strict=True):
            if found := _INDEXED.fullmatch(value or b""):
                state, position, deadline, receipt = found.groups()
                id = key.removeprefix(start).decode()
                yield Indexed(id, int(position), int(deadline), state in b"mM", state == b"v", receipt)


def _log_from(redis: Scripts, name: str, first: int, last: int) -> Iterator[Entry]:
    while first <= last and (entries := RedisLog(redis).read(name, first - 1, _ENTRIES_A_READ)):
        yield from entries
        first = entries[-1].position + 1


def _sticky_of(redis: Scripts, name: str) -> Iterator[Sticky]:
    with translated_errors():
        receipts = dict(redis.node_of(prefix_of(name)).hscan_iter(f"{prefix_of(name)}sticky", count=_KEYS_A_SCAN))
    for unit, value in receipts.items():
        made, _, receipt = value.partition(b" ")
        yield Sticky(unit.decode(), int(made, 16), receipt)
