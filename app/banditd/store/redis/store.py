from collections.abc import Callable, Sequence
from contextlib import suppress

from banditd.records.errors import NewerFormat, Unavailable
from banditd.store import base, protocols
from banditd.store.redis.arms import RedisArms
from banditd.store.redis.bandits import RedisBandits
from banditd.store.redis.blobs import RedisBlobs
from banditd.store.redis.connection import Connection, translated_errors
from banditd.store.redis.leases import RedisLeases
from banditd.store.redis.log import RedisLog
from banditd.store.redis.records import RedisRecords
from banditd.store.redis.requirements import needed
from banditd.store.redis.scripts import EVEN_WHEN_FULL, Scripts

_FORMAT_KEY = "banditd:format"
# A script, so that a server can start on a full Redis and free it.
_MARK_FORMAT = EVEN_WHEN_FULL + "\nredis.call('SET', KEYS[1], ARGV[1])"


class RedisStore:
    kind = "redis"

    def __init__(
        self, url: str, max_backlog: int, replicas: int, upgrade: Callable[[Scripts, Sequence[str]], None]
    ) -> None:
        """`upgrade` brings bandits of one node from an older format to this one."""
        self._connection, self._replicas = Connection(url), replicas
        scripts = Scripts(self._connection, max_backlog, replicas)
        try:
            upgrades = self._prepare(scripts)
        except Exception:
            self.close()
            raise
        self.bandits: protocols.Bandits = RedisBandits(scripts, upgrade)
        self.log: protocols.Log = RedisLog(scripts)
        self.records: protocols.Records = RedisRecords(scripts, bool(replicas))
        self.arms: protocols.Arms = RedisArms(scripts)
        self.blobs: protocols.Blobs = RedisBlobs(scripts)
        self.leases: protocols.Leases = RedisLeases(scripts)
        if upgrades:
            # Reading a bandit upgrades it. Done here, that is not left for each of a server's processes to do at once.
            with suppress(Unavailable):
                self.bandits.reachable_states(self.bandits.names())

    def _prepare(self, scripts: Scripts) -> bool:
        """Says whether the data is of an older format. Nothing is written to a Redis that turns out not to fit."""
        with translated_errors(), needed():
            found = int(scripts.client.get(_FORMAT_KEY) or 0)
        if found > base.FORMAT:
            raise NewerFormat("The data in Redis", found, base.FORMAT)
        upgrades = 0 < found < base.FORMAT
        self._connection.check_commands(self._replicas, upgrades=upgrades)
        if found < base.FORMAT:
            scripts.run(_MARK_FORMAT, [_FORMAT_KEY], base.FORMAT)
        return upgrades

    def cautions(self) -> list[str]:
        return self._connection.cautions(self._replicas)

    def close(self) -> None:
        self._connection.close()
