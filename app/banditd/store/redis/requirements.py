"""The commands that the store needs of Redis. One that is missing would otherwise show only as writes that fail."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis

from banditd.records.errors import Invalid

# Each with arguments that Redis can find the keys in. K stands for a key.
ALWAYS = (
    *("EVALSHA 0 0", "TIME", "EXISTS K", "TYPE K", "UNLINK K", "PEXPIREAT K 0", "GET K", "SET K 0"),
    *("HDEL K 0", "HEXISTS K 0", "HGET K 0", "HINCRBY K 0 0", "HKEYS K", "HMGET K 0", "HRANDFIELD K", "HSCAN K 0"),
    *("HSET K 0 0", "HSETNX K 0 0", "SADD K 0", "SISMEMBER K 0", "XADD K * 0 0", "XRANGE K - +", "XTRIM K MINID 0"),
    *("ZADD K 0 0", "ZRANGE K 0 0", "ZRANGEBYSCORE K 0 0", "ZREM K 0", "ZREMRANGEBYSCORE K 0 0", "ZSCORE K 0"),
)
# A cluster is served without these until a slot moves or a node fails.
_TO_FOLLOW_A_CLUSTER = ("ASKING", "PING", "SCAN 0")
TO_UPGRADE = ("MGET K", "RENAME K K", "SCAN 0")

# Runs none of them. ARGV: the commands. A server that only speaks Redis's protocol may have no way to tell.
_REFUSED = """#!lua flags=no-writes
local refused = {}
for _, line in ipairs(redis.acl_check_cmd and ARGV or {}) do
    local words = {}
    for word in string.gmatch(line, '%S+') do words[#words + 1] = word == 'K' and 'banditd:{default}:head' or word end
    local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if not (is_known and is_allowed) then refused[#refused + 1] = words[1] end
end
return refused
"""
_REFUSAL = re.compile(r"unknown (sub)?command|unsupported|not (supported|allowed|available)|disabled", re.IGNORECASE)
_ALLOW = "Allow that in the user's ACL, with the keys ~banditd:*, and remove any rename-command for it."
_DO_WITHOUT_WAIT = (
    "redis_replicas needs WAIT. Allow it, or set redis_replicas to 0 where the service has none, as on ElastiCache "
    "Serverless."
)


def cause_of(error: Exception) -> str:
    # Before the first words the client quotes the command, with its users' data; after the second, Redis does.
    cause = str(error).rpartition("caused error: ")[2].partition(", with args beginning")[0].rstrip(".")
    return cause or type(error).__name__


@contextmanager
def needed(advice: str = _ALLOW) -> Iterator[None]:
    """A refusal of these commands will not pass, so it is told apart from an outage."""
    try:
        yield
    except redis.ResponseError as error:
        if isinstance(error, redis.exceptions.NoPermissionError) or _REFUSAL.search(cause_of(error)):
            raise Invalid(f"Redis refuses a command that banditd needs: {cause_of(error)}. {advice}") from None
        raise


def check_node(node: Any, version: str, commands: Sequence[str], replicas: int) -> None:
    try:
        with needed():
            refused = _refused(node, commands)
    except redis.ResponseError:
        if re.match(r"[1-6]\.", version):
            raise Invalid(f"This is Redis {version}. Use Redis 7.0 or later, or Valkey.") from None
        raise
    if refused:
        raise Invalid(f"Redis refuses what banditd needs: {refused}. {_ALLOW}")
    if replicas:
        with needed(_DO_WITHOUT_WAIT):  # It is run, since a managed service's proxy may refuse what its Redis has.
            node.wait(0, 1)


def cluster_caution(node: Any) -> str | None:
    if refused := _refused(node, _TO_FOLLOW_A_CLUSTER):
        return f"Redis refuses what banditd needs when a slot moves or a node fails: {refused}. {_ALLOW}"
    return None


def _refused(node: Any, commands: Sequence[str]) -> str:
    return b", ".join(node.eval(_REFUSED, 0, *commands)).decode()
