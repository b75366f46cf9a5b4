"""All that the bandits hold about one unit."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from banditd.engine.books import ids, people
from banditd.engine.books.history import past_of
from banditd.engine.books.unit import Side
from banditd.records import events
from banditd.records.events import Entry
from banditd.records.fields import ArmId, Record
from banditd.service.admin.bandits import config_of
from banditd.service.bookkeeping import in_books
from banditd.store.base import READ_BYTES, BanditState
from banditd.store.protocols import Store

_SHOWN_ENTRIES = 1000


class AssignmentView(Record):
    source: Literal["policy", "baseline"]
    arms: list[ArmId]
    time: datetime
    ends: datetime


class ShowingView(Record):
    decision_id: str
    arms: list[str]
    state: Literal["pending", "seen"]
    closes: datetime
    metrics: list[str]
    """Those that have come above 0."""


class EntryView(Record):
    time: datetime
    decision_id: str | None
    """Null for an imported row."""
    context: Any
    arms: list[ArmId]
    """Those shown."""


class Held(Record):
    assignments: list[AssignmentView]
    showings: list[ShowingView]
    """The open ones, newest first."""
    reward_ids: int
    merged: int
    """Only hashes are kept of these two, so they are counted."""
    liked: list[str]
    """Newest first."""
    seen: dict[str, int]
    entries: list[EntryView] = []
    """Its latest in the log, with those of units merged into it. Newest first."""
    more_entries: bool = False


class UnitView(Record):
    unit: str
    bandits: dict[str, Held]


def look_up_unit(store: Store, states: Sequence[BanditState], unit: str, digest: str) -> UnitView:
    view = UnitView(unit=unit, bandits={})
    for state in states:
        record, assignments, links = in_books(
            store,
            state,
            lambda books: (
                own := books.unit(digest),
                people.holding(books, own),
                people.links_of(books, digest).merged,
            ),
        )
        as_time, sticky_ms = state.clock.as_datetime, config_of(state).sticky_ms
        entries = store.log.of_unit(state.name, digest, _SHOWN_ENTRIES + 1)
        for link in reversed(links):
            if len(entries) <= _SHOWN_ENTRIES:
                theirs = store.log.of_unit(state.name, link.digest, _SHOWN_ENTRIES + 1)
                entries = list({*entries, *(entry for entry in theirs if link.after < entry.position <= link.last)})
        if not (
            assignments or record.showings or record.reward_ids or record.active or record.event_ids or links or entries
        ):
            continue
        has_more = len(entries) > _SHOWN_ENTRIES or sum(len(entry.body) for entry in entries) >= READ_BYTES
        entries = [entry for entry in entries if entry.kind != events.LIKED]
        view.bandits[state.name] = Held(
            assignments=[
                AssignmentView(
                    source="baseline" if each.side == Side.BASELINE else "policy",
                    arms=each.arms,
                    time=as_time(each.made),
                    ends=as_time(each.made + sticky_ms),
                )
                for each in assignments
            ],
            showings=[
                ShowingView(
                    decision_id=ids.id_of(shown.key, state.name),
                    arms=shown.arms,
                    state="seen" if shown.seen else "pending",
                    closes=as_time(shown.deadline),
                    metrics=sorted(shown.above_zero or ()),
                )
                for shown in reversed(record.showings)
            ],
            reward_ids=len(record.reward_ids),
            merged=len({link.digest for link in links}),
            liked=list(reversed(record.liked)),
            seen=dict(past_of(record).seen) if record.active else {},
            entries=[_entry_view(entry, state) for entry in sorted(entries, reverse=True)[:_SHOWN_ENTRIES]],
            more_entries=has_more,
        )
    return view


def _entry_view(entry: Entry, state: BanditState) -> EntryView:
    time = state.clock.as_datetime(entry.time)
    if entry.kind == events.IMPORTED:
        row = events.decode_imported(entry.body)
        return EntryView(time=time, decision_id=None, context=row.context, arms=[row.arms[row.arm]])
    decision = events.decode_decision(entry.body)
    arms = [decision.arms[slot.arm] for slot in decision.slots]
    return EntryView(time=time, decision_id=decision.id, context=msgspec.json.decode(decision.context), arms=arms)
