"""Runs a check on this machine's database, with or without `serve`."""

import sys
import time

from tracker.base.errors import UserError
from tracker.cli.checks.order import Order, Result
from tracker.cli.checks.progress import Progress
from tracker.cli.console import actor
from tracker.cli.narration import SECONDS_BETWEEN_LOOKS, Narrator
from tracker.investigations import trials
from tracker.investigations.trial_lines import lines_of
from tracker.models import Issue, Person, Project, Trial
from tracker.ops.checks import TRIALS, Telling
from tracker.security.redaction import Redactor
from tracker.server.foreground import run_trial


def run_here(project: Project, order: Order, issue: Issue | None = None) -> Result:
    """Whoever has the command line is a maintainer, and approves the commit by naming it."""
    telling = Telling(project, Redactor(Person(role=Person.Role.MAINTAINER)))
    with order.asking():
        trial = trials.ask_for_ref(project, order.ref, actor(), issue)
    try:
        trials.approve(trial, trial.revision.name if order.approve is None else order.approve, actor())
        _run(trial, order, telling)
    except (UserError, KeyboardInterrupt):
        trials.withdraw(trial, f"{actor()} stopped waiting for it.")
        raise
    trial = TRIALS.get(pk=trial.pk)
    return Result(telling.in_detail(trial), [telling.case(line) for line in lines_of(trial)])


def _run(trial: Trial, order: Order, telling: Telling) -> None:
    narrator, looked_at = Narrator(trial.project, sys.stderr), time.monotonic()
    progress = Progress(narrator.screen.say)

    def on_step() -> None:
        nonlocal looked_at
        if order.seconds_left <= 0:
            raise UserError("The time is up, and the check has not finished.")
        if time.monotonic() - looked_at >= SECONDS_BETWEEN_LOOKS:
            narrator.tell_builds()
            progress.tell(telling.in_detail(TRIALS.get(pk=trial.pk)))
            looked_at = time.monotonic()

    progress.tell(telling.in_detail(trial))
    try:
        run_trial(trial, on_step)
        narrator.tell_builds()
    finally:
        narrator.screen.erase_footer()
