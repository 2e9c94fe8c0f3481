"""What the terminal says of builds, while they are under way and as they end."""

from collections.abc import Iterable, Iterator

from django.db.models import QuerySet
from django.utils import timezone

from tracker.base.terminal import as_shown
from tracker.base.text import clean, duration
from tracker.cli.console import plain
from tracker.jobs.building import distinct, live_builds, under_way
from tracker.models import Build, LiveBuild, Project
from workers.protocol import BuildEnding
from workers.shared.build_logs import error_lines

# In a file, the gap between a build's lines is half its age, within these bounds.
SHORTEST_GAP, LONGEST_GAP = 10, 120
LINES_IN_FOOTER = 5  # of the logs, shared among the builds
LINES_OF_A_FAILURE = 3
LONGEST_LINE = 200


def progress_line(build: LiveBuild) -> str:
    where = f"{build.runner} ({build.environment})"
    state = ", ".join(filter(None, [build.timing, build.worry]))
    return f"{build.environment.project} {build} is {build.activity} on {where}: {state}"


def finished_line(build: Build) -> str:
    project = build.revision.project
    if not build.succeeded:
        return f"{project} {build.revision} does not {'build' if project.branch else 'install'}"
    return f"{project} {build.revision} {'built' if project.branch else 'installed'} in {build.seconds:.1f} s"


def ending_line(build: LiveBuild) -> str:
    what = f"The {build.noun} of {build.environment.project} {build}"
    if build.is_waiting:
        return f"{what} no longer waits"
    endings = {BuildEnding.BUILT.value: "took", BuildEnding.FAILED.value: "failed after"}
    return f"{what} {endings.get(build.ending, 'was cut short after')} {duration(build.seconds)}"


def quoted(lines: Iterable[str]) -> list[str]:
    masked = map(plain, filter(str.strip, lines))  # before they are cut, which could leave half a secret
    return [f"    {clean(line, LONGEST_LINE)}" for line in masked]


def glimpse(build: LiveBuild, lines: int = 1) -> list[str]:
    return [progress_line(build), *quoted(build.log.rstrip().splitlines()[-lines:])]


def _cause(log: str) -> list[str]:
    log = as_shown(log).strip()
    return quoted(error_lines(log)[:LINES_OF_A_FAILURE] or log.splitlines()[-LINES_OF_A_FAILURE:])


class BuildNarrator:
    """Each method gives the lines that are now due."""

    def __init__(self, projects: QuerySet[Project]) -> None:
        self._ours = {"environment__project__in": projects}
        self._last_finished = timezone.now()
        self._told: dict[int, LiveBuild] = {}

    def for_a_footer(self) -> Iterator[str]:
        builds = distinct(under_way(**self._ours))
        for build in builds:
            self._told[build.pk] = build
            yield from glimpse(build, max(LINES_IN_FOOTER // len(builds), 1))

    def for_a_file(self) -> Iterator[str]:
        for build in distinct(under_way(**self._ours)):
            if _is_due(build, self._told.get(build.pk)):
                self._told[build.pk] = build
                yield from glimpse(build)

    def endings(self) -> Iterator[str]:
        if self._told:
            yield from self._unrecorded_endings()
        builds = Build.objects.filter(**self._ours, finished_at__gt=self._last_finished)
        for build in builds.select_related("revision__project").defer("log").order_by("finished_at"):
            self._last_finished, project = build.finished_at, build.revision.project
            if not build.succeeded:
                yield finished_line(build)
                yield from _cause(build.log)
                yield f"    `allclose build log {project} {build.revision}` has the whole log."
            elif build.seconds and (project.compiles or not project.branch):
                yield finished_line(build)

    def _unrecorded_endings(self) -> Iterator[str]:
        """Of those that leave no Build: with another commit's tests, or cut short."""
        for build in live_builds().filter(pk__in=list(self._told)):
            if build.is_under_way:
                continue
            del self._told[build.pk]
            is_recorded = build.ending in (BuildEnding.BUILT, BuildEnding.FAILED) and not build.tests_from
            if not (build.is_waiting or is_recorded):
                yield ending_line(build)
                yield from _cause(build.log) if build.ending == BuildEnding.FAILED else []


def _is_due(build: LiveBuild, told: LiveBuild | None) -> bool:
    if told is None or told.stage != build.stage:
        return True
    return build.seconds - told.seconds >= min(max(told.seconds / 2, SHORTEST_GAP), LONGEST_GAP)
