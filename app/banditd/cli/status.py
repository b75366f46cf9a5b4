"""`banditd status`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

if TYPE_CHECKING:
    from rich.console import RenderableType

_COUNTS = ("decisions", "rewards", "learned", "pending")


class _Listing(msgspec.Struct):
    bandits: list[dict[str, Any]]
    unreadable: dict[str, str] = {}


def status(
    url: Annotated[
        str,
        Option(
            "--url",
            metavar="URL",
            help="The server, as in http://127.0.0.1:8000. A key is read from BANDITD_ADMIN_KEY or BANDITD_API_KEY.",
        ),
    ],
    as_json: Annotated[bool, Option("--json", help="Print the answer of GET /bandits.")] = False,
) -> None:
    """Show a server's bandits, their lift, and what looks wrong with them."""
    from rich.console import Console

    from banditd.offline.connection import call, connect

    with connect(url) as client:
        listing = call(client, "GET", "/bandits", _Listing)
    if as_json:
        print(json.dumps(msgspec.structs.asdict(listing), indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for part in _as_text(listing.bandits, listing.unreadable):
        # In a pipe each finding keeps to one line, for grep.
        console.print(part, soft_wrap=isinstance(part, str) and not console.is_terminal)


def _as_text(bandits: list[dict[str, Any]], unreadable: dict[str, str]) -> Iterator["RenderableType"]:
    from rich import box
    from rich.table import Table

    if not bandits and not unreadable:  # `default` always exists, so the key hides them all.
        yield 'No bandit on this server matches the key\'s "bandits" in the keys file.'
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for heading in ("Bandit", "Policy"):
        table.add_column(heading, overflow="fold")
    for heading in (*map(str.capitalize, _COUNTS), "Mean reward"):
        table.add_column(heading, justify="right", overflow="fold")
    for bandit in bandits:
        stats, mean = bandit["stats"], bandit["stats"]["mean_reward"]
        counts = [f"{stats[count]:,}" for count in _COUNTS]
        table.add_row(bandit["name"], bandit["policy"]["name"], *counts, "-" if mean is None else f"{mean:.4g}")
    yield table
    yield ""
    for bandit in bandits:
        for against, lift in bandit["lift"].items():
            if lift["measurable"] or (against == "baseline" and 0 < bandit["rollout"] < 1):
                yield f"{bandit['name']}: {lift['verdict']}"
    findings = [
        f"{bandit['name']}: {finding['message']} ({finding['code']})"
        for bandit in bandits
        for finding in bandit["findings"]
    ]
    findings += unreadable.values()
    yield from findings or ["No findings."]
