"""A person's decisions about issues, cases and runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.cases import case_app
from tracker.cli.console import ProjectName, actor, open_project, say
from tracker.errors import UserError
from tracker.text import clean, count

if TYPE_CHECKING:
    from tracker.models import Case, Issue, Run

app = typer.Typer()
issue_app = typer.Typer(help="Hold, close, reopen and link issues.")
run_app = typer.Typer(help="Read a run, and say what it counts for.")
app.add_typer(issue_app, name="issue")
app.add_typer(run_app, name="run")

Number = Annotated[int, typer.Argument(metavar="ISSUE")]
CaseName = Annotated[str, typer.Argument(metavar="CASE")]
RunId = Annotated[int, typer.Argument(metavar="RUN", help="Its id, from `status --json` or its page.")]
Undo = Annotated[bool, typer.Option("--undo")]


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
    found = [_issue(project, number) for number in numbers]
    from django.db import transaction

    from tracker.actions import issues

    with transaction.atomic():
        for issue in found:
            issues.close(issue, resolution.replace("-", "_"), actor(), reason, _issue(project, of) if of else None)
    say(f"Closed {count(len(found), 'issue')}.")


@issue_app.command()
def reopen(project: ProjectName, number: Number, reason: str = "") -> None:
    """Reopen an issue. It will not close by itself until it is re-armed."""
    issue = _issue(project, number)
    from tracker.actions import issues

    issues.reopen(issue, actor(), reason)
    say(f"Reopened {issue}.")


@issue_app.command()
def rearm(project: ProjectName, number: Number) -> None:
    """Let an issue that a person reopened close on evidence again."""
    issue = _issue(project, number)
    from tracker.actions import issues

    issues.rearm(issue, actor())
    say(f"{issue} may close on evidence.")


@issue_app.command()
def hold(project: ProjectName, number: Number, undo: Undo = False) -> None:
    """Keep an issue open whatever the evidence."""
    issue = _issue(project, number)
    from tracker.actions import issues

    issues.hold(issue, actor(), held=not undo)
    say(f"{issue} is {'on' if issue.held else 'off'} hold.")


@issue_app.command()
def recheck(project: ProjectName, number: Number) -> None:
    """Queue the cases to run again, with a new time budget."""
    issue = _issue(project, number)
    from tracker.actions import evidence

    say(f"Queued {count(evidence.recheck(issue, actor()), 'run')}.")


@issue_app.command()
def link(
    project: ProjectName, number: Number, upstream: Annotated[str, typer.Argument(metavar="OWNER/REPO#N")]
) -> None:
    """Link an issue to its upstream issue, and allow writes there as the project's mode says."""
    repository, _, upstream_number = upstream.partition("#")
    if not upstream_number.isdecimal() or not int(upstream_number):
        raise UserError("Write the upstream issue as OWNER/REPO#NUMBER.")
    issue = _issue(project, number)
    from tracker.actions import issues

    issues.link_upstream(issue, repository, int(upstream_number), actor(), named=True)
    say(f"{issue} links to {issue.upstream_url}.")


@issue_app.command()
def approve_head(project: ProjectName, number: Number, commit: str) -> None:
    """Let a pull request's cases run on its head, given by its full id."""
    issue = _issue(project, number)
    from tracker.actions import issues

    issues.approve_head(issue, commit, actor())
    say(f"Approved {issue.approved_head}.")


@case_app.command()
def approve(project: ProjectName, number: Number, name: CaseName) -> None:
    """Let a reproducer that came with a report run."""
    case = _case(project, number, name)
    from tracker.actions import cases

    if case.reproducer is None:
        raise UserError(f"{case} has no reproducer. Give it one with `allclose case add`.")
    cases.approve(case, case.reproducer.blob_id, actor())
    say(f"Approved {case.reproducer.command or case}.")


@case_app.command()
def waive(project: ProjectName, number: Number, name: CaseName, undo: Undo = False) -> None:
    """Let the issue close without this case."""
    case = _case(project, number, name)
    from tracker.actions import evidence

    evidence.waive(case, actor(), waived=not undo)
    say(f"{case} {'is waived' if case.waived else 'counts'}.")


@case_app.command()
def tolerance(
    project: ProjectName,
    number: Number,
    name: CaseName,
    rtol: Annotated[float, typer.Option()],
    atol: Annotated[float, typer.Option()],
    reason: Annotated[str, typer.Option()],
) -> None:
    """Change a case's tolerance. A pass that depends on the change is never called a fix."""
    case = _case(project, number, name)
    from tracker.actions import cases

    cases.change_tolerance(case, rtol, atol, reason, actor())
    say(f"{case} has rtol {rtol:g} and atol {atol:g}.")


@case_app.command()
def require(
    project: ProjectName,
    number: Number,
    name: CaseName,
    environments: Annotated[list[str] | None, typer.Argument(metavar="[ENVIRONMENT]...")] = None,
) -> None:
    """Choose where a case must pass. With no environment, wherever it has failed."""
    case = _case(project, number, name)
    from tracker.actions import evidence, projects

    chosen = [projects.find_environment(case.issue.project, environment) for environment in environments or []]
    evidence.require_environments(case, chosen, actor())
    say(f"{case} must pass {'on ' + ', '.join(map(str, chosen)) if chosen else 'wherever it has failed'}.")


@run_app.command()
def show(project: ProjectName, run_id: RunId) -> None:
    """Print a run's outcome and log."""
    run = _run(project, run_id)
    tests = f" with the tests of {run.tests_from}" if run.crossed else ""
    say(f"{run.case} at {run.revision}{tests} on {run.environment}, seed {run.seed}: {run.summary}")
    for line in ["Its log was pruned with age."] if run.pruned else run.log.splitlines():
        say(line)
    for line in ["", "How the test has changed:", *run.test_diff.splitlines()] if run.test_diff else []:
        say(line)


@run_app.command()
def void(project: ProjectName, run_id: RunId, reason: str = "", undo: Undo = False) -> None:
    """Make a run count for nothing."""
    run = _run(project, run_id)
    from tracker.actions import evidence

    evidence.void_run(run, reason, actor(), voided=not undo)
    say(f"Run {run.pk} {'is void' if run.voided else 'counts'}.")


@run_app.command()
def accept(project: ProjectName, run_id: RunId) -> None:
    """Accept the way in which a run failed as its case's bug."""
    run = _run(project, run_id)
    from tracker.actions import evidence

    evidence.accept_failure(run, actor())
    say(f"Accepted as the bug of {run.case}: {run.summary}")


def _issue(project_name: str, number: int) -> "Issue":
    project = open_project(project_name)
    from tracker.actions.issues import find_issue

    return find_issue(project, number)


def _case(project_name: str, number: int, name: str) -> "Case":
    if case := _issue(project_name, number).cases.filter(name=clean(name)).first():
        return case
    raise UserError(f"Issue {number} has no case named {name!r}.")


def _run(project_name: str, run_id: int) -> "Run":
    project = open_project(project_name)
    from tracker.models import Run

    if run := Run.with_reported.filter(pk=run_id, case__issue__project=project).first():
        return run
    raise UserError(f"The project {project} has no run {run_id}.")
