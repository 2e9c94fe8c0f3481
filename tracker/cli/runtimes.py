"""`runtime`: following other runtimes, and one case across them."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.base.errors import UserError
from tracker.base.text import clean, count, figure
from tracker.cli.console import AsJson, IssueNumber, ProjectName, actor, load_issue, load_project, print_json, say
from tracker.cli.environment_options import (
    BuildVariables,
    Device,
    Options,
    Packages,
    Paths,
    Python,
    Sandbox,
    Secrets,
    Variables,
    given_environment,
)
from tracker.cli.projects import Branch, Build, GitHub, Incremental, NightlyIndex, Pre, Since, source_of
from workers.harness.summary import cosine_text

if TYPE_CHECKING:
    from tracker.investigations.runtimes.results import Line
    from tracker.models import Project

runtime_app = typer.Typer(name="runtime", help="Run a project's model cases on other runtimes too, and compare them.")

RuntimeName = Annotated[str, typer.Argument(metavar="RUNTIME", show_default=False)]
HEADINGS = ("runtime", "revision", "outcome", "max diff", "cosine", "last change")


@runtime_app.command("add")
def add_runtime(
    context: typer.Context,
    project_name: ProjectName,
    name: RuntimeName,
    git: Annotated[str | None, typer.Option(metavar="URL", help="Follow a branch of this repository.")] = None,
    pypi: Annotated[str | None, typer.Option(metavar="PACKAGE", help="Follow the releases of this package.")] = None,
    history: Annotated[
        int | None,
        typer.Option(metavar="N", help="Run on this many of its newest revisions. By default 10, or 1 with --build."),
    ] = None,
    branch: Branch = None,
    build: Build = None,
    incremental: Incremental = None,
    since: Since = None,
    pre: Pre = None,
    nightly_index: NightlyIndex = None,
    github: GitHub = None,
    backend: Annotated[str | None, typer.Option(help="By default, the one that is named as the runtime is.")] = None,
    device: Device = None,
    python: Python = None,
    options: Options = None,
    variables: Variables = None,
    build_variables: BuildVariables = None,
    secrets: Secrets = None,
    paths: Paths = None,
    packages: Packages = None,
    sandbox: Sandbox = None,
) -> None:
    """Follow a runtime. With --pypi or --git it becomes a new project; with neither, RUNTIME names one that exists."""
    project = load_project(project_name)
    from tracker.investigations.runtimes import following
    from tracker.issues.projects import find_project
    from tracker.models import Environment, Project

    given = {"branch": branch, "build_command": build, "incremental": incremental, "since": since}
    given |= {"pre_releases": pre, "nightly_index": nightly_index, "github_repository": github}
    details = {key: value for key, value in given.items() if value is not None}
    settings = given_environment(context)
    if git is not None or pypi is not None:
        runtime = Project(name=name, **source_of(git, pypi), **details)
        followed = following.add_runtime(project, runtime, Environment(**{"backend": ""} | settings), history)
        say(f"Added the project {runtime}, with {count(runtime.revisions.count(), 'revision')}.")
    elif details or settings:
        raise UserError("Give --pypi PACKAGE or --git URL. To change a runtime, use `project set` and `env set` on it.")
    else:
        followed = following.follow(project, find_project(name), history)
    newest = "revision" if followed.history == 1 else f"{followed.history} revisions"
    say(f"The model cases of {project} also run on the newest {newest} of {followed.runtime}.")


@runtime_app.command("list")
def list_runtimes(project_name: ProjectName, as_json: AsJson = False) -> None:
    """List the runtimes that a project follows, with the outcomes on their newest revisions."""
    project = load_project(project_name)
    from tracker.investigations.runtimes.results import describe_followings

    if as_json:
        print_json({"runtimes": describe_followings(project)})
    elif project.followings.exists():
        print_runtimes(project)
    else:
        say(f"{project} follows no runtime. Follow one with `allclose runtime add`.")


@runtime_app.command("remove")
def remove_runtime(project_name: ProjectName, name: RuntimeName) -> None:
    """Stop following a runtime, and delete this project's results there."""
    project = load_project(project_name)
    from tracker.investigations.runtimes.following import find_following, unfollow

    unfollow(find_following(project, name))
    say(f"{project} no longer follows {name}. That project stays, until `allclose project delete {name}`.")


@runtime_app.command("show")
def show_runtimes(project_name: ProjectName, number: IssueNumber, as_json: AsJson = False) -> None:
    """Show each model case of an issue across the runtimes. --json adds each one's history."""
    issue = load_issue(project_name, number)
    from tracker.investigations.runtimes.results import describe_line, lines_of

    cases = list(issue.cases.all())
    lines = lines_of(issue.project, cases)
    shown = [case for case in cases if lines[case.pk]]
    if as_json:
        listed = [{"name": case.name, "runtimes": list(map(describe_line, lines[case.pk]))} for case in shown]
        print_json({"cases": listed})
        return
    for case in shown:
        say(case.name)
        _print_table(lines[case.pk])
    if not shown:
        say(f"Nothing of {issue} runs elsewhere. That takes an approved ONNX model, and `allclose runtime add`.")


@runtime_app.command("track")
def track_failure(
    project_name: ProjectName,
    number: IssueNumber,
    case_name: Annotated[str, typer.Argument(metavar="CASE")],
    name: RuntimeName,
) -> None:
    """Make an issue of the runtime from a case that has failed there."""
    issue = load_issue(project_name, number)
    from tracker.investigations.runtimes.following import find_following, track

    if not (case := issue.cases.filter(name=clean(case_name)).first()):
        raise UserError(f"Issue {number} has no case named {case_name!r}.")
    copy = track(case, find_following(issue.project, name), actor(), may_publish=True)
    say(f"{case} is tracked as {copy.issue}. `allclose verify {name}` runs it.")


def print_runtimes(project: "Project") -> None:
    from tracker.investigations.runtimes.results import describe_followings
    from tracker.models import Revision

    for each in describe_followings(project):
        say(f"{each['runtime']} at {Revision(name=each['revision'])}: {_tally(each)}")


def _tally(described: dict[str, Any]) -> str:
    counts = described["outcomes"] | {"queued": described["queued"]}
    return ", ".join(f"{times:,} {word}" for word, times in counts.items() if times) or "no results yet"


def _print_table(lines: "list[Line]") -> None:
    rows = [HEADINGS, *map(_row, lines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("    " + "  ".join(map(str.ljust, row, widths)).rstrip())
    for line in lines:
        if line.newest and line.newest.trouble:
            say(f"    {line}: {line.newest.trouble}")
        if line.tracked_as:
            say(f"    Tracked as {line.tracked_as.issue}.")


def _row(line: "Line") -> tuple[str, ...]:
    if (newest := line.newest) is None:
        return str(line), "", "queued" if line.queued else "not run", "", "", ""
    difference = "" if newest.max_abs_diff is None else figure(newest.max_abs_diff)
    cosine = "" if newest.cosine is None else cosine_text(newest.cosine)
    return str(line), str(newest.revision), newest.outcome, difference, cosine, line.change_text
