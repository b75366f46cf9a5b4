"""A report as text for a terminal, and as CSV."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from banditd.records.report import OBJECTIVE, ArmReport, Group, GroupReport, Question, Report
from banditd.records.spreadsheet import csv_of

_MOST_ROWS, _MOST_GROUPS, _MOST_FEATURES = 20, 20, 10
_MOST_TOTALS = 200
_CSV_COLUMNS = (
    "kind",
    "name",
    "arm",
    "metric",
    "shown",
    "mean",
    "if_always_shown",
    "low",
    "high",
    "best",
    "importance",
)
_ZERO_WIDTH_JOINER = "\u200d"  # Part of many emoji.
_CANNOT_TELL = "the data cannot tell yet"


def printable(text: str) -> str:
    """With escapes for the characters that would move the cursor, hide text or reorder it."""
    return "".join(
        each
        if each.isprintable() or each == _ZERO_WIDTH_JOINER or unicodedata.category(each) == "Zs"
        else each.encode("unicode_escape").decode()
        for each in text
    )


def as_text(report: Report, question: Question, *, is_live: bool = True) -> Iterator[RenderableType]:
    if not report["outcomes"]:
        narrowed = question.since is not None or question.arm is not None
        yield "No outcomes match --since or --arm-id." if narrowed else "No outcomes yet, so there is nothing to tell."
        return
    metric = "the reward" if report["metric"] == OBJECTIVE else printable(report["metric"])
    yield f"Arms compared on {metric}, over {report['outcomes']:,} outcomes{_since(report['since'])}."
    yield ""
    if len(report["groups"]) > 1:
        yield from _groups(report)
    else:
        yield Text(f"Overall: {_verdict(report, report['best_arm'], report['arms'])}.", "bold")
        yield from _arms(report, report["arms"], report["best_arm"], report["arm_count"])
    yield from _segments(report, question.by)
    yield from _importance(report)
    yield "Mean: what the arm earned where it was chosen, which may flatter it."
    yield "If always shown: what it would have earned in every decision that offered it. Compare arms by this."
    yield f"Chance {'best' if report['direction'] else 'highest'}: a belief, and no proof."
    yield "A verdict means that an arm is proven to be ahead of each other one, however often you look."
    if report["direction"] == "down":
        yield "Less of this metric is better."
    if is_live and _awaits_proof(report):
        yield (
            "A bandit seldom shows an arm that looks worse, so proof can take long. To have it sample for proof of "
            'the best arm overall, PATCH it with {"goal": "decide"}.'
        )
    if not question.by and report["features"]:
        weights = {each["feature"]: each["value"] for each in report["importance"]}
        names = sorted((each["name"] for each in report["features"]), key=lambda name: -weights.get(name, 0))
        yield f"To see which arm wins for whom, add --by with one of: {_some(names)}."
    if others := [name for name in report["metrics"] if name != report["metric"]]:
        yield f"For another metric, add --metric with one of: {_some(others, 20)}."


def _awaits_proof(report: Report) -> bool:
    """Whether some comparison lacks a winner that `goal: decide` could find."""
    if len(report["groups"]) > 1:
        by_id = {arm["arm"]: arm for arm in report["arms"]}
        contests = [
            (group["best_arm"], [by_id[arm] for arm in group["arms"] if arm in by_id]) for group in report["groups"]
        ]
    else:
        contests = [(report["best_arm"], report["arms"])]
    return any(
        best is None and len(arms) > 1 and any(arm["if_always_shown"] for arm in arms) for best, arms in contests
    )


def _verdict(report: Report, best: str | None, arms: Sequence[ArmReport]) -> str:
    if best is not None:
        return f"{printable(best)} {'wins' if report['direction'] else 'is highest'}"
    if arms and not any(arm["if_always_shown"] for arm in arms):
        return "without propensities, the data cannot tell which arm wins"
    return "only one arm was shown" if len(arms) == 1 else f"{_CANNOT_TELL} which arm wins"


def _groups(report: Report) -> Iterator[RenderableType]:
    groups, by_id = report["groups"], {arm["arm"]: arm for arm in report["arms"]}
    yield f"The arms fall into {len(groups):,} groups. Arms that were never on offer together are not compared."
    yield ""
    for number, group in enumerate(groups[:_MOST_GROUPS], 1):
        arms = [by_id[arm] for arm in group["arms"] if arm in by_id]
        verdict = _verdict(report, group["best_arm"], arms)
        yield Text(f"Group {number}, {group['outcomes']:,} outcomes: {verdict}.", "bold")
        yield from _arms(report, arms, group["best_arm"], len(group["arms"]))
    if len(groups) > _MOST_GROUPS:
        yield f"And {len(groups) - _MOST_GROUPS:,} more groups. Pick one with --arm-id, or use --format csv."
        yield ""


def _segments(report: Report, by: str | None) -> Iterator[RenderableType]:
    if not report["segments"]:
        return
    if report["segments_since"] and report["segments_since"] != report["since"]:
        yield f"Segments and features cover the outcomes{_since(report['segments_since'])}."
        yield ""
    if len(report["groups"]) > 1:
        yield "To compare arms within segments, pick one group with --arm-id."
        yield ""
        return
    for segment in report["segments"]:
        whom = f"Where {printable(by)} is" if by else "For"
        verdict = _verdict(report, segment["best_arm"], segment["arms"])
        yield Text(f"{whom} {printable(segment['segment'])} ({segment['outcomes']:,} outcomes): {verdict}.", "bold")
        yield from _arms(report, segment["arms"], segment["best_arm"], len(segment["arms"]))


def _arms(report: Report, arms: Sequence[ArmReport], best: str | None, count: int) -> Iterator[RenderableType]:
    def rank(arm: ArmReport) -> tuple[bool, float]:
        estimate = arm["if_always_shown"]
        if not estimate:
            return True, math.inf
        return arm["arm"] != best, estimate["high"] if report["direction"] == "down" else -estimate["low"]

    table = _table(
        "Arm",
        "Shown",
        "Mean",
        "If always shown",
        "95% from",
        "to",
        f"Chance {'best' if report['direction'] else 'highest'}",
    )
    # They are ranked by the least that they earn, since the highest estimates among rare arms are mostly luck.
    listed = sorted(arms, key=lambda arm: (arm["arm"] != best, -arm["shown"]))[:_MOST_ROWS]
    for arm in sorted(listed, key=rank):
        figures = ["-" if value is None else _figure(value) for value in (arm["mean"], *_estimate(arm))]
        figures[1] = "too little data" if arm["too_little_data"] else figures[1]
        chance = "-" if arm["chance_best"] is None else f"{arm['chance_best']:.0%}"
        style = "green" if arm["arm"] == best and report["direction"] else None
        table.add_row(Text(printable(arm["arm"])), f"{arm['shown']:,}", *figures, chance, style=style)
    yield table
    if count > len(listed):
        yield f"And {count - len(listed):,} arms that were shown less. Use --arm-id or --format csv to see more."
    yield ""


def _importance(report: Report) -> Iterator[RenderableType]:
    if not report["importance"]:
        return
    yield Text("Which features matter to the choice of arm:", "bold")
    table = _table("Feature", "Gain per outcome from a best arm for each segment")
    for each in report["importance"][:_MOST_FEATURES]:
        table.add_row(Text(printable(each["feature"])), _figure(each["value"]))
    yield table
    yield ""


def _table(name: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    table.add_column(name, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _estimate(arm: ArmReport) -> Sequence[float | None]:
    estimate = arm["if_always_shown"]
    return (estimate["value"], estimate["low"], estimate["high"]) if estimate else (None, None, None)


def _figure(value: float) -> str:
    """Four digits, and 0 for what is only a rounding error."""
    if abs(value) < 1e-12:
        return "0"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:#.4g}"


def _since(time: datetime | None) -> str:
    return f" since {time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if time else ""


def _some(names: Sequence[str], most: int = _MOST_FEATURES) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + rest


def as_csv(report: Report, *, for_terminal: bool = False) -> str:
    """A row for each arm, for each arm in each segment, and for each feature. `kind` tells them apart."""
    return csv_of((_CSV_COLUMNS, *_csv_rows(report)), printable if for_terminal else str)


def _csv_rows(report: Report) -> Iterator[Sequence[object]]:
    def row(kind: str, name: str, arm: ArmReport, best: str | None) -> Sequence[object]:
        is_best = int(arm["arm"] == best)
        return kind, name, arm["arm"], report["metric"], arm["shown"], arm["mean"], *_estimate(arm), is_best, None

    group_of: dict[str, tuple[str, Group]] = {
        arm: (f"group {number}", group) for number, group in enumerate(report["groups"], 1) for arm in group["arms"]
    }
    for arm in report["arms"]:
        if len(report["groups"]) > 1 and arm["arm"] in group_of:
            name, group = group_of[arm["arm"]]
            yield row("arm", name, arm, group["best_arm"])
        else:
            yield row("arm", "", arm, report["best_arm"])
    for segment in report["segments"]:
        yield from (row("segment", segment["segment"], arm, segment["best_arm"]) for arm in segment["arms"])
    for each in report["importance"]:
        yield "feature", each["feature"], "", report["metric"], *[None] * 6, each["value"]


def groups_as_text(report: GroupReport) -> Iterator[RenderableType]:
    ends = ("from", report["since"] if report["since"] != report["until"] else None), ("until", report["until"])
    span = "".join(f" {word} {time.isoformat(' ', 'minutes')}" for word, time in ends if time)
    if not report["groups"]:
        yield f"No showings{span}. One counts once its reward has come, or its window has closed."
        return
    yield f"Showings and totals by {printable(report['group'])},{span}."
    yield ""
    table = _table(printable(report["group"]), "showings", *map(printable, report["metrics"]))
    for each in report["groups"][:_MOST_TOTALS]:
        name = "(none)" if each["group"] is None else printable(each["group"])
        table.add_row(Text(name), f"{each['showings']:,}", *(f"{each['totals'][of]:,.15g}" for of in report["metrics"]))
    yield table
    if (rest := len(report["groups"]) - _MOST_TOTALS) > 0:
        yield f"And {rest:,} that were shown less. Use --format csv to see all."
