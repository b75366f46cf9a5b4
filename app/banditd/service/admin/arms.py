"""Editing a bandit's arms one by one."""

import msgspec

from banditd.engine.catalogue.edits import apply_edit
from banditd.records import events
from banditd.records.arms import ArmCounts, ArmEdit
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from banditd.service.admin.bandits import Bandits, config_of
from banditd.store.base import Stale
from banditd.store.protocols import Store


def edit_arms(store: Store, bandits: Bandits, name: str, edit: ArmEdit, limits: Limits, *, dry_run: bool) -> ArmCounts:
    if (items := len(edit.upsert) + len(edit.remove)) > limits.max_batch_items:
        message = f"This edit has {items} items; max_batch_items is {limits.max_batch_items}. Send it in parts."
        raise Invalid(message, "limit_exceeded")
    # An edit is merged with the arms as they stand, so one that another process overtakes is worked out again.
    while True:
        state = bandits.state(name)
        before = bandits.catalogues.of(state)
        if before.version != (state.edited or state.revision):
            continue
        after, bodies, counts = apply_edit(before, edit, config_of(state).policy.name, limits)
        if counts.added and len(after) > limits.max_catalogue_arms:
            message = f"This would make {len(after):,} arms; max_catalogue_arms is {limits.max_catalogue_arms:,}."
            raise Invalid(message, "limit_exceeded")
        if dry_run or not bodies:
            return counts
        if not state.edited:
            bodies = {str(item.sent): item.body for item in after}
        upserted = [msgspec.Raw(body) for body in bodies.values() if body]
        event = events.ArmsEdited(upserted, [id for id, body in bodies.items() if not body])
        try:
            store.arms.edit(state, events.encode_event(event), bodies)
        except Stale:
            continue
        return counts
