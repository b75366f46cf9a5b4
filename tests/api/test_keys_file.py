"""Reading and rereading the keys file. These tests poll by hand."""

import logging
import os

import pytest

from banditd.api.keys.ring import Keyring, keyring_of
from banditd.records.errors import Invalid
from banditd.service.settings import Settings
from support.keys import key_table, mount

OLD, NEW = key_table("old", secret="hunter2"), key_table("new")
BROKEN = {
    "empty": (b"", "holds no key"),
    "no tables": (b"[keys]\n", "holds no key"),
    "cut short": (OLD[:25].encode(), "not valid TOML"),
    "UTF-16": (OLD.encode("utf-16"), "not UTF-8"),
    "nested deeply": (b"a = " + b"[" * 5000, "not valid TOML"),
    "a secret as a table, twice": (b"[keys.hunter2]\n[keys.hunter2]\n", "not valid TOML (at line 2"),
    "a secret as a name": (b"[keys]\nhunter2 = 'admin'", 'Key number 1 has no "secret"'),
    "a secret as a field": (OLD.encode() + b"hunter2 = 1", "Key old has an unknown field"),
    "a secret outside": (b"hunter2 = 1\n" + OLD.encode(), "something other than keys"),
    "a secret as the role": (key_table("a", role="hunter2").encode(), '"caller" or "admin"'),
    "a list of keys": (b"[[keys]]\nsecret = 'hunter2'", "something other than keys"),
    "no pattern": (OLD.partition("bandits")[0].encode(), 'Key old has no "bandits"'),
    "no patterns": (key_table("a", bandits=[]).encode(), '"bandits" is a name'),
    "a regular expression": (key_table("a", bandits="^(a|b)").encode(), '"bandits" is a name'),
    "an empty secret": (OLD.replace("hunter2", "").encode(), '"secret" is a string'),
    "a bad name": (key_table('"a b"', secret="hunter2").encode(), "Key number 1 needs a name"),
    "one secret twice": ((OLD + key_table("b", secret="hunter2")).encode(), "Key b has the same secret as old"),
    "a variable's secret": (key_table("a", secret="hunter2-root").encode(), "same secret as BANDITD_ADMIN_KEY"),
    "missing": (None, "No such file"),
}


@pytest.fixture
def path(tmp_path):
    return mount(tmp_path, OLD)


def ring_of(path):
    return Keyring(Settings(keys_file=path, admin_key="hunter2-root"))


def poll(ring, times=2):
    for _ in range(times):
        ring.file.poll()


@pytest.mark.parametrize(("content", "reason"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_file_keeps_the_old_keys_is_logged_once_and_stops_a_start(path, caplog, content, reason):
    ring = ring_of(path)
    path.unlink() if content is None else path.write_bytes(content)
    poll(ring, 5)
    assert ring.find(b"hunter2").name == "old" and ring.find(b"another") is None
    with pytest.raises(Invalid) as refused:
        ring_of(path)
    (logged,) = caplog.messages
    for message in (logged, str(refused.value)):
        assert reason in message and str(path) in message and "hunter2" not in message
    path.write_text(NEW)
    poll(ring)
    assert ring.find(b"hunter2") is None and ring.find(b"hunter2-root").name == "BANDITD_ADMIN_KEY"


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Invalid, match="not a regular file"):
        ring_of(tmp_path / "pipe")


def test_a_new_key_works_at_once_and_a_half_written_file_removes_none(path, caplog):
    caplog.set_level(logging.INFO, "banditd")
    ring = ring_of(path)
    path.write_text(NEW)
    assert ring.find(b"new-secret").name == "new"
    poll(ring, 1)
    assert ring.find(b"hunter2")
    mount(path.parent, NEW + key_table("old", bandits="a", secret="hunter2"))
    poll(ring, 4)
    assert not ring.find(b"hunter2").opens("b")
    assert caplog.messages == [f"Reread the keys file {path}: added new; changed old."]


def test_a_change_that_keeps_the_size_and_the_time_is_seen(path):
    ring, before = ring_of(path), path.stat()
    path.write_text(OLD.replace("hunter2", "hunter3"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    poll(ring)
    assert ring.find(b"hunter2") is None


def test_a_pattern_matches_whole_names_and_only_its_star_is_special(path):
    path.write_text(key_table("a", bandits=["shop-*", "a.b"]))
    names = ["shop-", "shop-home", "a.b", "shop", "Shop-home", "my-shop-home", "axb", "a.bc", "a.b\n", ""]
    assert list(filter(ring_of(path).find(b"a-secret").opens, names)) == names[:3]


def test_the_same_settings_share_one_reading(path):
    settings = Settings(keys_file=path)
    assert keyring_of(settings) is keyring_of(settings)
