"""Progress in the terminal: builds as they go, bisections, notable events, and a count of runs now and then."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO
from uuid import UUID

from django.conf import settings
from django.db.models import Count, Max, Q
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.build_progress import BuildNarrator
from tracker.cli.screen import Screen
from tracker.issues.backlog import issues_of, sort_backlog
from tracker.models import Bisection, Event, Issue, Job, Lease, Project, Run
from tracker.server.scheduler import GRACE_SECONDS

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_COUNTS = 5.0
SECONDS_BETWEEN_TALLIES = 30.0
MANY_ISSUES = 10  # with so many, a tally says more than a count of runs
MOST_RECOUNTED = 5000  # runs. Past that the sum is carried on, or a server would count millions every few seconds.
TOLD = ("closed", "reopened", "bisected", "worse", "better", "upstream")  # kinds of event


@contextmanager
def narrating(project: Project, *, quiet: bool = False) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step of the work. What it has not told by the end is told then."""
    if quiet:
        yield lambda: None
        return
    narrator = Narrator(project)
    try:
        yield narrator.tell
    except UserError:  # such as when some of the work failed, and the rest was done
        narrator.tell_news()
        raise
    else:
        narrator.tell_news()
    finally:
        narrator.screen.erase_footer()


def tally_of(project: Project) -> str:
    """Empty for a project with few issues."""
    return f"{sort_backlog(project, None).tally}." if issues_of(project).count() >= MANY_ISSUES else ""


class Narrator:
    def __init__(self, project: Project | None = None, stream: TextIO | None = None) -> None:
        self.screen = Screen(stream)
        self._projects = Project.objects.filter(pk=project.pk) if project else Project.objects.all()
        self._last_event = Event.objects.aggregate(last=Max("pk"))["last"] or 0
        self._runs_before = Run.objects.aggregate(last=Max("pk"))["last"] or 0
        self._runs_carried = 0
        self._builds = BuildNarrator(self._projects)
        self._bisections: set[tuple[Issue, str]] = set()
        self._looked_at = self._counted_at = self._tallied_at = time.monotonic()
        self._last_count = self._last_tally = ""
        self._project = project
        self._leases = Lease.objects.filter(environment__project__in=self._projects)
        self._inherited = list(self._leases.values_list("pk", flat=True))
        self._awaited: set[UUID] = set()

    def tell(self) -> None:
        """May be called at any rate, as it reads the database only now and then."""
        if time.monotonic() - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = time.monotonic()
        self.tell_news()
        self._tell_bisections()
        if self._looked_at - self._counted_at >= SECONDS_BETWEEN_COUNTS:
            self._tell_count()
        if self._project and self._looked_at - self._tallied_at >= SECONDS_BETWEEN_TALLIES:
            self._tell_tally(self._project)
        self.tell_builds()

    def tell_builds(self) -> None:
        """All that a check needs of the narrator: how builds go and end, and which runners it waits for."""
        self._tell_endings()
        self._tell_waits()
        if self.screen.can_redraw:
            self.screen.draw_footer(self._builds.for_a_footer())
        else:
            for line in self._builds.for_a_file():
                self.screen.say(line)

    def tell_news(self) -> None:
        self._tell_endings()
        self._tell_events()

    def _tell_endings(self) -> None:
        for line in self._builds.endings():
            self.screen.say(line)

    def _tell_waits(self) -> None:
        """Of leases that a killed process may have left behind, and of those that have gone silent."""
        now = timezone.now()
        silent = Q(expires_at__lt=now + timedelta(seconds=settings.LEASE_SECONDS / 2))
        untold = self._leases.filter(silent | Q(pk__in=self._inherited)).exclude(pk__in=self._awaited)
        by_runner = defaultdict(list)
        for lease in untold.select_related("runner").annotate(held=Count("jobs")).filter(held__gt=0):
            self._awaited.add(lease.pk)
            by_runner[lease.runner.name].append((lease.held, (lease.expires_at - now).total_seconds()))
        for runner, leases in by_runner.items():
            jobs, seconds = sum(held for held, _ in leases), max(GRACE_SECONDS, *(left for _, left in leases))
            self.screen.say(
                f"Waiting for {count(jobs, 'job')} that the runner {runner} took. "
                f"If it was killed, its lease runs out in {seconds:.0f} s, and the work starts again."
            )

    def _tell_bisections(self) -> None:
        """Only where each step takes a build or an installation. Elsewhere they pass too quickly to read."""
        if not Bisection.objects.exists():
            self._bisections.clear()
            return
        slow = self._projects.exclude(kind=Project.Kind.GIT, build_command="")
        found = [(each.issue, str(each)) for each in Bisection.objects.filter(issue__project__in=slow).to_show()]
        by_text = defaultdict(list)
        for issue, text in found:
            if (issue, text) not in self._bisections:
                by_text[issue.project, text].append(issue)
        self._bisections = set(found)
        for (_, text), (first, *others) in by_text.items():
            self.screen.say(f"{first} and {len(others):,} more: {text}" if others else f"{first}: {text}")

    def _tell_events(self) -> None:
        events = Event.objects.filter(issue__project__in=self._projects, pk__gt=self._last_event)
        for event in events.select_related("issue__project"):
            self._last_event = event.pk
            if event.kind in TOLD:
                self.screen.say(f"{event.issue}: {event.text}")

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
            self.screen.say(line)

    def _tell_tally(self, project: Project) -> None:
        self._tallied_at = self._looked_at
        if (line := tally_of(project)) != self._last_tally:
            self._last_tally = line
            self.screen.say(line)

    def _runs_done(self) -> int:
        runs = Run.objects.filter(pk__gt=self._runs_before, environment__project__in=self._projects)
        recent = runs.aggregate(count=Count("pk"), last=Max("pk"))
        done: int = self._runs_carried + recent["count"]
        if recent["count"] > MOST_RECOUNTED:
            self._runs_carried, self._runs_before = done, recent["last"]
        return done
