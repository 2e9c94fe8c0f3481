"""`issue` and `run`: a person's decisions about issues and their runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import IssueNumber, ProjectName, Undo, actor, load_issue, load_project, say

if TYPE_CHECKING:
    from tracker.models import Run

issue_app = typer.Typer(name="issue", help="Hold, close, reopen and link issues.")
run_app = typer.Typer(name="run", help="Read or repeat a run, and say what it counts for.")

RunId = Annotated[int, typer.Argument(metavar="RUN", help="Its id, from `status --json` or its page.")]


@issue_app.command()
def close(
    project: ProjectName,
    numbers: Annotated[list[int], typer.Argument(metavar="ISSUE...")],
    resolution: Annotated[
        str, typer.Option("--as", help="fixed, tolerance-accepted, obsolete, not-reproducible or duplicate.")
    ],
    of: Annotated[int | None, typer.Option(metavar="ISSUE", help="What it is a duplicate of.")] = None,
    reason: str = "",
) -> None:
    """Close issues by hand."""
    found = [load_issue(project, number) for number in numbers]
    from django.db import transaction

    from tracker.issues import actions

    with transaction.atomic():
        for issue in found:
            actions.close(issue, resolution.replace("-", "_"), actor(), reason, load_issue(project, of) if of else None)
    say(f"Closed {count(len(found), 'issue')}.")


@issue_app.command()
def reopen(project: ProjectName, number: IssueNumber, reason: str = "") -> None:
    """Reopen an issue. It will not close by itself until it is re-armed."""
    issue = load_issue(project, number)
    from tracker.issues import actions

    actions.reopen(issue, actor(), reason)
    say(f"Reopened {issue}.")


@issue_app.command()
def rearm(project: ProjectName, number: IssueNumber) -> None:
    """Let an issue that a person reopened close on evidence again."""
    issue = load_issue(project, number)
    from tracker.issues import actions

    actions.rearm(issue, actor())
    say(f"{issue} may close on evidence.")


@issue_app.command()
def hold(project: ProjectName, number: IssueNumber, undo: Undo = False) -> None:
    """Keep an issue open whatever the evidence."""
    issue = load_issue(project, number)
    from tracker.issues import actions

    actions.hold(issue, actor(), held=not undo)
    say(f"{issue} is {'on' if issue.held else 'off'} hold.")


@issue_app.command()
def recheck(project: ProjectName, number: IssueNumber) -> None:
    """Queue the cases to run again, with a new time budget."""
    issue = load_issue(project, number)
    from tracker.issues import cases

    say(f"Queued {count(cases.recheck(issue, actor()), 'run')}.")


@issue_app.command()
def link(
    project: ProjectName, number: IssueNumber, upstream: Annotated[str, typer.Argument(metavar="OWNER/REPO#N")]
) -> None:
    """Link an issue to its upstream issue, and allow writes there as the project's mode says."""
    repository, _, upstream_number = upstream.partition("#")
    if not upstream_number.isdecimal() or not int(upstream_number):
        raise UserError("Write the upstream issue as OWNER/REPO#NUMBER.")
    issue = load_issue(project, number)
    from tracker.issues import actions

    actions.link_upstream(issue, repository, int(upstream_number), actor(), named=True)
    say(f"{issue} links to {issue.upstream_url}.")


@issue_app.command()
def approve_head(project: ProjectName, number: IssueNumber, commit: str) -> None:
    """Let a pull request's cases run on its head, given by its full id."""
    issue = load_issue(project, number)
    from tracker.issues import actions

    actions.approve_head(issue, commit, actor())
    say(f"Approved {issue.approved_head}.")


@run_app.command()
def show(project: ProjectName, run_id: RunId) -> None:
    """Print a run's outcome and log."""
    run = _load_run(project, run_id)
    tests = f" with the tests of {run.tests_from}" if run.crossed else ""
    say(f"{run.case} at {run.revision}{tests} on {run.environment}, seed {run.seed}: {run.summary}")
    for line in ["Its log was pruned with age."] if run.pruned else run.log.splitlines():
        say(line)
    if run.test_diff:
        for line in ["", "How the test has changed:", *run.test_diff.splitlines()]:
            say(line)


@run_app.command()
def repeat(project: ProjectName, run_id: RunId) -> None:
    """Run it again as it ran, and print its log and figures. Nothing is recorded."""
    run = _load_run(project, run_id)
    from tracker.server.foreground import repeat_run
    from workers.harness.summary import figures_line, output_line, worst_output

    result = repeat_run(run)
    for line in result.log.splitlines():
        say(line)
    for output in [each for each in result.outputs if each.outcome != "pass"] or result.outputs:
        say(f"    {output_line(output.model_dump())}")
    elementwise = (worst_output(result.model_dump()["outputs"]) or {}).get("elementwise", True)
    figures = figures_line({**result.figures.model_dump(), "elementwise": elementwise}) if result.figures else ""
    say(": ".join(filter(None, [result.outcome, figures])))
    if result.reason:
        say(f"    {result.reason}")
    say(f"Run {run.pk} was {run.summary}")


@run_app.command()
def void(project: ProjectName, run_id: RunId, reason: str = "", undo: Undo = False) -> None:
    """Make a run count for nothing."""
    run = _load_run(project, run_id)
    from tracker.issues import cases

    cases.void_run(run, reason, actor(), voided=not undo)
    say(f"Run {run.pk} {'is void' if run.voided else 'counts'}.")


@run_app.command()
def accept(project: ProjectName, run_id: RunId) -> None:
    """Accept the way in which a run failed as its case's bug."""
    run = _load_run(project, run_id)
    from tracker.issues import cases

    cases.accept_failure(run, actor())
    say(f"Accepted as the bug of {run.case}: {run.summary}")


def _load_run(project_name: str, run_id: int) -> "Run":
    project = load_project(project_name)
    from tracker.models import Run

    if run := Run.with_reported.filter(pk=run_id, case__issue__project=project).first():
        return run
    raise UserError(f"The project {project} has no run {run_id}.")
