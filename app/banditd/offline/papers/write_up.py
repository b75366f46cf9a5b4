"""A paper's results as a Markdown page with its plots."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from banditd.offline.papers.claims import Claim, late_regret, regret_curves, spread
from banditd.offline.papers.figures import plot_eigenvalues, plot_regret
from banditd.offline.papers.trial import Contender, Experiment, Results, Run

_KEY = (
    "Figures are the mean ± the standard deviation of the runs. Each policy meets the same rows under the same "
    'seed. "Within noise" marks a verdict that a shift of two standard errors could reverse.'
)


def write_up(folder: Path, paper: str, results: Results, claims: Sequence[Claim]) -> Path:
    parts = [f"# The {paper} paper", _KEY, "## Claims", _table(["Claim", "Paper", "Ours", "Holds"], claims)]
    for experiment, by_contender in results.items():
        image = f"{paper}-{experiment.name}.png"
        plot_regret(folder / image, experiment, by_contender)
        parts += [f"## {experiment.title}", f"![Regret]({image})", _results_table(experiment, by_contender)]
        for contender, runs in by_contender.items():
            if contender.watched_arms:
                image = f"{paper}-eigenvalues.png"
                plot_eigenvalues(folder / image, contender, runs)
                parts += ["## Figure 3: the largest posterior eigenvalue", f"![Eigenvalues]({image})"]
    page = folder / f"{paper}.md"
    page.write_text("\n\n".join(parts) + "\n", "utf-8")
    return page


def _results_table(experiment: Experiment, results: Mapping[Contender, Sequence[Run]]) -> str:
    reference = experiment.reference_reward
    regret = f"Regret at {experiment.rounds:,}" + ("" if reference is None else f" against {reference:.0%}")
    late = "Regret in the last fifth" if reference is None else "Mistakes in the last fifth"
    rows = [
        (
            contender.name,
            str(len(runs)),
            spread(regret_curves(experiment, runs)[:, -1]),
            spread(late_regret(runs)),
            spread([run.final_reward for run in runs], ".3f"),
            spread([run.cpu_seconds for run in runs], ".1f"),
        )
        for contender, runs in results.items()
    ]
    return _table(["Policy", "Runs", regret, late, "Final reward", "CPU seconds a run"], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
