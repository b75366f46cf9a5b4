"""The arms on offer for a request: its own or the bandit's, less those that a rule removes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from banditd.engine.catalogue.catalogue import LARGE, Catalogue
from banditd.engine.catalogue.conditions import ArmFilter
from banditd.engine.catalogue.shortlist import DEFAULT_SIZE, for_trial, prepare, shortlist
from banditd.engine.deciding.offer import TRIAL_SHARE, Offer, make_offer
from banditd.engine.history.interest import Interest, Past, listing_of
from banditd.engine.history.recommender import Recommender
from banditd.engine.model.model import Model
from banditd.features.flatten import NO_FEATURES, Features
from banditd.policies.registry import check_weighs_worth
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid, quoted
from banditd.records.events import MAX_SLOTS
from banditd.records.fields import ArmId
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest

_HISTORY_SHARE = 0.75  # Of a shortlist, at most.
_ROOM_FOR_TRIAL = 10  # In a shorter shortlist, it would push out a promising arm.

Group = tuple[str, str]
"""Arms that a rule counts together: what they are grouped by, such as the campaign, and its value."""


class Setting(NamedTuple):
    """All that a decision is made from, besides its request."""

    config: BanditConfig
    catalogue: Catalogue
    model: Model
    limits: Limits
    now: int = 0
    """In Unix milliseconds."""
    withholds_budgets: bool = False
    """No arm that has one is on offer."""
    ignores_pace: bool = False
    """Arms that are only resting are on offer too."""
    offers: dict[object, Offer] | None = None
    """Those made so far that owe nothing to a request, for the others of its batch."""
    recommender: Recommender = Recommender.blank()


def shortlist_size(config: BanditConfig, catalogue: Catalogue, slots: int | None) -> int:
    listed = len(catalogue.rows)
    size = config.shortlist or (DEFAULT_SIZE if listed > LARGE or config.history else LARGE)
    return listed if listed <= size else min(max(size, 2 * min(slots or 1, MAX_SLOTS)), listed)


def warm_up_shortlists(config: BanditConfig, catalogue: Catalogue, recommender: Recommender) -> None:
    """Does the work that the first shortlist of this catalogue would, so that no request waits for it."""
    if shortlist_size(config, catalogue, 1) < len(catalogue):
        prepare(catalogue)
    if config.history:
        listing_of(recommender, catalogue)
        Interest(recommender, catalogue, Past(), (), NO_FEATURES)
    for cap in config.caps:
        catalogue.rows_in(cap.by, "")


def offer_for(
    request: DecideRequest,
    context: Features,
    setting: Setting,
    rng: np.random.Generator,
    capped: Sequence[Group] = (),
    interest: Interest | None = None,
) -> Offer:
    """`capped` is what the request's unit may not be shown."""
    is_doubted = setting.now < setting.catalogue.budgets.uncounted.doubted_until
    if (
        is_doubted
        and (offer := _offer(request, context, setting._replace(withholds_budgets=True), rng, capped, interest)).ids
    ):
        return offer
    return _offer(request, context, setting, rng, capped, interest)


def _offer(
    request: DecideRequest,
    context: Features,
    setting: Setting,
    rng: np.random.Generator,
    capped: Sequence[Group],
    interest: Interest | None,
) -> Offer:
    catalogue, is_personal = setting.catalogue, request.where or request.without or request.similar_to or capped
    if request.arms is not None:
        offer = _own_offer(request, setting)
        return _narrowed(offer, request, context, setting, capped) if catalogue.restricts or is_personal else offer
    size = shortlist_size(setting.config, catalogue, request.slots)
    if size < len(catalogue) or is_personal or (catalogue.restricts and setting.offers is None):
        return _listed_offer(request, context, setting, size, rng, capped, interest)
    if not catalogue.restricts or setting.offers is None:
        return catalogue.whole
    targeted = catalogue.is_targeted and catalogue.allowed(context, setting.now).tobytes()
    if (key := (setting.withholds_budgets, setting.ignores_pace, targeted)) not in setting.offers:
        setting.offers[key] = _listed_offer(request, context, setting, size, rng, capped, None)
    return setting.offers[key]


def _listed_offer(
    request: DecideRequest,
    context: Features,
    setting: Setting,
    size: int,
    rng: np.random.Generator,
    capped: Sequence[Group],
    interest: Interest | None,
) -> Offer:
    catalogue = setting.catalogue
    for name in request.where or ():
        if not catalogue.features.has_feature(name):
            raise Invalid(f'"where" names the feature {quoted(name)}, which no arm has. Check its spelling.', "no_arms")
    allowed, eligible = _by_rules(setting, context)
    if request.where:
        allowed &= catalogue.features.matching(request.where)
    allowed[_rows_of(catalogue, request.left_out)] = False
    for group in capped:
        allowed[catalogue.rows_in(*group)] = False
    eligible &= allowed
    if is_shortlist := len(rows := np.flatnonzero(eligible)) > size:
        # History has trials of its own.
        tried = [] if interest or size < _ROOM_FOR_TRIAL else for_trial(catalogue, rows, setting.model, rng)
        offer = catalogue.offer(_shortlist_for(request, context, setting, eligible, size, rng, interest, tried))
        if tried:
            offer.trial, offer.trial_share = str(catalogue.items[tried[0]].sent), TRIAL_SHARE
    else:
        offer = catalogue.offer(rows.tolist())
    offer.is_shortlist, offer.may_keep = is_shortlist, lambda id: id in catalogue.rows and allowed[catalogue.rows[id]]
    return offer


