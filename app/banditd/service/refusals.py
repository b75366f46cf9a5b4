"""Refused requests for decisions. Each decider counts them in memory, and adds its counts to the store now and then."""

from collections import Counter
from contextlib import suppress

import msgspec

from banditd.records.errors import Unavailable
from banditd.records.transaction import ABSENT, BRIEF, Put, Record, Transaction
from banditd.store.base import REFUSED, BanditState
from banditd.store.protocols import Store

_KEY = f"{BRIEF}*refusals"
_NEWS_MS = 3_600_000
_FEWEST = 3
# A spell begins afresh wherever there were more decisions than this for each refusal.
_DECISIONS_A_REFUSAL = 20
# It is over once so many decisions have passed that it would have had this many more refusals.
_MISSING_REFUSALS = 8
_TRIES = 5


class Spell(msgspec.Struct):
    """A stretch in which refusals are common."""

    causes: dict[str, int]
    """By the error's code."""
    served: int
    """The decisions in between."""
    decisions: int
    time: int
    """The bandit's count of decisions, and the time, at the latest refusal."""

    @property
    def refused(self) -> int:
        return sum(self.causes.values())


def _spell_in(record: Record | None, state: BanditState) -> Spell | None:
    spell = msgspec.json.decode(record.value, type=Spell) if record else None
    return spell if spell and state.now - spell.time < _NEWS_MS else None


def present_spell(store: Store, state: BanditState) -> Spell | None:
    if not state.refused:
        return None
    spell = _spell_in(store.records.read(state.name, [_KEY]).records.get(_KEY), state)
    if spell is None or spell.refused < _FEWEST:
        return None
    return spell if (state.decisions - spell.decisions) * spell.refused <= _MISSING_REFUSALS * spell.served else None


def add_refusals(store: Store, name: str, causes: Counter[str]) -> None:
    """They are lost if the store fails, which has findings and metrics of its own."""
    with suppress(Unavailable):
        for _ in range(_TRIES):
            record = store.records.read(name, [_KEY]).records.get(_KEY)
            if (state := store.bandits.states([name]).get(name)) is None:
                return
            transaction = Transaction(state.revision, versions={_KEY: record.version if record else ABSENT})
            spell = _extended(_spell_in(record, state), causes, state)
            transaction.puts = [Put(_KEY, msgspec.json.encode(spell), state.now + _NEWS_MS)]
            transaction.stats = {REFUSED: causes.total()}
            if store.records.commit(name, transaction).is_applied:
                return
        store.records.commit(name, Transaction(transaction.revision, stats=transaction.stats))


def _extended(spell: Spell | None, causes: Counter[str], state: BanditState) -> Spell:
    if spell is None or (served := state.decisions - spell.decisions) > _DECISIONS_A_REFUSAL * causes.total():
        return Spell(dict(causes), 0, state.decisions, state.now)
    # A cause that has been mended gives way to the present one.
    kept = Counter({code: count if code in causes else count // 2 for code, count in spell.causes.items()})
    return Spell(dict(kept + causes), spell.served + served, state.decisions, state.now)
