"""`banditd report`."""

import json
import re
import sys
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from banditd.cli import options
from banditd.records.errors import Invalid, quoted
from banditd.records.report import MOST_ARMS, GroupReport, Question, Report
from banditd.records.rollout import Direction

if TYPE_CHECKING:
    from rich.console import RenderableType

    from banditd.offline.logs.columns import Columns

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_EPOCH = datetime.fromtimestamp(0, UTC)


def report(
    source: Annotated[
        str,
        Argument(
            metavar="NAME|LOG",
            callback=options.no_url,
            help="A bandit, with --url. Otherwise a log, as `banditd evaluate` reads.",
        ),
    ],
    url: Annotated[
        str | None,
        Option(
            "--url",
            metavar="URL",
            help="The server, as in http://127.0.0.1:8000. A key is read from BANDITD_ADMIN_KEY or BANDITD_API_KEY.",
        ),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="FEATURE", help="Split by a category, or by a number cut at its quantiles.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What to compare the arms on.", show_default="the objective")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="An ISO time, in UTC unless it has a zone, or an age such as 7d.")
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="campaign|arm|FEATURE", help="Give showings and each metric's total by this. Needs --url."),
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="TIME", help="With --group: the end of the span. There, a date alone is in the bandit's zone."),
    ] = None,
    arm_id: Annotated[str | None, Option(metavar="ID", help="Only this arm, and those on offer with it.")] = None,
    form: Annotated[
        Literal["table", "json", "csv"] | None, Option("--format", help="How to print it.", show_default="table")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    arm: options.ArmColumn = "arm",
    reward: options.RewardColumn = "reward",
    propensity: options.PropensityColumn = None,
    position: options.PositionColumn = None,
    arms: options.ArmsColumn = None,
    ignore: options.Ignored = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    lists: options.Lists = None,
    decimal: options.Decimal = None,
    blank_reward: options.BlankReward = None,
    unit: options.UnitColumn = None,
    time_column: Annotated[
        str | None,
        Option(
            "--time",
            metavar="COLUMN",
            help="A table's times, for --since.",
            show_default="one named such as time, timestamp, date or day",
        ),
    ] = None,
    timezone: options.Zone = None,
    dates: options.Dates = None,
    good: Annotated[
        Direction | None,
        Option(help="For a log: which way is good, as `down` is for unsubscribes.", show_default="up for the reward"),
    ] = None,
) -> None:
    """Show which arm wins, for whom, and which features matter; or totals by campaign."""
    from banditd.cli.report_formats import as_csv, as_text, groups_as_text, printable
    from banditd.offline.logs.columns import Columns
    from banditd.records.spreadsheet import groups_as_csv

    if as_json and form not in (None, "json"):
        raise Invalid(f"Give either --json or --format {form}.")
    question = Question(by, None if since is None else parse_since(since, time.time()), metric, arm_id, direction=good)
    columns = Columns(
        arm, reward, propensity, position, arms, ignore or (), categorical or (), decimal, numeric or (), blank_reward
    )._replace(unit=unit, lists=lists or (), time=time_column, zone=options.zone(timezone), date_order=dates)
    if good and url:
        raise Invalid("--good is for a log. A bandit goes by its guardrails, and by the weights of its objective.")
    form = "json" if as_json else form
    if group:
        if url is None or by or metric or arm_id or columns != Columns():
            raise Invalid("--group needs a bandit's name and --url, and takes only --since, --until and --format.")
        totals = _groups_from_server(url, source, group, since, until)
        if form == "csv":
            sys.stdout.write(groups_as_csv(totals, printable if sys.stdout.isatty() else str))
        else:
            _print(totals, None if form == "json" else groups_as_text(totals))
        return
    if until is not None:
        raise Invalid("--until is for a report by group. Add one, such as --group campaign.")
    if url is None:
        answer = _from_file(Path(source), columns, question)
    elif columns != Columns():
        raise Invalid(
            "Flags such as --arm name a table's columns, and do not go with --url. For one arm, use --arm-id."
        )
    else:
        answer = _from_server(url, source, question)
    if form == "csv":
        sys.stdout.write(as_csv(answer, for_terminal=sys.stdout.isatty()))
    else:
        _print(answer, None if form == "json" else as_text(answer, question, is_live=bool(url)))


