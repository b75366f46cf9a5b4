"""Notes and progress go to standard error, which leaves standard output to the results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def notes_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(
    console: Console, title: str, total: int | None, *, transient: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances it."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, refresh_per_second=2, redirect_stdout=False, transient=transient
    ) as progress:
        yield partial(progress.advance, progress.add_task(title, total=total))
