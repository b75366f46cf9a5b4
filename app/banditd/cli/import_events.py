"""`banditd import --events`."""

from pathlib import Path

from banditd.cli.progress import notes_console, progress_bar
from banditd.offline.connection import connect
from banditd.offline.events.requests import Requests
from banditd.offline.events.table import EventTable, Flags
from banditd.offline.events.upload import EventUpload
from banditd.offline.logs.upload import limits_from_environment


def import_events(name: str, path: Path, url: str, flags: Flags) -> None:
    notes, limits = notes_console(), limits_from_environment()
    with connect(url) as client:
        upload = EventUpload(client, name, limits)
        with progress_bar(notes, "Checking", None, transient=True) as advance:
            table = EventTable(path, flags, limits)
            events = table.read(advance)
            requests = Requests(name, events)
        notes.print(*table.notes(), *requests.notes(), *upload.notes(events.arms.dictionary), sep="\n")
        with progress_bar(notes, "Sending", len(requests)) as advance:
            counts = upload.send(requests, advance)
        with notes.status("Waiting for the recommendations to include them"):
            upload.wait_until_served(counts["accepted"])
    repeats = f" It already had the other {counts['duplicate']:,}." if counts["duplicate"] else ""
    print(f"{name} recorded {counts['accepted']:,} events.{repeats}")
