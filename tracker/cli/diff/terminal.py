"""What the terminal shows: the progress, and then the summary."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from tracker.cli.console import plain
from tracker.cli.diff.summary import LABEL_WIDTH, Fact, causes, headline, next_steps, outputs, reduction, setup, tone

if TYPE_CHECKING:
    from tracker.cli.diff.comparison import Comparison

COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """On standard error: in one line that changes on a terminal, and otherwise in a line for each step."""
    if not sys.stderr.isatty() or os.environ.get("TERM", "dumb") == "dumb":
        yield lambda text: print(f"{plain(text)}...", file=sys.stderr, flush=True)
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        yield lambda text: display.update(task, description=plain(text))


def show(comparison: "Comparison") -> None:
    verdict = typer.style(f"{comparison.outcome.upper()}:", COLOURS[tone(comparison)], bold=True)
    _print(f"{verdict} {plain(headline(comparison))}")
    written = [*reduction(comparison), *([Fact("Report", str(comparison.report))] if comparison.report else [])]
    _print()
    for fact in (*setup(comparison), *outputs(comparison), *causes(comparison), *written):
        _print_fact(fact)
    for step in next_steps(comparison):
        _print(f"\n{step.purpose}:")
        for command in step.commands:
            _print(f"  {plain(command)}")


def _print_fact(fact: Fact) -> None:
    """Wrapped only for a person, so that a script finds each fact on one line."""
    indent = " " * (2 + LABEL_WIDTH)
    width = max(shutil.get_terminal_size().columns - len(indent), 20) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(plain(fact.text), width, break_long_words=False, break_on_hyphens=False)
    _print(typer.style(f"  {fact.label:{LABEL_WIDTH}}", dim=True) + f"\n{indent}".join(lines))


def _print(text: str = "") -> None:
    typer.echo(text, color=False if os.environ.get("NO_COLOR") else None)
