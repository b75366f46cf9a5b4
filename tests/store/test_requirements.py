"""A store that lacks something is refused when it is opened, with the cause and the fix."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import banditd
from banditd.records.errors import Invalid, Unavailable
from banditd.service.settings import Settings
from banditd.store.redis import requirements
from loadtest.load.ports import free_port
from support.servers import RedisServer


def opens(**settings):
    with closing(Settings(**settings).open_store()) as store:
        return store.bandits.names() == []


def names_of(*commands):
    return [command.split()[0] for command in commands]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("node")) as server:
        yield server


def url_of_user(node, *rules):
    node.client.flushall()
    node.client.execute_command("ACL SETUSER", "shop", "reset", "on", ">hidden", "~banditd:*", *rules)
    return node.url.replace("//", "//shop:hidden@")


def test_the_list_has_every_command_that_the_code_sends():
    folder, sent = Path(banditd.__file__).parent, set()
    for path in [*folder.glob("store/redis/*.py"), folder / "service/upgrades/redis.py"]:
        sent.update(re.findall(r"redis\.call\(\s*'(\w+)'", path.read_text()))
        sent.update(re.findall(r"(?:client|pipeline|_node)\.([a-z]+)(?:_iter)?\(", path.read_text()))
    apart = {"CLOSE", "EXECUTE", "PIPELINE", "INFO"}
    listed = names_of(*requirements.ALWAYS, *requirements.TO_UPGRADE)
    assert {name.upper() for name in sent} - apart == set(listed) - {"EVALSHA", "SCAN"}


@pytest.mark.slow
def test_each_command_that_an_acl_denies_is_named_and_no_other_is_asked_for(node):
    names = [*names_of(*requirements.ALWAYS), "EVAL", "INFO"]
    allowed = [f"+{name}" for name in names]
    assert opens(redis_url=url_of_user(node, *allowed))
    for name in names:
        with pytest.raises(Invalid, match=rf"(?i)\b{name}\b.*ACL") as refused:
            opens(redis_url=url_of_user(node, *allowed, f"-{name}"))
        assert "hidden" not in str(refused.value) and not node.client.keys()
    with pytest.raises(Invalid, match=r"HSET.*~banditd:\*"):
        opens(redis_url=url_of_user(node, *allowed, "resetkeys", "%R~banditd:*"))


def test_what_only_an_upgrade_needs_is_asked_for_only_then(node):
    url = url_of_user(node, "+@all", "-rename")
    assert opens(redis_url=url)
    node.client.set("banditd:format", 2)
    with pytest.raises(Invalid, match="RENAME"):
        opens(redis_url=url)
    assert node.client.get("banditd:format") == b"2"


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_wait_is_needed_at_every_start_but_only_with_replicas(tmp_path, program):
    with RedisServer(tmp_path, "--rename-command", "WAIT", "", program=program) as server:
        for _ in range(2):
            with pytest.raises(Invalid, match=r"'WAIT'.*set redis_replicas to 0"):
                opens(redis_url=server.url, redis_replicas=1)
            assert opens(redis_url=server.url)


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_renamed_commands_that_only_scripts_use_are_named(tmp_path, program):
    renamed = ("--rename-command", "XTRIM", "other", "--rename-command", "UNLINK", "")
    with RedisServer(tmp_path, *renamed, program=program) as server, pytest.raises(Invalid, match="UNLINK, XTRIM"):
        opens(redis_url=server.url)


def test_a_redis_that_is_down_or_a_replica_for_now_is_no_misfit(tmp_path):
    with pytest.raises(Unavailable):
        opens(redis_url=f"redis://127.0.0.1:{free_port()}/0", redis_replicas=1)
    with RedisServer(tmp_path) as server:
        assert opens(redis_url=server.url, redis_replicas=1)
        server.client.replicaof("127.0.0.1", free_port())
        assert opens(redis_url=server.url, redis_replicas=1)


def test_an_old_sqlite_is_refused_before_anything_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 3))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.32.3")
    with pytest.raises(Invalid, match=r"SQLite 3\.32\.3, and banditd needs 3\.33\.0"):
        opens(data_dir=tmp_path / "data")
    assert not list(tmp_path.iterdir())
