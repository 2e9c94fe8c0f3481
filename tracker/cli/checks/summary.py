"""A finished check in words and a table."""

import shutil
import sys
from collections import defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tracker.base.text import clean, count
from tracker.cli.checks.order import Result
from tracker.cli.console import plain, say
from tracker.investigations.check_answers import Check, CheckedCase, CheckedRun

COLOURS = {"broke": "bold red", "worse": "red", "fixed": "green", "better": "green"}
LONGEST_CELL = 100
NAMES_SHOWN = 3
UNWRAPPED = 10_000  # columns, so that a script finds each case on one line


def print_summary(result: Result) -> None:
    check, cases = result
    if failure_of(check):
        return
    head = f"{check.branch} at {(check.base or '')[:10]}"
    say(f"{'Tried' if check.issue else 'Checked'} {subject_of(check)}, merged into {head}: {check.summary}")
    if check.merge == check.base:
        say(f"The merge changes nothing, so {check.branch} was compared with itself.")
    # A try has few cases, and one that still fails is its news.
    compared = [case for case in cases if case.change != "not compared"]
    listed = [case for case in compared if check.issue or case.change != "same" or case.note]
    has_several = len({case.environment for case in cases}) > 1
    if listed:
        say()
        _print_table(listed, has_several)
    say()
    _print_notes([case for case in listed if case.note], has_several)
    _print_notes([case for case in cases if case.change == "not compared"], has_several, "Not compared: ")
    for issue in check.would_fix:
        say(f"It would fix #{issue.number}: {issue.title}")
    if not check.issue:
        say(_conclusion(cases, compared))


def failure_of(check: Check) -> str:
    """Why the check says nothing about the ref, if it does not."""
    if check.verdict in ("passed", "broke"):
        return ""
    what = "was cancelled" if check.verdict == "cancelled" else "has no result"
    return f"The {'try' if check.issue else 'check'} of {subject_of(check)} {what}. {check.problem or ''}".rstrip()


def subject_of(check: Check) -> str:
    return check.commit[:10] if check.commit.startswith(check.ref) else f"{check.ref} at {check.commit[:10]}"


def label_of(case: CheckedCase) -> str:
    return f"#{case.issue} {case.name}"


def text_of(run: CheckedRun | None) -> str:
    return run.summary if run else "not run"


def _conclusion(cases: list[CheckedCase], compared: list[CheckedCase]) -> str:
    if broken := {case.case for case in cases if case.change == "broke"}:
        return f"It breaks {count(len(broken), 'case')}."
    left = len(cases) - len(compared)
    return (
        f"No break was found, but {left:,} of {len(cases):,} could not be compared." if left else "It breaks no case."
    )


def _print_table(cases: list[CheckedCase], with_environments: bool) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("Change", "Case", *["Environment"] * with_environments, "Before", "After"):
        table.add_column(title, overflow="fold", no_wrap=title == "Change")
    for case in cases:
        names = [label_of(case), *[case.environment] * with_environments]
        sides = [clean(plain(text_of(run)), LONGEST_CELL) for run in (case.before, case.after)]
        cells = [Text(plain(text)) for text in (*names, *sides)]
        table.add_row(Text(plain(case.change), COLOURS.get(case.change, "")), *cells)
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else UNWRAPPED)
    with console.capture() as drawn:
        console.print(table)
    for line in drawn.get().splitlines():
        print(line.rstrip())


def _print_notes(cases: list[CheckedCase], with_environments: bool, lead: str = "") -> None:
    """Each note once, under the cases that share it."""
    by_note = defaultdict(list)
    for case in cases:
        by_note[case.note].append(label_of(case) + f" on {case.environment}" * with_environments)
    for note, names in by_note.items():
        more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
        say(f"{lead}{', '.join(names[:NAMES_SHOWN])}{more}:")
        say(f"    {note}")
