"""A primary and its replicas, watched by three real sentinels. Each kind has a password of its own."""

from contextlib import ExitStack
from urllib.parse import quote

import redis

from support.servers import RedisServer, eventually

SERVICE, PASSWORD, SENTINEL_PASSWORD = "shop", "hidden/data@1", "hidden+watch&2"


class SentinelServer(RedisServer):
    def __init__(self, folder, lines, *options):
        super().__init__(folder, *options)
        self.client = redis.Redis.from_url(self.url, password=SENTINEL_PASSWORD)
        self.first_words = [str(folder / "sentinel.conf"), "--sentinel"]
        (folder / "sentinel.conf").write_text("\n".join([f'requirepass "{SENTINEL_PASSWORD}"', *lines, ""]))


class Watched:
    def __init__(self, folder, replicas=1):
        self._folder, self._replicas = folder, replicas

    def __enter__(self):
        with ExitStack() as stack:
            self.nodes = [stack.enter_context(self._node(0))]
            follows = ("--replicaof", "127.0.0.1", self.nodes[0].port)
            self.nodes += [stack.enter_context(self._node(1 + number, *follows)) for number in range(self._replicas)]
            eventually(lambda: self.is_followed(self.nodes[0]))
            lines = [
                f"sentinel monitor {SERVICE} 127.0.0.1 {self.nodes[0].port} 2",
                f'sentinel auth-pass {SERVICE} "{PASSWORD}"',
                f"sentinel down-after-milliseconds {SERVICE} 2000",
                f"sentinel failover-timeout {SERVICE} 5000",
            ]
            folders = [self._folder / f"sentinel-{number}" for number in range(3)]
            self.sentinels = [stack.enter_context(SentinelServer(folder, lines)) for folder in folders]
            eventually(lambda: all(map(self._knows_all, self.sentinels)))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _node(self, number, *options):
        options += ("--requirepass", PASSWORD, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0)
        node = RedisServer(self._folder / f"node-{number}", *options)
        node.client = redis.Redis.from_url(node.url, password=PASSWORD)
        return node

    def _knows_all(self, sentinel):
        replicas = [each for each in sentinel.client.sentinel_slaves(SERVICE) if each["master-link-status"] == "ok"]
        return (len(replicas), len(sentinel.client.sentinel_sentinels(SERVICE))) == (self._replicas, 2)

    def is_followed(self, node):
        """Whether all the others confirm its writes."""
        info = node.client.info("replication")
        return all(info.get(f"slave{number}", {}).get("state") == "online" for number in range(self._replicas))

    def url(self, service=SERVICE, password=PASSWORD, sentinel_password=SENTINEL_PASSWORD):
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        password, sentinel_password = quote(password, safe=""), quote(sentinel_password, safe="")
        return f"redis+sentinel://:{password}@{hosts}/{service}/3?sentinel_password={sentinel_password}"

    def primary(self):
        port = self.sentinels[-1].client.sentinel_master(SERVICE)["port"]
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self):
        def is_begun():
            try:
                return self.sentinels[-1].client.execute_command("SENTINEL FAILOVER", SERVICE)
            except redis.ResponseError as error:  # Until the sentinel has fresh news of a replica.
                assert "NOGOODSLAVE" in str(error)
                return False

        eventually(is_begun)