def _rows_of(catalogue: Catalogue, arms: Iterable[ArmId]) -> list[int]:
    """An arm that the bandit does not list is passed over."""
    return [catalogue.rows[id] for id in map(str, arms) if id in catalogue.rows]


def _by_rules(setting: Setting, context: Features) -> tuple[np.ndarray, np.ndarray]:
    """Both are bool [rows]: the arms that may be shown, and those of them that pacing does not hold back."""
    catalogue, now = setting.catalogue, setting.now
    allowed, budgets = catalogue.allowed(context, now), catalogue.budgets
    if not budgets:
        return allowed, allowed.copy()
    allowed &= budgets.open_rows(budgets.used_up(now))
    if setting.ignores_pace:
        return allowed, allowed.copy()
    return allowed, allowed & budgets.open_rows(budgets.withheld(now) | setting.withholds_budgets)


def _shortlist_for(
    request: DecideRequest,
    context: Features,
    setting: Setting,
    eligible: np.ndarray,
    size: int,
    rng: np.random.Generator,
    interest: Interest | None,
    tried: list[int],
) -> list[int]:
    """The baseline and the arms with a minimum share are always on it, and those that every slot excludes never."""
    catalogue, exclusions = setting.catalogue, request.exclude or []
    if len(exclusions) >= (request.slots or 1):
        barred = set.intersection(*(set(map(str, arms)) for arms in exclusions))
        eligible[_rows_of(catalogue, barred)] = False
    if len(rows := np.flatnonzero(eligible)) <= size:
        return rows.tolist()
    required = _rows_of(catalogue, (*request.baseline_ids, *catalogue.floors))
    tried = [row for row in tried if eligible[row]]
    picked = interest.picks(eligible, int(size * _HISTORY_SHARE), rng) if interest else tried
    profile = interest.profile if interest else None
    others = shortlist(catalogue, rows, size - len(picked), context, setting.model, rng, profile)
    picked = list(dict.fromkeys(picked + others))
    # Where the two agree, there is room for more.
    if len(picked) < size:
        picked = list(dict.fromkeys(picked + rng.choice(rows, size, replace=False).tolist()))[:size]
    # Each slot needs a choice among arms that it allows, whichever the slots before it take.
    for needed, excluded in enumerate(exclusions[:MAX_SLOTS], 2):
        barred_rows = set(_rows_of(catalogue, excluded))
        if len(set(picked) - barred_rows) < needed:
            own, wanted = np.setdiff1d(rows, list(barred_rows), assume_unique=True), max(needed, size // 4)
            picked += (
                own.tolist() if len(own) <= wanted else shortlist(catalogue, own, wanted, context, setting.model, rng)
            )
    return list(dict.fromkeys(picked + [row for row in required if eligible[row]]))


def _own_offer(request: DecideRequest, setting: Setting) -> Offer:
    catalogue, arms = setting.catalogue, request.arms or []
    offer = make_offer(arms, setting.limits, catalogue.describe)
    priced = [
        (at, arm)
        for at, arm in enumerate(arms)
        if not isinstance(arm, (str, int)) and (arm.value is not None or arm.cost is not None)
    ]
    if priced:
        check_weighs_worth(setting.config.policy.name, quoted(priced[0][1].id))
    if priced or catalogue.priced:
        offer.prices = np.tile([[1.0], [0.0]], len(arms))
        rows = np.array([catalogue.rows.get(id, -1) for id in offer.ids], np.int64)
        offer.prices[:, rows >= 0] = catalogue.prices[:, rows[rows >= 0]]
        for at, arm in priced:
            for part, own in zip(offer.prices, (arm.value, arm.cost), strict=True):
                part[at] = part[at] if own is None else own
    return offer


def _narrowed(
    offer: Offer, request: DecideRequest, context: Features, setting: Setting, capped: Sequence[Group]
) -> Offer:
    """An arm that the bandit does not list has no rules."""
    rows, without = setting.catalogue.rows, set(map(str, request.left_out))
    allowed, eligible = _by_rules(setting, context)
    where, barred, kinds = request.where and ArmFilter(request.where), set(capped), {by for by, _ in capped}
    kept = {
        id: at
        for at, id in enumerate(offer.ids)
        if id not in without
        and (id not in rows or allowed[rows[id]])
        and (not where or where.passes(offer.features[at]))
        and not any(
            (by, each) in barred for by in kinds for each in setting.catalogue.groups_of(id, offer.features[at], by)
        )
    }
    left = offer.among([at for id, at in kept.items() if id not in rows or eligible[rows[id]]])
    return replace(left, may_keep=kept.__contains__)
