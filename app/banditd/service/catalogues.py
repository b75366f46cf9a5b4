"""One process's copies of the bandits' arms, kept up to date by reading only what has changed.

A bandit's configuration holds its arms until they are first edited one by one. From then on the store holds them, and
each edit is an event that links to the one before.
"""

import threading
from collections import defaultdict

import msgspec

from banditd.engine.catalogue.budgets import Budgets
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.records import events
from banditd.records.arms import Campaign
from banditd.records.config import BanditConfig
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_MOST_EDITS_TO_FOLLOW = 500


class _Named(msgspec.Struct):
    id: str | int


class _Head(msgspec.Struct, array_like=True):
    ordinal: int
    arm: str | int | _Named

    @property
    def id(self) -> str:
        return str(self.arm.id if isinstance(self.arm, _Named) else self.arm)


_head_of = msgspec.json.Decoder(_Head).decode


class _Schedule(msgspec.Struct):
    """What a configuration says of its arms, and the catalogue that this was last applied to."""

    revision: int
    campaigns: list[Campaign]
    timezone: str
    catalogue: Catalogue | None = None


def _version_of(state: BanditState) -> int:
    return state.edited or state.revision


class Catalogues:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, Catalogue] = {}
        self._schedules: dict[str, _Schedule] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def forget(self, name: str) -> None:
        self._held.pop(name, None)
        self._schedules.pop(name, None)
        self._locks.pop(name, None)

    def of(self, state: BanditState) -> Catalogue:
        """As of `state` or later, with its budgets' counts."""
        with self._locks[state.name]:
            held = self._held.get(state.name)
            if held is not None and held.version > _version_of(state):  # The state may be old, or the store rewound.
                state = self._store.bandits.states([state.name]).get(state.name, state)
            if held is None or held.version != _version_of(state):
                held = self._loaded(state, held)
                held.version, self._held[state.name] = _version_of(state), held
            held = self._held[state.name] = self._configured(state, held)
            if held.budgets:
                self._read_counts(state, held.budgets)
            return held

    def _configured(self, state: BanditState, held: Catalogue) -> Catalogue:
        known = self._schedules.get(state.name)
        earlier = known.catalogue if known else None
        if known and known.revision > state.revision:  # The state may be old, or the store rewound.
            state = self._store.bandits.states([state.name]).get(state.name, state)
        if known is None or known.revision != state.revision:
            config = BanditConfig.from_json(state.config)
            known = self._schedules[state.name] = _Schedule(state.revision, config.campaigns, config.timezone)
        elif held is known.catalogue:
            return held
        known.catalogue = held.under(known.campaigns, known.timezone)
        if earlier is not None:
            known.catalogue.budgets.take_over(earlier.budgets)
        return known.catalogue

    def _read_counts(self, state: BanditState, budgets: Budgets) -> None:
        if state.commits < budgets.newest:  # The state may be old, or the store rewound.
            newest = budgets.newest
            state = self._store.bandits.states([state.name]).get(state.name, state)
            if state.commits < newest:
                budgets.forget_counts()
        if budgets.read_up_to < state.commits:
            budgets.update(self._store.records.counts(state.name, budgets.read_up_to))
            budgets.read_up_to, budgets.newest = state.commits, max(budgets.newest, state.commits)

    def _loaded(self, state: BanditState, held: Catalogue | None) -> Catalogue:
        if not state.edited:
            return Catalogue.of(BanditConfig.from_json(state.config).arms)
        if held is not None and (edits := self._edits_between(state, held.version)):
            latest: dict[str, bytes] = {}
            removed: set[str] = set()
            for edit in edits:
                removed.update(edit.removed)
                for id in edit.removed:
                    latest.pop(id, None)
                latest.update((_head_of(body).id, bytes(body)) for body in edit.upserted)
            return held.edited(list(latest.values()), removed)
        # What is edited during this read is mended by the next catching up, which starts from before it.
        bodies = sorted(self._store.arms.bodies(state.name), key=lambda body: _head_of(body).ordinal)
        return Catalogue().edited(bodies, ())

    def _edits_between(self, state: BanditState, version: int) -> list[events.ArmsEdited]:
        """Oldest first. Empty if the log does not lead back to that version."""
        edits, position = list[events.ArmsEdited](), state.edited
        while position > version and len(edits) < _MOST_EDITS_TO_FOLLOW:
            (entry,) = self._store.log.fetch(state.name, [position])
            if entry is None or entry.kind != events.ARMS:
                return []
            edits.append(events.decode_arms_edited(entry.body))
            position = entry.link
        return edits[::-1] if position == version else []
