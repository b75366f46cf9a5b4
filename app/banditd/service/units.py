"""Merging and forgetting units, in every bandit."""

from collections.abc import Sequence
from functools import partial

import msgspec
from pydantic import Field

from banditd.engine.books import ids, people
from banditd.engine.books.books import Books
from banditd.records import events
from banditd.records.config import LONGEST_WINDOW_SECONDS
from banditd.records.errors import Invalid
from banditd.records.events import Entry
from banditd.records.fields import Key, Record
from banditd.service.bookkeeping import in_books
from banditd.service.settings import Settings
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_PAGE = 256


class Merge(Record):
    source: Key = Field(alias="from")
    """The unit that it was known as before, such as a cookie's id."""


class Merged(Record):
    bandits: int
    """In how many bandits the other unit had a sticky arm, an open decision or a like. It is 0 the second time."""


class Forgotten(Record):
    entries: int
    """How many decisions and imported rows have lost the unit's id and their context."""
    sticky_decisions: int
    """In how many bandits it had a sticky arm."""


def merge(store: Store, states: Sequence[BanditState], unit: Key, other: Key, settings: Settings) -> Merged:
    digest, other_digest = ids.digest_of(unit, settings), ids.digest_of(other, settings)
    if digest == other_digest:
        raise Invalid('A unit cannot be merged with itself. "from" is the id that it had before.')
    kept_ms, merged = int(1000 * (2 * LONGEST_WINDOW_SECONDS + settings.retention_seconds)), 0
    logged_in = [state for state in states if store.log.of_unit(state.name, other_digest, 1)]
    # Erasure must find the other even if its first decision is yet to come. A note in one bandit serves all.
    noting = {state.name for state in logged_in or states[:1]}

    def merge_in(state: BanditState, books: Books) -> bool:
        has_passed = people.merge(books, digest, other_digest)
        if state.name in noting:
            people.link(books, digest, other_digest, state.position, state.now + kept_ms)
        return has_passed

    for state in states:
        merged += in_books(store, state, partial(merge_in, state))
    store.records.sync()
    return Merged(bandits=merged)


def forget(store: Store, states: Sequence[BanditState], digest: str) -> Forgotten:
    """Its entries keep their places, arms and rewards, so joins, counts and recovery go on as before."""
    count, sticky_in = 0, set()
    # Each record outlasts those that it names, so that a call that fails midway can be made again.
    for each in reversed(_with_merged(store, states, digest)):
        for state in states:
            if in_books(store, state, partial(people.forget, digest=each)):
                sticky_in.add(state.name)
            while entries := store.log.of_unit(state.name, each, _PAGE):
                store.log.rewrite(state.name, each, {entry.position: _anonymous(entry) for entry in entries})
                count += sum(entry.kind != events.LIKED for entry in entries)
            in_books(store, state, partial(people.unlink, digest=each))
    store.records.sync()
    return Forgotten(entries=count, sticky_decisions=len(sticky_in))


def _with_merged(store: Store, states: Sequence[BanditState], digest: str) -> list[str]:
    """Each comes after one that it was merged into. A merge in one bandit makes them the same person in all."""
    found, known = [digest], {digest}
    for each in found:
        for state in states:
            new = {link.digest for link in in_books(store, state, partial(people.links_of, digest=each)).merged} - known
            found += sorted(new)
            known |= new
    return found


def _anonymous(entry: Entry) -> bytes:
    if entry.kind == events.LIKED:
        liked = events.decode_liked(entry.body)
        return events.encode_event(events.Liked(events=liked.events, metrics=liked.metrics))
    if entry.kind == events.IMPORTED:
        row = events.decode_imported(entry.body)
        return events.encode_event(msgspec.structs.replace(row, context=None, unit=None, signals=[]))
    decision = events.decode_decision(entry.body)
    return events.encode_event(msgspec.structs.replace(decision, context=msgspec.Raw(b"null"), unit=None, signals=[]))
