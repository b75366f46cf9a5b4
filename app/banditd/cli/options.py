"""The arguments and options that several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from typer import Argument, Option

from banditd.records.errors import Invalid, quoted

_PANEL = "If the file is a table"


def _column(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar="COLUMN", help=help, rich_help_panel=_PANEL, **more)


def no_url(path: Any) -> Any:
    """Checks an argument that names a file. A URL may hold a secret, which the error for a missing file would show."""
    # A Path has already made one slash of the two.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)) and not os.path.exists(path):
        raise Invalid("Expected a file or a folder, not a URL. Download it first.")
    return path


BanditName = Annotated[str, Argument(metavar="NAME", help="The bandit.")]
ServerUrl = Annotated[
    str,
    Option(
        "--url", metavar="URL", help="The server, as in http://127.0.0.1:8000. Its key is read from BANDITD_ADMIN_KEY."
    ),
]
LogFile = Annotated[
    Path,
    Argument(
        metavar="LOG",
        callback=no_url,
        help="An export or its folder, a log of Vowpal Wabbit, or a CSV, Parquet or JSON lines table.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A policy's parameter, or min_exploration, as JSON or bare text. Repeatable."
    ),
]
JsonLines = Annotated[bool, Option("--json", help="Print a JSON line for each policy.")]
ArmColumn = Annotated[str, _column("The arm that was shown.")]
RewardColumn = Annotated[str, _column("What it earned: a number, or true, false, yes or no.")]
OptionalRewardColumn = Annotated[
    str | None,
    _column("What it earned. In a table of events with no such column, every row is a like.", show_default="reward"),
]
PropensityColumn = Annotated[
    str | None,
    _column(
        "The chance that it had of being shown; or, for all rows, a number such as 0.5, uniform, or a split such as "
        "old=0.9,new=0.1.",
        show_default="propensity",
    ),
]
PositionColumn = Annotated[str | None, _column("Its place on the page. It counts from 1, unless some row has a 0.")]
UnitColumn = Annotated[str | None, _column("The user, so that one who returns is not counted as many.")]
ArmsColumn = Annotated[
    str | None, _column("The arms on offer, as in a|b|c; or, for all rows, a,b,c.", show_default="all that were shown")
]
Ignored = Annotated[list[str] | None, _column("Leave it out. Repeatable, and * matches any text.")]
Categorical = Annotated[list[str] | None, _column("Read it as categories, even if it has digits or NA. Repeatable.")]
Numeric = Annotated[list[str] | None, _column("Read it as numbers, even with leading zeros. Repeatable.")]
Lists = Annotated[
    list[str] | None,
    _column("Read each cell as a list, split at bars, or else semicolons or commas. Repeatable.", "--list"),
]
TimeColumn = Annotated[str | None, _column("When it happened, as a date, a time or a Unix time.")]
Zone = Annotated[
    str | None,
    Option(
        metavar="ZONE", help="Of times that name none, as in Europe/Paris.", show_default="UTC", rich_help_panel=_PANEL
    ),
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None,
    Option(
        help="Whether 01/02/2027 has its day or its month first.",
        show_default="what its other dates show",
        rich_help_panel=_PANEL,
    ),
]
BlankReward = Annotated[
    float | None, Option(metavar="VALUE", help="The reward of a row that has none, such as 0 for no click.")
]
KeepOrder = Annotated[bool, Option("--keep-order", help="Take the rows in the file's order, which is that of time.")]
Decimal = Annotated[
    Literal[".", ","] | None,
    Option(help="The decimal mark.", show_default="what its numbers show", rich_help_panel=_PANEL),
]


def zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"--timezone takes a name such as UTC or Europe/Paris, not {quoted(name)}.") from None
