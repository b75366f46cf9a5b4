"""`banditd export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from banditd.cli import options
from banditd.records.logged import LoggedOutcome


def export(
    name: options.BanditName,
    url: options.ServerUrl,
    out: Annotated[Path, Option(metavar="FILE", help="Replaced only once all is written. End it with .gz to zip it.")],
    format: Annotated[
        Literal["jsonl", "parquet", "dsjson"] | None,
        Option(help="The file's format.", show_default="its suffix, or else jsonl"),
    ] = None,
) -> None:
    """Save a bandit's decisions, joined with their rewards."""
    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.connection import connect
    from banditd.offline.logs.download import outcomes_of
    from banditd.offline.logs.writer import write_log

    notes, count = notes_console(), 0
    with connect(url) as client, progress_bar(notes, "Exporting", None, transient=True) as advance:

        def counted() -> Iterator[LoggedOutcome]:
            nonlocal count
            for outcome in outcomes_of(client, name):
                count += 1
                advance(1)
                yield outcome

        write_log(out, counted(), format)
    print(f"Wrote {count:,} outcomes to {out}.")
    if not count:
        notes.print("A decision becomes an outcome once its reward is settled, and is kept for the retention period.")
