"""A bandit's state two ways: as a server saved it, and as a clean run over its log gives it."""

from banditd.engine.bandit import Engine
from banditd.records.config import BanditConfig
from banditd.records.state import pack
from banditd.service.learning.log_reader import LogReader
from banditd.service.snapshots.checkpoints import Checkpoints
from banditd.store.base import Lease


def assert_checkpoint_equals_a_clean_run(store, name):
    log = LogReader(store, name)
    saved = Engine.from_checkpoint(Checkpoints(store, Lease(name, "reading")).newest(), log)
    entries = store.log.read(name, saved.generation - 1, saved.position - saved.generation + 1)
    clean = Engine(saved.generation, BanditConfig.from_json(entries[0].body), log)
    clean.apply(entries)
    assert saved.learned > 0
    assert pack(saved.checkpoint()) == pack(clean.checkpoint())
