"""`banditd reproduce`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from banditd.records.errors import Invalid


def reproduce(
    paper: Annotated[Literal["committee", "deep"], Argument(help="Whose experiments to run.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write. The runs already in it are reused.")],
    runs: Annotated[int, Option(min=1, max=1000, metavar="R", help="Runs of each policy, with seeds from 0.")] = 4,
    rounds: Annotated[
        int | None, Option(min=100, max=10**12, metavar="N", help="Rounds a run.", show_default="the paper's")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Runs at once.", show_default="one a core")] = None,
) -> None:
    """Run a paper's experiments, and write their plots and tables."""
    from banditd.offline.papers import committee, deep
    from banditd.offline.papers.runner import gather, usable_cores
    from banditd.offline.papers.write_up import write_up

    chosen = {"committee": committee, "deep": deep}[paper]
    experiments = chosen.experiments(rounds or chosen.ROUNDS)
    try:
        (out / "runs").mkdir(parents=True, exist_ok=True)
        results = gather(experiments, runs, out / "runs", jobs or usable_cores(), partial(print, file=sys.stderr))
        print(write_up(out, paper, results, chosen.claims(results)))
    except OSError as error:
        raise Invalid(f"Cannot use {error.filename or out}: {error.strerror}.") from None
