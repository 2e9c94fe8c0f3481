"""`build log`, which prints a build's log, or follows it as it grows."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.terminal import as_shown
from tracker.base.text import count
from tracker.cli.console import ProjectName, load_project, say

if TYPE_CHECKING:
    from tracker.models import LiveBuild

build_app = typer.Typer(name="build", help="Read a build's log, also while it is under way.")

SECONDS_BETWEEN_LOOKS = 0.5


@build_app.command()
def log(
    project_name: ProjectName,
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="By default, the newest build's.")] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="Only a build for this environment.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the build ends.")] = False,
) -> None:
    """Print the log of the build that is under way, or else of the last one."""
    project = load_project(project_name)
    from tracker.cli.build_progress import ending_line, finished_line, progress_line
    from tracker.issues.projects import find_environments
    from tracker.jobs.building import distinct, under_way
    from tracker.jobs.revisions import find_revision, stored_revision
    from tracker.models import Build

    wanted: dict[str, object] = {"environment__project": project}
    if revision:
        wanted["revision"] = stored_revision(project, revision) or find_revision(project, revision)
    if env:
        [wanted["environment"]] = find_environments(project, [env])
    if live := next(iter(distinct(under_way(**wanted))), None):
        say(progress_line(live))
        _print_lines(live, printed=0)
        if follow:
            say(ending_line(_follow(live)))
    elif last := Build.objects.filter(**wanted).order_by("-finished_at").first():
        say(finished_line(last))
        for line in as_shown(last.log).splitlines() or ["It printed nothing, or its log was pruned with age."]:
            say(line)
    else:
        raise UserError(f"{project} has no build{f' of {revision}' if revision else ''}{f' on {env}' if env else ''}.")


def _follow(build: "LiveBuild") -> "LiveBuild":
    """Gives the build as it ended."""
    from tracker.jobs.building import live_builds

    while build.is_under_way:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        if (newer := live_builds().filter(pk=build.pk).first()) is None:
            break
        _print_lines(newer, build.lines)
        build = newer
    return build


def _print_lines(build: "LiveBuild", printed: int) -> None:
    lines, new = build.log.splitlines(), build.lines - printed
    if new > len(lines):
        say(f"[allclose: {count(new - len(lines), 'line')} left out]")
    for line in lines[-new:] if new else []:
        say(line)
