"""An upgrade of the second release's data that is cut short, or that two processes make at once."""

import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count

import pytest

from banditd.service.settings import Settings
from banditd.service.upgrades import sqlite as sqlite_upgrade
from banditd.store.redis.connection import Connection
from releases.contract import Release
from support.servers import RedisServer, clean_environment

RELEASE = Release("v2")
NAMES = {"default", *RELEASE.expected["redis-features"]["stored"]}
# Between them they have every kind of record and counter.
SWEPT = ["sticky", "basket", "ads"]


class Died(Exception):
    pass


def open_store(**location):
    return closing(Settings(**location).open_store())


@pytest.fixture(scope="module")
def old_redis(tmp_path_factory):
    """With `restore`, which brings back the release's data of these bandits."""
    folder = tmp_path_factory.mktemp("old")
    RELEASE.unpack("redis-features", folder)
    with RedisServer(folder / "data", "--appendonly", "no") as server:
        client = server.client
        dumps = {key: client.dump(key) for key in client.scan_iter()}

        def restore(names):
            client.flushdb()
            prefixes = tuple(f"banditd:{{{name}}}:".encode() for name in names)
            with client.pipeline() as pipeline:
                for key, dump in dumps.items():
                    if key.startswith(prefixes):
                        pipeline.restore(key, 0, dump)
                # So long unused that one taken for deleted would be struck from the list.
                pipeline.zadd("banditd:bandits", dict.fromkeys(names, 1)).set("banditd:format", 2).execute()

        server.restore = restore
        yield server


def converted(server):
    client = server.client
    hashes = [key for pattern in ("*}:records:*", "*}:counters") for key in client.keys(pattern)]
    return {key: client.hgetall(key) for key in hashes}, sorted(client.zrange("banditd:bandits", 0, -1))


def upgrade(server):
    """The names of the bandits that it then finds."""
    with open_store(redis_url=server.url) as store:
        return set(store.bandits.states(store.bandits.names()))


@contextmanager
def before_script(number, action):
    """Gives a list that is empty if there were not so many scripts."""
    run, numbers, done = Connection.run, count(), []

    def interrupted(*arguments):
        if next(numbers) == number:
            done.append(True)
            action()
        return run(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "run", interrupted)
        yield done


def die():
    raise Died


@pytest.mark.parametrize("fault", ["it dies", "another overtakes it"])
def test_redis_ends_the_same_whichever_step_is_interrupted(old_redis, fault):
    old_redis.restore(SWEPT)
    upgrade(old_redis)
    expected = converted(old_redis)
    assert all(any(name.encode() in key for key in expected[0]) for name in SWEPT)

    for step in count():
        old_redis.restore(SWEPT)
        with before_script(step, die if fault == "it dies" else lambda: upgrade(old_redis)) as done:
            try:
                found = upgrade(old_redis)
            except Died:
                found = upgrade(old_redis)
        if not done:
            break
        assert (found, converted(old_redis)) == (set(SWEPT), expected), step
    assert step > 5 * len(SWEPT)


def test_redis_keeps_nothing_of_the_old_layout_and_still_expires_units(old_redis):
    old_redis.restore(NAMES)
    assert upgrade(old_redis) == NAMES
    client = old_redis.client
    assert not [key for old in ("[dr]:*", "spend*", "*-of-format-2") for key in client.keys(f"*}}:{old}")]
    assert all(client.get(key) == b"" and 0 < client.ttl(key) <= 3600 for key in client.keys("*}:sticky"))
    # The fixture's sticky decisions end in 2210.
    assert 0 < client.pexpiretime("banditd:{sticky}:records:l") < 1000 * 86_400 * 366 * (2211 - 1970)


def test_an_old_erasure_that_the_upgrade_overtakes_fails(old_redis, released_code):
    """It had listed the bandits before the upgrade. Were it acknowledged, the unit would still have its arm."""
    old_redis.restore(SWEPT)
    upgrade(old_redis)
    old_redis.client.set("banditd:format", 2)  # Lets the old code open the store, as it had before the upgrade.
    program = f"""
from banditd.service import settings, units
units.forget(settings.Settings(redis_url={old_redis.url!r}).open_store(), ["sticky"], "digest")
"""
    command, environment = [sys.executable, "-c", program], clean_environment(released_code)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "Unavailable: Redis cannot be used: WRONGTYPE" in done.stderr


def test_no_record_is_put_twice(old_folder, monkeypatch):
    """Or a process that lags behind another could leave the earlier of the two."""
    keys = Counter()
    monkeypatch.setattr(
        sqlite_upgrade, "put_records", lambda _, head, puts: keys.update((head.log, put.key) for put in puts)
    )
    with open_store(data_dir=old_folder):
        assert set(keys.values()) == {1}


def test_redis_is_walked_once_for_all_its_bandits(old_redis):
    old_redis.restore(NAMES)
    old_redis.client.config_resetstat()
    upgrade(old_redis)
    assert old_redis.client.info("commandstats")["cmdstat_scan"]["calls"] < len(NAMES) / 2


def test_a_full_redis_is_upgraded(old_redis):
    old_redis.restore(SWEPT)
    old_redis.client.config_set("maxmemory", 1)
    try:
        assert upgrade(old_redis) == set(SWEPT)
    finally:
        old_redis.client.config_set("maxmemory", 0)


def test_an_unreadable_configuration_in_redis_holds_up_no_other_bandit(old_redis):
    old_redis.restore(SWEPT)
    old_redis.client.hset("banditd:{ads}:state", "config", "{broken")
    assert upgrade(old_redis) == set(SWEPT)


@pytest.fixture
def old_folder(tmp_path):
    RELEASE.unpack("sqlite-features", tmp_path)
    return tmp_path / "data"


def connect(folder):
    return closing(sqlite3.connect(folder / "banditd.sqlite", isolation_level=None))


def test_sqlite_is_left_as_it_was_by_an_upgrade_that_dies(old_folder, monkeypatch):
    def contents():
        with connect(old_folder) as db:
            return db.execute("PRAGMA user_version").fetchall(), list(db.iterdump())

    before, put_records, calls = contents(), sqlite_upgrade.put_records, count()
    monkeypatch.setattr(sqlite_upgrade, "put_records", lambda *each: die() if next(calls) == 3 else put_records(*each))
    with pytest.raises(Died):
        Settings(data_dir=old_folder).open_store()
    assert contents() == before
    with open_store(data_dir=old_folder) as store:
        assert set(store.bandits.names()) == NAMES


def test_an_unreadable_configuration_in_sqlite_holds_up_no_other_bandit(old_folder):
    with connect(old_folder) as db:
        db.execute("UPDATE bandits SET config = ? WHERE name = 'ads'", [b"{broken"])
    with open_store(data_dir=old_folder) as store:
        assert set(store.bandits.names()) == NAMES
