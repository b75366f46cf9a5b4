"""`banditd evaluate`."""

import gc
import json
from contextlib import nullcontext
from typing import Annotated

from typer import Option

from banditd.cli import options


def evaluate(
    path: options.LogFile,
    policies: Annotated[
        list[str] | None,
        Option(
            "--policy",
            metavar="NAME",
            help="A policy, or arm:ID for one arm always. Repeatable.",
            show_default="auto and uniform",
        ),
    ] = None,
    settings: options.Assignments = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the models and of the rows' order.")] = 0,
    objective: Annotated[
        str | None,
        Option(metavar="WEIGHTS", help="Weigh an export's metrics anew, as in revenue=1,unsubscribe=-20."),
    ] = None,
    worth: Annotated[bool, Option("--worth", help="Count each reward times its arm's value, less its cost.")] = False,
    as_json: options.JsonLines = False,
    arm: options.ArmColumn = "arm",
    reward: options.RewardColumn = "reward",
    propensity: options.PropensityColumn = None,
    position: options.PositionColumn = None,
    arms: options.ArmsColumn = None,
    ignore: options.Ignored = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    lists: options.Lists = None,
    decimal: options.Decimal = None,
    blank_reward: options.BlankReward = None,
    time: options.TimeColumn = None,
    timezone: options.Zone = None,
    dates: options.Dates = None,
    keep_order: options.KeepOrder = False,
) -> None:
    """Estimate from a log what other policies would have earned."""
    from rich.console import Console

    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.evaluation import report, run
    from banditd.offline.evaluation.candidates import candidates_for
    from banditd.offline.logs.columns import Columns
    from banditd.offline.logs.drawn import DrawnLog
    from banditd.offline.logs.order import in_fair_order
    from banditd.offline.logs.reader import open_log
    from banditd.offline.logs.reweighed import ReweighedLog, WorthLog, parse_objective, silence_in
    from banditd.offline.logs.survey import survey

    candidates, notes = candidates_for(policies or [], settings or [], seed), notes_console()
    columns = Columns(
        arm, reward, propensity, position, arms, ignore or (), categorical or (), decimal, numeric or (), blank_reward
    )._replace(lists=lists or (), time=time, zone=options.zone(timezone), date_order=dates)
    # Without this, each garbage collection during the pass would scan every object that the imports created.
    gc.freeze()
    with notes.status("Checking the log"):
        drawn = DrawnLog(open_log(path, columns))
        reweighed = None if objective is None else ReweighedLog(drawn, parse_objective(objective), silence_in(drawn))
        log = WorthLog(reweighed or drawn) if worth else reweighed or drawn
        found = survey(log)
        if reweighed:
            reweighed.check_names(every=True)
    notes.print(f"Read {found.rows:,} rows.", *log.notes(), sep="\n")
    run.require_propensities(log, found)
    order = nullcontext(log) if keep_order else in_fair_order(log, found, seed)
    with progress_bar(notes, "Evaluating", found.rows) as advance, order as ordered:
        results = run.evaluate(ordered, found, candidates, seed, advance)
    summaries = [report.summarise(result, found) for result in results]
    if as_json:
        print(*map(json.dumps, summaries), sep="\n")
    else:
        for part in report.as_text(summaries):
            Console().print(part)
