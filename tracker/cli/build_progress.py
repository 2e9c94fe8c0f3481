"""Builds in the terminal. On a screen they are redrawn below the other output. In a file they get a line at times."""

import atexit
import os
import re
import shutil
import sys
from collections.abc import Sequence

from django.db.models import QuerySet
from django.utils import timezone

from tracker.base.terminal import as_shown
from tracker.base.text import duration
from tracker.cli.console import plain, say
from tracker.jobs.building import distinct, live_builds, under_way
from tracker.models import Build, LiveBuild, Project
from workers.protocol import BuildEnding

# In a file, the gap between a build's lines is half its age, within these bounds.
SHORTEST_GAP, LONGEST_GAP = 10, 120
LINES_ON_SCREEN = 5  # of the logs, shared among the builds
LINES_OF_A_FAILURE = 3
LONGEST_LINE = 200
ERROR = re.compile(r"\berror\b ?\w*:|undefined reference", re.IGNORECASE)
ERASE_BELOW, NO_WRAP, WRAP = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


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


def say_quoted(line: str) -> None:
    if line:
        say(f"    {_shortened(line)}")


def _shortened(line: str) -> str:
    line = plain(line)  # first, or the cut could leave half a secret
    return line if len(line) <= LONGEST_LINE else f"{line[: LONGEST_LINE - 1]}…"


class Footer:
    """Lines below the cursor, which stays on an empty one. So whatever else is printed meanwhile is never erased."""

    def __init__(self) -> None:
        self._is_drawn = False
        atexit.register(self.erase)

    @property
    def is_possible(self) -> bool:
        """Not for a file, a plain terminal, or a job in the background."""
        try:
            return os.environ.get("TERM", "dumb") != "dumb" and os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()
        except (OSError, ValueError):
            return False

    def draw(self, lines: Sequence[str]) -> None:
        if not (lines := lines[: max(shutil.get_terminal_size().lines - 2, 0)]):
            self.erase()
            return
        text = "".join(f"\n{plain(line)}" for line in lines)
        print(f"{ERASE_BELOW}{NO_WRAP}{text}{WRAP}\r\x1b[{len(lines)}A", end="", flush=True)
        self._is_drawn = True

    def erase(self) -> None:
        if self._is_drawn and self.is_possible:
            print(ERASE_BELOW, end="", flush=True)
        self._is_drawn = False


class BuildNarrator:
    """Erase the footer before `tell`, as before any other output."""

    def __init__(self, projects: QuerySet[Project]) -> None:
        self._ours = {"environment__project__in": projects}
        self._last_finished = timezone.now()
        self._told: dict[int, LiveBuild] = {}

    def footer(self) -> list[str]:
        builds = distinct(under_way(**self._ours))
        each = max(LINES_ON_SCREEN // max(len(builds), 1), 1)
        lines = []
        for build in builds:
            self._told[build.pk] = build
            lines += [progress_line(build), *(f"    {_shortened(line)}" for line in build.log.splitlines()[-each:])]
        return lines

    def tell_progress(self) -> None:
        for build in distinct(under_way(**self._ours)):
            if self._is_due(build, self._told.get(build.pk)):
                self._told[build.pk] = build
                say(progress_line(build))
                say_quoted(build.last_line)

    @staticmethod
    def _is_due(build: LiveBuild, told: LiveBuild | None) -> bool:
        if told is None or told.stage != build.stage:
            return True
        return build.seconds - told.seconds >= min(max(told.seconds / 2, SHORTEST_GAP), LONGEST_GAP)

    def tell_endings(self) -> None:
        if self._told:
            self._tell_unrecorded()
        builds = Build.objects.filter(**self._ours, finished_at__gt=self._last_finished)
        for build in builds.select_related("revision__project").defer("log").order_by("finished_at"):
            self._last_finished, project = build.finished_at, build.revision.project
            if not build.succeeded:
                say(finished_line(build))
                _say_cause(build.log)
                say(f"    `allclose build log {project} {build.revision}` has the rest.")
            elif build.seconds and (project.compiles or not project.branch):
                say(finished_line(build))

    def _tell_unrecorded(self) -> None:
        """Of those that leave no Build: with another commit's tests, or cut short."""
        for build in live_builds().filter(pk__in=list(self._told)):
            if build.is_under_way:
                continue
            del self._told[build.pk]
            has_verdict = build.ending in (BuildEnding.BUILT, BuildEnding.FAILED)
            if not build.is_waiting and (build.tests_from or not has_verdict):
                say(ending_line(build))
                if build.ending == BuildEnding.FAILED:
                    _say_cause(build.log)


def _say_cause(log: str) -> None:
    """A build tool's own last words seldom name the compiler's error."""
    lines = as_shown(log).strip().splitlines()
    for line in list(filter(ERROR.search, lines))[:LINES_OF_A_FAILURE] or lines[-LINES_OF_A_FAILURE:]:
        say_quoted(line)
