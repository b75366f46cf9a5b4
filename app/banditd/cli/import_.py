"""`banditd import`."""

from typing import Annotated

from typer import Option

from banditd.cli import options


def import_(
    name: options.BanditName,
    path: options.LogFile,
    url: options.ServerUrl,
    clip: Annotated[bool, Option("--clip", help="Accept rewards outside the reward_range, and clip them.")] = False,
    arm: options.ArmColumn = "arm",
    reward: options.RewardColumn = "reward",
    propensity: options.PropensityColumn = None,
    position: options.PositionColumn = None,
    arms: options.ArmsColumn = None,
    ignore: options.Ignored = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    decimal: options.Decimal = None,
    blank_reward: options.BlankReward = None,
    keep_order: options.KeepOrder = False,
) -> None:
    """Train a bandit from a log. Rows that it has imported before are left out."""
    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.connection import connect
    from banditd.offline.logs.columns import Columns
    from banditd.offline.logs.reader import open_log
    from banditd.offline.logs.upload import WarmStart

    notes = notes_console()
    columns = Columns(
        arm, reward, propensity, position, arms, ignore or (), categorical or (), decimal, numeric or (), blank_reward
    )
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
