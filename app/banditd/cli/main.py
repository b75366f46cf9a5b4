"""Wires the commands together. Each command imports what it needs when it runs, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from banditd.cli.apply import apply
from banditd.cli.arms import arms
from banditd.cli.demo import demo
from banditd.cli.dump import dump
from banditd.cli.evaluate import evaluate
from banditd.cli.export import export
from banditd.cli.import_ import import_
from banditd.cli.replay import replay
from banditd.cli.report import report
from banditd.cli.reproduce import reproduce
from banditd.cli.serve import serve
from banditd.cli.status import status
from banditd.records.errors import BanditdError

app = typer.Typer(
    help="A self-hosted contextual-bandit decision service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
app.command()(serve)
app.command()(status)
app.command()(report)
app.command()(demo)
app.command()(replay)
app.command()(reproduce)
app.command()(export)
app.command()(evaluate)
app.command("import")(import_)
app.command()(arms)
app.command()(dump)
app.command()(apply)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"banditd {version('banditd')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the flags that come before a command."""


def main() -> None:
    try:
        app(prog_name="banditd")
    except BanditdError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
