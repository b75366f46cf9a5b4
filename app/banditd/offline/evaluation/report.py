"""An evaluation as JSON fields and as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from banditd.offline.evaluation.batches import reward_range
from banditd.offline.evaluation.run import Result
from banditd.offline.evaluation.verdict import assumptions, figure, verdict, warnings
from banditd.offline.logs.survey import Survey

Summary = dict[str, Any]
_ESTIMATORS = {"ips": "IPS", "snips": "SNIPS", "dr": "Doubly robust"}


def summarise(result: Result, found: Survey) -> Summary:
    sums, (lowest, highest) = result.sums, reward_range(found)
    snips, (words, reason) = sums.snips(), verdict(result, found)
    return {
        "policy": result.candidate.name,
        "rows": sums.rows,
        "effective_sample_size": sums.effective_sample_size,
        "ips": sums.ips()._asdict(),
        "snips": snips._asdict() if snips else {"value": None, "low": lowest, "high": highest},
        "dr": sums.doubly_robust()._asdict(),
        "observed": sums.observed()._asdict(),
        "gain": sums.gain()._asdict(),
        "decisions": sums.decisions,
        "mean_weight": sums.mean_weight().value,
        "largest_weight": sums.largest_weight,
        "unsupported": sums.unsupported(),
        "trained_on_log": result.candidate.learns,
        "verdict": words,
        "reason": reason,
        "warnings": warnings(result),
        "assumptions": assumptions(found),
    }


def as_text(summaries: Sequence[Summary]) -> Iterator[RenderableType]:
    first = summaries[0]
    table = Table("Policy", "Estimator", box=box.SIMPLE_HEAD, padding=(0, 2, 0, 0))
    for heading in ("Reward a row", "95% from", "to"):
        table.add_column(heading, justify="right", overflow="fold")
    table.add_row("the log's own", "Observed", *_cells(first["observed"]), end_section=True)
    for summary in summaries:
        for at, (key, estimator) in enumerate(_ESTIMATORS.items()):
            table.add_row(Text("" if at else summary["policy"]), estimator, *_cells(summary[key]))
        table.add_section()
    yield table
    for summary in summaries:
        yield Text.assemble((f"{summary['policy']}: {summary['verdict']}.", "bold"), f" {summary['reason']}")
        yield Text(
            f"Effective sample size {summary['effective_sample_size']:,.0f} of {summary['rows']:,} rows; mean weight "
            f"{figure(summary['mean_weight'])}, largest {figure(summary['largest_weight'])}."
        )
        if summary["trained_on_log"]:
            yield Text("Trained on this log: it began untrained, and was scored on each row before it learned from it.")
        yield from (Text(f"Warning: {warning}", "yellow") for warning in summary["warnings"])
        yield Text()
    yield Text("The doubly robust reward model is trained on this log, and predicts each row before it learns from it.")
    yield from map(Text, first["assumptions"])


def _cells(estimate: dict[str, float | None]) -> list[str]:
    return ["none" if value is None else figure(value) for value in estimate.values()]
