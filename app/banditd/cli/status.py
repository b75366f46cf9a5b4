"""`banditd status`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

if TYPE_CHECKING:
    from rich.console import RenderableType

_COUNTS = ("decisions", "rewards", "learned", "pending")
_LATEST_EVENTS = 5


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
        for line in (*_of_metrics(bandit), *_of_rollout(bandit)):
            yield f"{bandit['name']}: {line}"
        if experiment := bandit.get("experiment"):
            yield f"{bandit['name']}: {experiment['verdict']}"
        if refused := bandit["stats"].get("refused"):
            yield f"{bandit['name']}: Requests refused: {refused:,}."
    findings = [
        f"{bandit['name']}: {finding['message']} ({finding['code']})"
        for bandit in bandits
        for finding in bandit["findings"]
    ]
    findings += unreadable.values()
    yield from findings or ["No findings."]


def _of_metrics(bandit: dict[str, Any]) -> Iterator[str]:
    for metric, lifts in bandit.get("lift_by_metric", {}).items():
        lift, direction = lifts["baseline"], bandit.get("directions", {}).get(metric)
        if not lift["measurable"] or metric in bandit.get("guardrail_states", {}):
            continue
        moved = "up" if lift["low"] > 0 else "down" if lift["high"] < 0 else None
        words = {"up": "is higher than", "down": "is lower than", None: "shows no clear difference from"}[moved]
        worth = (" That is better." if moved == direction else " That is worse.") if moved and direction else ""
        yield f"'{metric}' {words} the baseline's: {lift['low']:+.3g} to {lift['high']:+.3g} an outcome.{worth}"


def _of_rollout(bandit: dict[str, Any]) -> Iterator[str]:
    if bandit.get("stopped"):
        yield "Stopped by a guardrail. Every request gets its baseline."
    elif ramp := bandit.get("ramp"):
        steps, rollout = ramp["steps"], bandit["rollout"]
        if bandit["ramping"]:
            yield f"The ramp is at {rollout:g}, step {steps.index(rollout) + 1} of {len(steps)}."
        elif rollout == steps[-1]:
            yield f"The ramp has reached its last step, {rollout:g}."
        else:
            yield f"The ramp is off, since the rollout was set to {rollout:g}."
    for state in bandit.get("guardrail_states", {}).values():
        yield f"{state['verdict']} ({state['state']})"
    for event in bandit.get("rollout_events", [])[-_LATEST_EVENTS:]:
        yield f"{event['time'][:19].replace('T', ' ')} UTC, {event['kind']}: {event['reason']}"
