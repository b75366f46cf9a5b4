"""`banditd export`."""

import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from banditd.cli import options
from banditd.records.errors import Invalid
from banditd.records.logged import LoggedOutcome


def export(
    name: options.BanditName,
    url: options.ServerUrl,
    out: Annotated[
        str,
        Option(
            metavar="FILE",
            help="Replaced only once all is written. End it with .gz to zip it. With --follow, a folder or s3://bucket/prefix.",
        ),
    ],
    format: Annotated[
        Literal["jsonl", "parquet", "dsjson"] | None,
        Option(help="The file's format.", show_default="its suffix, or else jsonl"),
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Keep adding new outcomes, as dated Parquet files.")] = False,
    file_seconds: Annotated[float, Option(min=0, help="With --follow, how long a file collects outcomes.")] = 10,
) -> None:
    """Save a bandit's decisions, joined with their rewards."""
    if follow and format not in (None, "parquet"):
        raise Invalid("--follow writes Parquet. Leave out --format.")
    if not follow and "://" in out:
        raise Invalid("Only --follow writes to S3. Add it, or give --out the name of a file.")
    if follow:
        _follow(name, url, out, file_seconds)
    else:
        _save(name, url, Path(out), format)


def _follow(name: str, url: str, out: str, file_seconds: float) -> None:
    from banditd.offline.connection import bandit_path, call, connect
    from banditd.offline.logs.archive import Archive
    from banditd.offline.logs.follow import Follower

    stop = threading.Event()
    with connect(url) as client:
        call(client, "GET", bandit_path(name), dict)  # A mistyped name must not claim the folder.
        follower = Follower(client, name, Archive(out, name), stop, lambda text: print(text, file=sys.stderr))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        print(f"Following {name}. Ctrl-C stops it, and the same command goes on from there.", flush=True)
        for file, count in follower.run(file_seconds):
            print(f"Wrote {count:,} outcomes to {file}.", flush=True)


def _save(name: str, url: str, out: Path, format: str | None) -> None:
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
