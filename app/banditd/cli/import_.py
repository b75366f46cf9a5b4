"""`banditd import`."""

import math
from typing import Annotated, Any

from typer import Option

from banditd.cli import options
from banditd.records.errors import Invalid


def _of_events(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel="If it is a table of events, such as orders")


def import_(
    name: options.BanditName,
    path: options.LogFile,
    url: options.ServerUrl,
    clip: Annotated[bool, Option("--clip", help="Accept rewards outside the reward_range, and clip them.")] = False,
    arm: options.ArmColumn = "arm",
    reward: options.OptionalRewardColumn = None,
    propensity: options.PropensityColumn = None,
    position: options.PositionColumn = None,
    arms: options.ArmsColumn = None,
    ignore: options.Ignored = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    lists: options.Lists = None,
    decimal: options.Decimal = None,
    blank_reward: options.BlankReward = None,
    time: options.TimeColumn = None,
    timezone: options.Zone = None,
    dates: options.Dates = None,
    keep_order: options.KeepOrder = False,
    events: Annotated[bool, _of_events("--events", help="Each row is something that a unit did with an arm.")] = False,
    unit: Annotated[str | None, _of_events(metavar="COLUMN", help="Who did it, if that is not named unit.")] = None,
    context: Annotated[
        list[str] | None,
        _of_events(metavar="COLUMN", help="A feature that /decide gets too, spelled as it is there. Repeatable."),
    ] = None,
    above: Annotated[
        float | None, _of_events(metavar="VALUE", help="For ratings: only a --reward above this is a like.")
    ] = None,
    guest: Annotated[
        list[str] | None, _of_events(metavar="UNIT", help="Skip this unit, which stands for all guests. Repeatable.")
    ] = None,
) -> None:
    """Train a bandit from a log, or give it past events. Rows that it has imported before are left out."""
    if events:
        from banditd.cli.import_events import import_events
        from banditd.offline.events.table import Flags

        of_logs = {"propensity": propensity, "position": position, "arms": arms, "ignore": ignore}
        _refuse(of_logs | {"clip": clip or None, "keep-order": keep_order or None}, "is for logs, and not --events.")
        if not all(math.isfinite(value or 0) for value in (above, blank_reward)):
            raise Invalid("--above and --blank-reward take a finite number.")
        flags = Flags(unit or "unit", arm, reward, time, context or (), above, blank_reward, guest or ())
        flags = flags._replace(zone=options.zone(timezone), date_order=dates, decimal=decimal, lists=lists or ())
        import_events(name, path, url, flags._replace(categorical=categorical or (), numeric=numeric or ()))
        return
    of_events = {"unit": unit, "context": context, "above": above, "guest": guest}
    _refuse(of_events, "is for a table of events. Pass --events too.")

    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.connection import connect
    from banditd.offline.logs.columns import Columns
    from banditd.offline.logs.reader import open_log
    from banditd.offline.logs.upload import WarmStart

    notes, reward = notes_console(), reward or "reward"
    columns = Columns(
        arm, reward, propensity, position, arms, ignore or (), categorical or (), decimal, numeric or (), blank_reward
    )._replace(lists=lists or (), time=time, zone=options.zone(timezone), date_order=dates)
    with connect(url) as client:
        start = WarmStart(client, name, keeps_order=keep_order)
        with notes.status("Checking the log"):
            log = open_log(path, columns)
            found = start.check(log, clip=clip)
        notes.print(f"Read {found.rows:,} rows.", *log.notes(), *start.notes(found), sep="\n")
        if found.without_propensity:
            notes.print(f"Rows without a propensity, which are learned all the same: {found.without_propensity:,}.")
        with progress_bar(notes, "Learning", found.rows) as advance:
            counts = start.send(log, found, advance)
    repeats = f" It already had the other {counts.duplicate:,}." if counts.duplicate else ""
    print(f"{name} learned {counts.accepted:,} rows, and is at model version {start.bandit.model_version}.{repeats}")


def _refuse(flags: dict[str, Any], problem: str) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise Invalid(f"--{flag} {problem}")
