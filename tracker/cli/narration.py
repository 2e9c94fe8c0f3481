"""Progress in the terminal: a line for each build and each turn in an issue's history, and a count now and then."""

import time

from django.db.models import Count, Max
from django.utils import timezone

from tracker.cli.console import say
from tracker.models import Build, Event, Issue, Job, Project, Run
from tracker.text import count

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_COUNTS = 5.0
MOST_RECOUNTED = 5000  # runs; then the sum is carried, or a server would count millions every few seconds
TOLD = ("closed", "reopened", "bisected", "worse", "better", "upstream")  # kinds of event


class Narrator:
    def __init__(self, project: Project | None = None) -> None:
        self._projects = Project.objects.filter(pk=project.pk) if project else Project.objects.all()
        self._last_event = Event.objects.aggregate(last=Max("pk"))["last"] or 0
        self._runs_before = Run.objects.aggregate(last=Max("pk"))["last"] or 0
        self._runs_carried = 0
        self._last_build = timezone.now()
        self._looked_at = self._counted_at = time.monotonic()
        self._last_count = ""

    def tell(self) -> None:
        if time.monotonic() - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = time.monotonic()
        self._tell_builds()
        self._tell_events()
        if self._looked_at - self._counted_at >= SECONDS_BETWEEN_COUNTS:
            self._tell_count()

    def _tell_builds(self) -> None:
        builds = Build.objects.filter(environment__project__in=self._projects, finished_at__gt=self._last_build)
        for build in builds.select_related("revision__project").defer("log").order_by("finished_at"):
            self._last_build, project = build.finished_at, build.revision.project
            if not build.succeeded:
                say(f"{project} {build.revision} does not {'build' if project.branch else 'install'}")
            elif project.compiles or not project.branch:
                say(f"{project} {build.revision} {'built' if project.branch else 'installed'} in {build.seconds:.1f} s")

    def _tell_events(self) -> None:
        events = Event.objects.filter(issue__project__in=self._projects, pk__gt=self._last_event)
        for event in events.select_related("issue__project"):
            self._last_event = event.pk
            if event.kind in TOLD:
                say(f"{event.issue}: {event.text}")

    def _tell_count(self) -> None:
        self._counted_at = self._looked_at
        done = self._runs_done()
        issues = Issue.objects.filter(project__in=self._projects)
        queued = Job.objects.filter(environment__project__in=self._projects).count()
        if queued or issues.filter(needs_review=True).exists():
            line = f"{count(done, 'run')} done, {queued:,} queued" if done else f"{queued:,} queued"
        else:
            still_open = issues.filter(state=Issue.State.OPEN).count()
            line = f"Up to date after {count(done, 'run')}: {issues.count() - still_open} closed, {still_open} open"
        if line != self._last_count:
            self._last_count = line
            say(line)

    def _runs_done(self) -> int:
        runs = Run.objects.filter(pk__gt=self._runs_before, environment__project__in=self._projects)
        recent = runs.aggregate(count=Count("pk"), last=Max("pk"))
        done: int = self._runs_carried + recent["count"]
        if recent["count"] > MOST_RECOUNTED:
            self._runs_carried, self._runs_before = done, recent["last"]
        return done
