"""`banditd arms`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from banditd.cli import options


def arms(
    name: options.BanditName,
    path: Annotated[
        Path,
        Argument(
            metavar="FILE",
            callback=options.no_url,
            help="A CSV, TSV or Parquet table of arms, or JSON lines. It may be gzipped.",
        ),
    ],
    url: options.ServerUrl,
    sync: Annotated[bool, Option("--sync", help="Also remove those that are not in the file.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file and count the changes, but make none.")] = False,
    id_column: Annotated[str, Option("--id", metavar="COLUMN", help="The column of ids.")] = "id",
    ignore: options.Ignored = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Read it as a feature of text, even if it has a rule's name. Repeatable."),
    ] = None,
    numeric: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Read it as a feature of numbers, even if it has a rule's name. Repeatable."),
    ] = None,
    lists: options.Lists = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    timezone: Annotated[
        str | None,
        Option(
            metavar="ZONE", help="Of starts and ends that name none, as in Europe/Paris. Without it they are refused."
        ),
    ] = None,
    campaigns: Annotated[bool, Option("--campaigns", help="The file lists campaigns, not arms.")] = False,
) -> None:
    """Add or update a bandit's arms, with their features and rules, or its campaigns, from a file."""
    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.catalogue.base import Flags
    from banditd.offline.catalogue.reader import read_catalogue
    from banditd.offline.catalogue.upload import Upload, doubtful
    from banditd.offline.connection import connect
    from banditd.offline.logs.upload import limits_from_environment

    notes, limits = notes_console(), limits_from_environment()
    flags = Flags(id_column, ignore or (), categorical or (), decimal, options.zone(timezone), campaigns)
    flags = flags._replace(numeric=numeric or (), lists=lists or (), date_order=dates)
    with connect(url) as client:
        upload = Upload(client, name, limits, campaigns=campaigns)
        with notes.status("Reading the file"):
            catalogue = read_catalogue(path, flags, limits)
            edits = upload.plan(catalogue, sync=sync)
        notes.print(f"{flags.noun.title()}s in the file: {len(catalogue.items):,}", *catalogue.source.notes(), sep="\n")
        for warning in upload.warnings(catalogue):
            notes.print(warning)
        tried = edits if dry_run else doubtful(edits)
        with progress_bar(notes, "Checking", sum(edit.size for edit in tried), transient=True) as advance:
            counts = upload.check(catalogue, tried, advance)
        if not dry_run:
            with progress_bar(notes, "Loading", sum(edit.size for edit in edits)) as advance:
                counts = upload.send(catalogue, edits, advance)
    changes = f"{counts.added:,} added, {counts.changed:,} changed, {counts.removed:,} removed"
    total = f"{counts.campaign_count:,} campaigns" if campaigns else f"{counts.arm_count:,}"
    print(f"{name} would have {changes}." if dry_run else f"{name}: {changes}, {total} in all.")
