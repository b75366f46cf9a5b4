"""A replay's results, averaged over its runs: as JSON fields and as tables."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from banditd.offline.replay.score import RECOVERED_REWARD, Score

Summary = dict[str, Any]


def summarise(policy: str, runs: Sequence[Score], *, remote: bool = False) -> Summary:
    summary: Summary = {
        "policy": policy,
        "rounds": runs[0].rounds,
        "runs": len(runs),
        "mean_reward": fmean(run.mean_reward for run in runs),
        "final_reward": fmean(run.final_reward for run in runs),
        "best_arm_rate": fmean(run.best_arm_rate for run in runs),
        "regret": fmean(run.regret for run in runs),
        "rounds_per_second": round(fmean(run.rounds / run.seconds for run in runs), 1),
        "latency_ms": {
            f"p{percent}": round(fmean(run.latencies.percentile_ms(percent) for run in runs), 4) for percent in (50, 99)
        },
    }
    if runs[0].drift_every:
        periods = zip(*(run.reward_before_drifts for run in runs), strict=True)
        drifts = zip(*(run.rounds_to_recover for run in runs), strict=True)
        summary["reward_before_drifts"] = [fmean(rewards) for rewards in periods]
        summary["rounds_to_recover"] = [None if None in waits else round(fmean(waits)) for waits in drifts]
    if remote:
        summary["unlogged"] = fmean(run.unlogged for run in runs)
    return summary


def results_table(title: str, summaries: Sequence[Summary]) -> Table:
    table = _table(title, "Accuracy", "Mean\nreward", "Final\nreward", "Regret", "Rounds/s", "p50 ms", "p99 ms")
    for summary in summaries:
        table.add_row(
            Text(summary["policy"]),
            f"{summary['best_arm_rate']:.1%}",
            f"{summary['mean_reward']:.4f}",
            f"{summary['final_reward']:.4f}",
            f"{summary['regret']:,.0f}",
            f"{summary['rounds_per_second']:,.0f}",
            *(f"{milliseconds:.3f}" for milliseconds in summary["latency_ms"].values()),
        )
    return table


def drift_table(summaries: Sequence[Summary]) -> Table:
    table = _table("Drift", "Final reward of each period", f"Rounds back to {RECOVERED_REWARD}")
    for summary in summaries:
        table.add_row(
            Text(summary["policy"]),
            "  ".join(f"{reward:.3f}" for reward in summary["reward_before_drifts"]),
            "  ".join("never" if wait is None else f"{wait:,}" for wait in summary["rounds_to_recover"]),
        )
    return table


def _table(title: str, *headings: str) -> Table:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    table.add_column("Policy", no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table