def _print(answer: Report | GroupReport, text: "Iterable[RenderableType] | None") -> None:
    """As JSON, where there is no text."""
    import msgspec
    from rich.console import Console

    if text is None:
        print(json.dumps(msgspec.to_builtins(answer), indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for part in text:
        console.print(part, soft_wrap=isinstance(part, str) and not console.is_terminal)


def parse_since(text: str, now: float, flag: str = "--since") -> int:
    """In Unix milliseconds. `now` is in seconds."""
    if age := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhdw])", text.strip()):
        return max(round(1000 * (now - float(age[1]) * _SECONDS[age[2]])), 0)
    try:
        moment = datetime.fromisoformat(text.strip())
        return max(round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()), 0)
    except (ValueError, OverflowError):
        raise Invalid(
            f"{flag} takes a time such as 2027-01-31T09:00Z, or an age such as 30m, 12h or 7d, not {quoted(text)}."
        ) from None


def _from_server(url: str, name: str, question: Question) -> Report:
    from banditd.offline.connection import answered, bandit_path, connect, decoded

    path = f"{bandit_path(name)}/report"
    since = None if question.since is None else (_EPOCH + timedelta(milliseconds=question.since)).isoformat()
    query = {"by": question.by, "since": since, "metric": question.metric, "arm": question.arm, "limit": MOST_ARMS}
    with connect(url) as client:
        with answered(client, "GET", path):
            reply = client.get(path, params={key: value for key, value in query.items() if value is not None})
        return decoded(client, "GET", path, reply, Report)


def _groups_from_server(url: str, name: str, group: str, since: str | None, until: str | None) -> GroupReport:
    from banditd.offline.connection import answered, bandit_path, connect, decoded

    path, query, now = f"{bandit_path(name)}/report", {"group": group}, time.time()
    for key, text in ("since", since), ("until", until):
        if text is not None:
            moment = _EPOCH + timedelta(milliseconds=parse_since(text, now, f"--{key}"))
            # Only the server knows the zone in which a day begins.
            query[key] = text.strip() if re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()) else moment.isoformat()
    with connect(url) as client:
        with answered(client, "GET", path):
            reply = client.get(path, params=query)
        return decoded(client, "GET", path, reply, GroupReport)


def _from_file(path: Path, columns: "Columns", question: Question) -> Report:
    from banditd.cli.progress import notes_console
    from banditd.offline.logs.arm_names import KnownArms
    from banditd.offline.logs.order import in_fair_order
    from banditd.offline.logs.reader import open_log
    from banditd.offline.logs.survey import survey
    from banditd.offline.logs.units import unit_like_columns
    from banditd.offline.report import report_on

    if not path.exists():
        raise Invalid(f"There is no file {quoted(str(path))}. For a bandit of that name, add its server's --url.")
    notes = notes_console()
    with notes.status("Reading the log"):
        log = open_log(path, columns, needs_times=question.since is not None)
        found = survey(log)
        if question.arm is not None:
            question = question._replace(arm=KnownArms(found.played or ()).spelling_of(question.arm))
        with in_fair_order(log, found) as ordered:
            answer = report_on(ordered, question)
        repeating = unit_like_columns(log)
    notes.print(f"Read {found.rows:,} rows.", *log.notes(), sep="\n")
    for name in repeating:
        notes.print(
            f"Warning: values of {quoted(name)} repeat, each always with one arm. If it names users, pass it as "
            "--unit. Otherwise one who returns counts as many, and can make a false winner."
        )
    if found.without_propensity:
        notes.print(
            f"Rows without a propensity, which cannot be used to compare arms: {found.without_propensity:,}. Give "
            "--propensity a table's column, `uniform` if all arms had the same chance, or a split such as a=0.9,b=0.1."
        )
    return answer
