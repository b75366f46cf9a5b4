"""How many slots of one slate a group of arms may fill, by `max_per`, its unit's caps and its campaign's budget."""

from collections.abc import Mapping

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.offering import Group, Setting
from banditd.engine.deciding.layout import Limit
from banditd.engine.deciding.offer import Offer
from banditd.records.arms import BY_ARM, BY_CAMPAIGN, SHOWINGS
from banditd.records.errors import Invalid, quoted
from banditd.records.requests import DecideRequest


def slate_limits(
    request: DecideRequest, offer: Offer, setting: Setting, room: Mapping[Group, int] | None, slots: int
) -> tuple[list[Limit], dict[str, int]]:
    """With `Layout.rooms`. `room` is None where no caps apply."""
    catalogue, max_per, rooms = setting.catalogue, dict(request.max_per or {}), dict(room or {})
    for cap in setting.config.caps if room is not None else ():  # This covers a group that the unit has never had.
        if cap.of == SHOWINGS and cap.limit < slots:
            max_per[cap.by] = min(cap.limit, max_per.get(cap.by, cap.limit))
    paid_for = catalogue.budgets.campaign_rooms(offer.ids, slots, setting.now)
    for campaign, left in paid_for.items():
        rooms[BY_CAMPAIGN, campaign] = min(left, rooms.get((BY_CAMPAIGN, campaign), left))
    return _limits_of(offer, catalogue, max_per, rooms), paid_for


def _limits_of(
    offer: Offer, catalogue: Catalogue, max_per: Mapping[str, int], rooms: Mapping[Group, int]
) -> list[Limit]:
    """Only those that could come into play."""
    limits = []
    for by in {*max_per, *(by for by, _ in rooms)} - {BY_ARM}:
        members: dict[str, list[int]] = {}
        for at, id in enumerate(offer.ids):
            for group in catalogue.groups_of(id, offer.features[at], by):
                members.setdefault(group, []).append(at)
        for group, arms in members.items():
            if (most := min(max_per.get(by, len(arms)), rooms.get((by, group), len(arms)))) < len(arms):
                limits.append(Limit(frozenset(arms), most))
    return limits


def check_groups(max_per: Mapping[str, int], catalogue: Catalogue) -> None:
    for by in max_per.keys() - {BY_ARM, BY_CAMPAIGN}:
        if not catalogue.features.has_feature(by):
            raise Invalid(f'"max_per" names the feature {quoted(by)}, which no arm has. Check its spelling.')
