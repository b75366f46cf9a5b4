"""Runs rules against a store, on a thread that may wait for it: read, judge, commit, and again if a guard fails."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from banditd.engine.books.books import Books, Unread, decode_hold
from banditd.engine.books.ids import is_hold
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.records.errors import Unavailable
from banditd.records.transaction import Put, Record, Snapshot, Transaction
from banditd.service.admin.bandits import config_of
from banditd.store.base import PATIENCE_SECONDS, BanditState
from banditd.store.protocols import Store

Judged = TypeVar("Judged")
Records = dict[str, Record | None]
BUSY = Unavailable("Other calls keep changing the same records. Send this again.")
_HOLDS_A_TURN = 500
_NO_ARMS = Catalogue()


def judged(
    store: Store,
    name: str,
    keys: Iterable[str],
    open_books: Callable[[Records, Snapshot], Books],
    judge: Callable[[Books], Judged],
) -> tuple[Judged, Books, Transaction]:
    """Reads `keys`, and then whatever else the rules turn out to need."""
    records: Records = {}
    while True:
        snapshot = store.records.read(name, wanted := list(set(keys) - records.keys()))
        records |= dict.fromkeys(wanted) | snapshot.records
        books = open_books(records, snapshot)
        try:
            return judge(books), books, books.closed(snapshot.revision)
        except Unread as unread:
            keys = unread.keys


def in_books(store: Store, state: BanditState, judge: Callable[[Books], Judged]) -> Judged:
    """For rules that touch no budget. What they change goes through even in a full store."""

    def open_books(records: Records, snapshot: Snapshot) -> Books:
        return Books(state.name, config, _NO_ARMS, records, snapshot.time, snapshot.time)

    config, give_up = config_of(state), time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up:
        result, _, transaction = judged(store, state.name, (), open_books, judge)
        transaction.frees_room = True
        if (
            not (transaction.writes and transaction.revision)
            or store.records.commit(state.name, transaction).is_applied
        ):
            return result
    raise BUSY


def release_holds(store: Store, name: str) -> bool:
    """Gives back what was charged for showings that have closed unseen. Says whether more may be due."""
    keys = store.records.due(name, _HOLDS_A_TURN)
    snapshot = store.records.read(name, keys)
    transaction = Transaction(snapshot.revision, frees_room=True)
    for key, record in snapshot.records.items():
        transaction.versions[key] = record.version
        transaction.puts.append(Put(key, b""))
        transaction.increments += decode_hold(record.value) if is_hold(key) else []
    return transaction.writes and (not store.records.commit(name, transaction).is_applied or len(keys) == _HOLDS_A_TURN)
