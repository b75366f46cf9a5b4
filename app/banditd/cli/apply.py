"""`banditd apply`."""

import io
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from banditd.cli import options
from banditd.records.errors import Conflict, Invalid


def apply(
    path: Annotated[
        Path, Argument(metavar="FILE", callback=options.no_url, help="What `banditd dump` wrote, or a config file.")
    ],
    url: options.ServerUrl,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file and show the changes, but make none.")] = False,
    name: Annotated[
        str | None, Option("--as", metavar="NAME", help="Apply the file's only bandit under this name.")
    ] = None,
    retrain: Annotated[
        bool, Option("--retrain", help="Allow a new policy, reward_range or objective, and keep what was learned.")
    ] = False,
    reset: Annotated[
        bool, Option("--reset", help="As --retrain, but discard what was learned if one of the three changes.")
    ] = False,
) -> None:
    """Show how the bandits differ from a file, and then make them as it says.

    A setting that the file leaves out returns to its default. Where it lists arms or campaigns, others are removed.

    A large change is not atomic. If it is interrupted, run it again.
    """
    from banditd.cli.progress import notes_console, progress_bar
    from banditd.offline.connection import connect
    from banditd.offline.logs.upload import limits_from_environment
    from banditd.offline.settings.apply import carry_out, planned
    from banditd.offline.settings.definition import definition_of
    from banditd.service.admin.config_file import read_config_file

    if isinstance(sys.stdout, io.TextIOWrapper):  # An id may have characters that a pipe's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if retrain and reset:
        raise Invalid("--reset discards what was learned, and --retrain keeps it. Give one of them.")
    configs, limits, plans = read_config_file(path), limits_from_environment(), []
    if not configs:
        raise Invalid(f"{path} has no bandit. Each is a table named [bandits.NAME].")
    if name is not None and len(configs) > 1:
        raise Invalid(f"--as takes a file with one bandit, and {path} has {len(configs)}.")
    with connect(url) as client:
        for own_name, config in configs.items():
            try:
                plans.append(plan := planned(client, own_name if name is None else name, definition_of(config)))
                if not plan.is_empty:
                    plan.check(limits)
            except Invalid as error:
                raise Invalid(f"In {path}, bandit {own_name}: {error}", error.code) from None
        for plan in plans:
            print(*plan.lines(), sep="\n", flush=True)
            if plan.reshaped and (retrain or reset):
                print("  What it has learned is discarded." if reset else "  It is retrained on remembered outcomes.")
        for plan in plans:
            if plan.reshaped and not (retrain or reset):
                raise Conflict(
                    f"Changing {' and '.join(plan.reshaped)} takes a new model for {plan.name}. Add --retrain to train "
                    "it on the remembered outcomes, or --reset to discard what it has learned. Nothing was changed.",
                    "would_discard_learning",
                )
        for plan in [plan for plan in plans if not (plan.is_empty or dry_run)]:
            with progress_bar(notes_console(), "Applying", len(plan.arms), transient=True) as advance:
                carry_out(client, plan, "?retrain=true" * retrain + "?reset=true" * reset, limits, advance)
            print(f"Applied to {plan.name}.")
    if dry_run:
        print("This was a dry run, so nothing was changed.")
