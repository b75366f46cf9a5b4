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
    """A unit's sticky decision."""

    source: Literal["policy", "baseline"]
    """The side of the rollout that it holds for."""
    arms: list[ArmId]
    """The arms that the unit keeps, one for each slot."""
    time: datetime
    """When they were drawn."""
    ends: datetime
    """When the unit gets a new draw."""


class ShowingView(Record):
    """A decision for a unit whose window is still open."""

    decision_id: str
    """Its id."""
    arms: list[str]
    """The arms shown."""
    state: Literal["pending", "seen"]
    """A deferred one is `pending` until it is seen."""
    closes: datetime
    """When its window closes."""
    metrics: list[str]
    """The metrics that have come above 0."""


class EntryView(Record):
    """A unit's decision or imported row in the log."""

    time: datetime
    """When it was logged."""
    decision_id: str | None
    """The decision's id. It is null for an imported row."""
    context: Any
    """Its context."""
    arms: list[ArmId]
    """The arms shown."""


class Held(Record):
    """What one bandit holds about a unit."""

    assignments: list[AssignmentView]
    """Its sticky decisions."""
    showings: list[ShowingView]
    """Its open decisions, newest first."""
    reward_ids: int
    """How many of its reward ids are remembered. Only their hashes are kept."""
    merged: int
    """How many units were merged into it. Only their hashes are kept."""
    liked: list[str]
    """With `history`: the arms that it liked, newest first."""
    seen: dict[str, int]
    """With `history`: how often it has seen each arm."""
    entries: list[EntryView] = []
    """Its latest entries in the log, with those of units merged into it, newest first."""
    more_entries: bool = False
    """Whether the log has more about it than `entries` shows."""


class UnitView(Record):
    unit: str
    """The unit that you asked about."""
    bandits: dict[str, Held]
    """What is held, for each bandit that holds something."""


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
