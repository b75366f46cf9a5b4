"""Editing a bandit's arms and campaigns one by one."""

from typing import Any

import msgspec

from banditd.engine.catalogue.edits import apply_edit, edit_campaigns
from banditd.records import events
from banditd.records.arms import ArmCounts, ArmEdit, CampaignCounts, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from banditd.records.transaction import ABSENT, BRIEF, Put, Transaction
from banditd.service.admin.bandits import Bandits, config_of
from banditd.service.admin.preconditions import Precondition, tag_of
from banditd.store.base import Stale
from banditd.store.protocols import Store

_CORRECTIONS, _CORRECTIONS_MS = f"{BRIEF}*corrections", 60_000


def edit_arms(
    store: Store,
    bandits: Bandits,
    name: str,
    edit: ArmEdit,
    limits: Limits,
    *,
    dry_run: bool,
    only_if: Precondition | None = None,
) -> ArmCounts:
    if (items := len(edit.upsert) + len(edit.update) + len(edit.remove)) > limits.max_batch_items:
        message = f"This edit has {items} items; max_batch_items is {limits.max_batch_items}. Send it in parts."
        raise Invalid(message, "limit_exceeded")
    # An edit is merged with the arms as they stand, so one that another process overtakes is worked out again.
    while True:
        state = bandits.state(name, only_if)
        before = bandits.catalogues.of(state)
        if before.version != (state.edited or state.revision):
            continue
        after, bodies, counts, spent = apply_edit(before, edit, config_of(state).policy.name, limits)
        if counts.added and len(after) > limits.max_catalogue_arms:
            message = f"This would make {len(after):,} arms; max_catalogue_arms is {limits.max_catalogue_arms:,}."
            raise Invalid(message, "limit_exceeded")
        if dry_run:
            return counts
        if not bodies:
            break
        if not state.edited:
            bodies = {str(item.sent): item.body for item in after}
        upserted = [msgspec.Raw(body) for body in bodies.values() if body]
        event = events.ArmsEdited(upserted, [id for id, body in bodies.items() if not body])
        try:
            edited = store.arms.edit(state, events.encode_event(event), bodies)
        except Stale:
            continue
        if only_if:
            only_if.tag = tag_of(state.revision, edited)
        break
    _correct_spend(store, bandits, name, spent, is_campaign=False)
    return counts


def change_campaigns(
    store: Store,
    bandits: Bandits,
    name: str,
    edit: CampaignEdit,
    limits: Limits,
    *,
    dry_run: bool,
    only_if: Precondition | None = None,
) -> CampaignCounts:
    present = config_of(bandits.state(name, only_if))
    after, counts, spent = edit_campaigns(present.campaigns, edit, limits)

    def changes_for(config: BanditConfig) -> dict[str, Any]:
        nonlocal counts, spent
        campaigns, counts, spent = edit_campaigns(config.campaigns, edit, limits)
        return {"campaigns": campaigns}

    if dry_run:
        present.patched({"campaigns": after})
    else:
        bandits.change(name, changes_for, only_if)
        _correct_spend(store, bandits, name, spent, is_campaign=True)
    return counts


def _correct_spend(store: Store, bandits: Bandits, name: str, spent: dict[str, float], *, is_campaign: bool) -> None:
    """Each correction is worked out from a count, so two at once must not both be added."""
    while spent:
        earlier = store.records.read(name, [_CORRECTIONS]).records.get(_CORRECTIONS)
        budgets, now = bandits.catalogues.of(state := bandits.state(name)).budgets, state.now - state.clock.lead
        transaction = Transaction(state.revision, versions={_CORRECTIONS: earlier.version if earlier else ABSENT})
        transaction.puts = [Put(_CORRECTIONS, b"1", state.now + _CORRECTIONS_MS)]
        transaction.increments = budgets.corrections(spent, now, is_campaign=is_campaign)
        if store.records.commit(name, transaction).is_applied:
            return store.records.sync()
    return None
