"""Says on standard error what a command is doing: in one line that changes on a terminal, or else a line a step."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tracker.cli.console import plain


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty() or os.environ.get("TERM", "dumb") == "dumb":
        yield lambda text: print(f"{plain(text)}...", file=sys.stderr, flush=True)
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        yield lambda text: display.update(task, description=plain(text))
