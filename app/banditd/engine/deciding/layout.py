"""Reads a request's slots, exclusions and baseline, and picks its side of a rollout."""

import hashlib
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from banditd.engine.deciding.offer import Offer, check_id_length
from banditd.records.errors import Invalid, quoted
from banditd.records.events import KEY_GROUPS, MAX_SLOTS
from banditd.records.fields import arm_id
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest


class Limit(NamedTuple):
    arms: frozenset[int]
    most: int
    """Of the slots."""


class Layout(NamedTuple):
    """Arms are indices into the offer."""

    slots: int = 1
    excluded: list[list[int]] = []
    baseline: list[int] = []
    rollout: float = 1.0
    by_baseline: bool = False
    """The side of the rollout that the request fell on."""
    key_group: int | None = None
    forced: bool = False
    """A rule has taken the baseline off the offer."""
    limits: list[Limit] = []
    rooms: dict[str, int] = {}
    """The campaigns whose budgets were taken to pay for fewer than all of the slots, and for how many."""


ONE_SLOT = Layout()


def layout_of(
    request: DecideRequest,
    offer: Offer,
    listed: Container[str],
    rollout: float,
    limits: Limits,
    rng: np.random.Generator,
) -> Layout:
    """`listed` is the ids of the bandit's own arms."""
    if rollout == 1 and request.baseline is None and not (request.slots or request.exclude or request.slot_names):
        return ONE_SLOT
    slots, names, exclusions = request.slots or 1, request.slot_names or [], request.exclude or []
    index = {arm: at for at, arm in enumerate(offer.ids)}
    baseline = request.baseline_ids
    if is_forbidden := any(arm not in index for arm in baseline):
        known = listed if request.arms is None else {str(arm_id(arm)) for arm in request.arms}
        baseline = [arm for arm in baseline if arm in index or arm not in known]
    layout = Layout(
        min(slots, len(index)),
        # Excluding an arm that is not on offer is harmless, and common: both lists come from a changing stock.
        [sorted({index[arm] for arm in map(str, arms) if arm in index}) for arms in exclusions],
        _baseline(baseline, index),
        rollout,
    )
    if layout.slots > MAX_SLOTS:
        raise Invalid(f"A slate has at most {MAX_SLOTS} slots.", "limit_exceeded")
    if len(exclusions) > slots:
        raise Invalid(f'"exclude" has {len(exclusions)} lists for {slots} slots. Send one list for each slot.')
    if names and not len(names) == len(set(names)) == slots:
        raise Invalid(f'"slot_names" needs a different name for each of the {slots} slots.')
    check_id_length(max(names, key=len, default=""), "A slot's name", limits)
    if layout.excluded and len(layout.excluded[0]) == len(index):
        raise Invalid("Every arm is excluded from the first slot.", "no_arms")
    for slot, (arm, excluded) in enumerate(zip(layout.baseline, layout.excluded, strict=False)):
        if arm in excluded and is_forbidden:  # It has moved up, into the place of one that a rule removed.
            del layout.baseline[slot:]
        elif arm in excluded:
            raise Invalid(f"The baseline {quoted(offer.ids[arm])} is excluded from its own slot.")
    if rollout == 1:
        return layout
    if is_forbidden and not layout.baseline:
        # The policy steps in, unless it has been stopped. The arms then follow in the order offered.
        return layout._replace(rollout=float(rollout > 0), by_baseline=not rollout, forced=True)
    if not layout.baseline:
        why = f"This bandit's rollout is {rollout:g}" + ", or a guardrail has stopped it" * (not rollout)
        raise Invalid(
            f'{why}, so "baseline" must name the arm that you would show without it.',
            "baseline_required",
        )
    if (key := request.unit if request.rollout_key is None else request.rollout_key) is None:
        return layout._replace(by_baseline=rng.random() >= rollout)
    percentile, group = _percentile_and_group(request.bandit, str(key))
    return layout._replace(by_baseline=percentile >= rollout, key_group=group)


def _baseline(arms: Sequence[str], index: dict[str, int]) -> list[int]:
    for arm in arms:
        if arm not in index:
            raise Invalid(f"The baseline {quoted(arm)} is not among the arms on offer. Add it to them.")
    if len(set(arms)) < len(arms):
        raise Invalid("The baseline names an arm twice, and a slate's arms differ.")
    return [index[arm] for arm in arms]


def _percentile_and_group(bandit: str, key: str) -> tuple[float, int]:
    """A key's percentile, in [0, 1), never changes. So raising the rollout moves no user back to the baseline."""
    hashed = int.from_bytes(hashlib.blake2b(f"{bandit}/{key}".encode(), digest_size=6).digest())
    return hashed / 2**48, hashed % KEY_GROUPS
