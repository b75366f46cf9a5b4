"""What the load scripts share on the command line: options, and Markdown tables."""

import argparse
import math
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

import httpx

from banditd.records.errors import BanditdError

Row = dict[str, object]
Part = Callable[[argparse.Namespace], None]


class Failed(Exception):
    """The measurement could not be made."""


def bounded(kind: type, lowest: float, highest: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        if not (lowest <= value <= highest and math.isfinite(value)):
            raise argparse.ArgumentTypeError(f"expected a number from {lowest:g} to {highest:g}")
        return value

    return number


def new_parser(description: str | None, parts: Iterable[str] = ()) -> argparse.ArgumentParser:
    class Formatter(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
        pass

    parser = argparse.ArgumentParser(description=description, formatter_class=Formatter)
    if choices := list(parts):
        parser.add_argument("--only", nargs="+", choices=choices, default=choices, help="the parts to run")
    return parser


def run_parts(parts: Mapping[str, Part], options: argparse.Namespace) -> None:
    for name in options.only:
        parts[name](options)


def run_script(main: Callable[[], None]) -> None:
    # The servers are in process groups of their own, so a signal must unwind the stack to stop them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        main()
    except (Failed, BanditdError, httpx.TransportError) as error:
        sys.exit(f"Stopped: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(column, "")) for column in columns] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
