"""The report by group, drawn from a ledger."""

from collections.abc import Callable, Mapping
from datetime import datetime

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.report.ledger import Ledger
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.records.arms import BY_ARM, BY_CAMPAIGN
from banditd.records.errors import Invalid, quoted
from banditd.records.report import GroupReport, GroupTotals

_FOREVER = 1 << 62


def totals_by(
    group: str,
    since: int | None,
    until: int | None,
    ledger: Ledger,
    catalogue: Catalogue,
    as_datetime: Callable[[int], datetime],
) -> GroupReport:
    """Both ends move to the nearest edge of a period, so spans that adjoin share no period and miss none."""
    account = ledger.campaigns if group == BY_CAMPAIGN else ledger.arms
    periods, times = account.periods, account.rows.time
    start, end = (None if time is None else periods.nearest_edge(time) for time in (since, until))
    by_name = account.between(start or 0, _FOREVER if end is None else end)
    sums: Mapping[str | None, np.ndarray]
    if group == BY_CAMPAIGN:
        sums = {name or None: row for name, row in by_name.items()}
    else:
        sums = dict(by_name.items()) if group == BY_ARM else _by_feature(by_name, group, catalogue)
    if len(times):
        start = periods.holding(int(times.min()))[0] if start is None else start
        end = max(periods.holding(int(times.max()))[1], start) if end is None else end
    if whole_from := max(account.kept_from, ledger.began):
        start = max(start or 0, whole_from)
    if start is not None and end is not None:
        start = min(start, end)
    groups = [_totals(name, row, ledger.metrics) for name, row in sums.items()]
    return GroupReport(
        group=group,
        since=None if start is None else as_datetime(start),
        until=None if end is None else as_datetime(end),
        metrics=ledger.metrics,
        groups=sorted(groups, key=lambda each: (-each["showings"], each["group"] or "")),
    )


def _by_feature(by_arm: Mapping[str, np.ndarray], name: str, catalogue: Catalogue) -> dict[str | None, np.ndarray]:
    if not catalogue.features.has_feature(name):
        raise Invalid(
            f'There is no group {quoted(name)}. Use "campaign", "arm", or a feature of the arms that the bandit lists. '
            'To split by a feature of the context, use "by".'
        )
    sums: dict[str | None, np.ndarray] = {}
    for id, row in by_arm.items():
        at = catalogue.rows.get(id)
        # Not `describe`, which would push the arms that are being served out of its cache.
        features = NO_FEATURES if at is None else flatten(catalogue.items[at].fields.get("features"))
        groups: list[str | None] = list(catalogue.groups_of(id, features, name))
        for group in groups or [None]:
            sums[group] = sums[group] + row if group in sums else row
    return sums


def _totals(group: str | None, row: np.ndarray, metrics: list[str]) -> GroupTotals:
    showings, *totals = row.tolist()
    # Twelve digits hide what binary fractions add, so that three of 0.1 read 0.3.
    rounded = (total if total.is_integer() else float(f"{total:.12g}") for total in totals)
    return GroupTotals(group=group, showings=int(showings), totals=dict(zip(metrics, rounded, strict=True)))
