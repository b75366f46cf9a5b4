"""`banditd replay`."""

import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from banditd.cli import options
from banditd.records.config import DEFAULT_POLICY, BanditConfig
from banditd.records.errors import Invalid, quoted

_MOST_ROUNDS = 10**12
_LARGEST_BATCH = 100_000


def replay(
    stream: Annotated[
        str,
        Argument(
            metavar="STREAM",
            callback=options.no_url,
            help="A stream's name, or a table with --label. covertype-sample needs no download.",
        ),
    ],
    policies: Annotated[
        list[str] | None,
        Option("--policy", metavar="NAME", help="Repeat it to compare policies.", show_default=DEFAULT_POLICY),
    ] = None,
    settings: options.Assignments = None,
    rounds: Annotated[
        int | None,
        Option(
            min=1,
            max=_MOST_ROUNDS,
            metavar="N",
            help="Rounds a run. The data repeats if it has fewer rows.",
            show_default="one pass",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the first run.")] = 0,
    runs: Annotated[int, Option(min=1, metavar="R", help="Runs to average, with seeds from S up.")] = 1,
    drift_every: Annotated[
        int | None,
        Option(
            min=1,
            max=_MOST_ROUNDS,
            metavar="N",
            help="Simulate change: every N rounds, each class moves to the next arm.",
        ),
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            min=1,
            max=_LARGEST_BATCH,
            metavar="N",
            help="Decide N rounds, then learn from them. With --url, call the batch routes.",
            show_default="grows from 1 to 64",
        ),
    ] = None,
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Play a CSV, TSV, Parquet or JSON lines file, with this column as the class."),
    ] = None,
    no_shuffle: Annotated[bool, Option("--no-shuffle", help="Play a file's rows in their order.")] = False,
    ignore: options.Ignored = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    lists: options.Lists = None,
    decimal: options.Decimal = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Play against this server, on a new bandit.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the curves: .png, .svg or .pdf.")] = None,
    as_json: options.JsonLines = False,
) -> None:
    """Play a data set as a bandit problem, and report reward, regret and latency."""
    from rich.console import Console

    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.connection import connect
    from banditd.offline.policy_flags import configs_for
    from banditd.offline.replay import report
    from banditd.offline.replay.player import LocalPlayer, Player
    from banditd.offline.replay.remote_player import RemotePlayer
    from banditd.offline.replay.run import run
    from banditd.offline.streams.registry import STREAMS, load_stream

    configs = configs_for(policies or [], settings or [])
    if plot:
        from banditd.offline.replay import plot as curves

        curves.check_destination(plot)
    notes = notes_console()
    results, summaries = {}, []

    with ExitStack() as stack:
        client = None if url is None else stack.enter_context(connect(url))

        def make_player(config: BanditConfig, seed: int) -> Player:
            if client is None:
                return LocalPlayer(config, seed, batch)
            player = RemotePlayer(client, config, batch)
            notes.print(f"Created the bandit {player.bandit}. It stays on the server until you delete it.")
            return player

        if label is None:
            if stream not in STREAMS and os.path.isfile(stream):
                raise Invalid(f"To play the file {quoted(stream)}, name its column of classes with --label COLUMN.")
            if no_shuffle or ignore or categorical or numeric or lists or decimal:
                raise Invalid("--no-shuffle and the flags for columns are for a file, given with --label COLUMN.")
            source = load_stream(stream)
        else:
            from banditd.offline.streams.table import TableStream

            source = TableStream(
                Path(stream),
                label,
                shuffle=not no_shuffle,
                ignore=ignore or (),
                categorical=categorical or (),
                numeric=numeric or (),
                lists=lists or (),
                decimal=decimal,
            )
            notes.print(source.describe())
        rounds = rounds or source.length
        play = partial(run, source, rounds=rounds, drift_every=drift_every, make_player=make_player)
        for config in configs:
            name = config.policy.name
            with progress_bar(notes, name, rounds * runs) as advance:
                results[name] = [play(config, seed=seed + at, advance=advance) for at in range(runs)]
            if unlogged := sum(score.unlogged for score in results[name]):
                notes.print(f"The server did not log {unlogged:,} decisions, so they got no reward.")
            summaries.append(report.summarise(name, results[name], remote=client is not None))
            if as_json:
                print(json.dumps(summaries[-1]), flush=True)

    title = f"{stream}, {rounds:,} rounds" + (f", mean of {runs} runs" if runs > 1 else "")
    if not as_json:
        Console().print(report.results_table(title + (", over HTTP" if url else ""), summaries))
        if drift_every:
            Console().print(report.drift_table(summaries))
    if plot:
        curves.plot(plot, title, results)
