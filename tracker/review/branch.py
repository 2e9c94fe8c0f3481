"""The revisions that an issue's cases follow, by position, with their builds and the budget for more."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property

from django.conf import settings
from django.utils import timezone

from tracker.jobs.fleet import unserved_environments
from tracker.models import Build, Case, Issue, Job, Project, Revision, Run
from tracker.models.projects import is_pre_release
from tracker.policy.types import PROBES, Context, Purpose, Span

FEW_PROBES, MANY_PROBES = 12, 48
FEW_TRIES, MANY_TRIES = 16, 100
REVERT_REACH = 200  # commits after a fix


class ChangesUnread(Exception):
    """The review needs to know what some commits changed. It starts again once git is asked, outside its lock."""

    def __init__(self, project: Project, positions: Sequence[int]) -> None:
        self.project, self.positions = project, positions


class Branch:
    """The project's branch. It lives for one review, so each thing is read from the database only once."""

    def __init__(self, issue: Issue) -> None:
        self.issue, self.project = issue, issue.project
        self.is_whole_review = False  # only such a review bisects, and so needs to know which builds exist
        self._revisions: dict[int, Revision] = {}

    @cached_property
    def tip(self) -> int | None:
        newest = self.project.tip
        if newest is None or newest.position is None:
            return None
        self._revisions[newest.position] = newest
        return newest.position

    @cached_property
    def unserved(self) -> set[int]:
        """The environments that no runner serves. Without Redis, `serve` or `verify` serves them all."""
        return unserved_environments(self.project) if settings.REDIS_URL else set()

    def position_of(self, revision_id: int, position: int | None) -> int | None:
        """The position of a stored revision, or None if it is off this branch."""
        return position

    def at(self, position: int) -> Revision:
        if position not in self._revisions:
            self._revisions[position] = self.project.revisions.get(position=position)
        return self._revisions[position]

    def context(self, case: Case, environment_id: int, *, search: bool, outrun: bool) -> Context:
        """With `search`, the policy may probe old revisions for one that fails."""
        assert self.tip is not None
        failed = self._failed_builds[environment_id]
        # A script that passes where its reporter ran it seldom fails elsewhere, and a backlog has many such.
        is_brief = bool(case.found and case.known_bad)
        probes = FEW_PROBES if self.project.compiles or is_brief else MANY_PROBES
        finals, nightlies, withdrawn = self._releases
        unbuildable = {at for at, when in failed.items() if not case.rechecked_at or when > case.rechecked_at}
        return Context(
            tip=self.tip,
            built=self._built if self.is_whole_review else (),
            unbuildable=unbuildable | withdrawn,
            may_build=not self.is_whole_review or self._may_build,
            outrun=outrun,
            known_bad=case.known_bad.position if case.known_bad else None,
            reported=self._reported if search else None,
            search_probes=probes if search else 0,
            tries_on_known_bad=FEW_TRIES if is_brief else MANY_TRIES,
            base_streak=self.project.base_streak,
            flake_seconds=self.project.flake_seconds if self.issue.is_open else 0,
            budget_seconds=60 * self.project.extra_run_minutes,
            finals=finals,
            nightlies=nightlies,
            withdrawn=withdrawn,
        )

    def reverts_of(self, fix: Span, tested: Sequence[int]) -> list[int]:
        """The untested commits after a fix that change the same lines. A routine review knows only the newest gap."""
        start = fix.last if self.is_whole_review else max([fix.last, *tested[-2:-1]])
        untested = set(range(start + 1, min(tested[-1], fix.last + REVERT_REACH))).difference(tested)
        if self.project.kind != Project.Kind.GIT or not (
            untested or self.is_whole_review
        ):  # a fix's page lists its files
            return []
        fixing = range(max(fix.first, fix.last - REVERT_REACH), fix.last + 1)
        positions = [*fixing, *untested]
        read = self.project.revisions.filter(position__in=positions, changed_lines__isnull=False)
        lines = {position: checksums or [] for position, checksums in read.values_list("position", "changed_lines")}
        if len(lines) < len(positions):
            raise ChangesUnread(self.project, positions)
        of_the_fix = {line for position in fixing for line in lines[position]}
        return [position for position in untested if not of_the_fix.isdisjoint(lines[position])]

    @cached_property
    def _releases(self) -> tuple[list[int], frozenset[int], frozenset[int]]:
        """The positions of the final releases, the nightlies and the withdrawn, if pre-releases are followed."""
        line = self.project.revisions.exclude(position=None).order_by("position")
        rows = line.values_list("position", "name", "is_nightly", "withdrawn", named=True)
        known = {row.position or 0: row for row in rows} if self.project.follows_pre_releases else {}
        return (
            [at for at, row in known.items() if not is_pre_release(row.name)],
            frozenset(at for at, row in known.items() if row.is_nightly),
            frozenset(at for at, row in known.items() if row.withdrawn),
        )

    @cached_property
    def _failed_builds(self) -> defaultdict[int, dict[int, datetime]]:
        """When each position failed to build, by environment."""
        builds = Build.objects.filter(environment__project=self.project, succeeded=False)
        found: defaultdict[int, dict[int, datetime]] = defaultdict(dict)
        for environment, position, when in builds.values_list("environment", "revision__position", "finished_at"):
            if position is not None:
                found[environment][position] = when
        return found

    @cached_property
    def _queued(self) -> set[int]:
        jobs = Job.objects.filter(environment__project=self.project, purpose__in=PROBES)
        return {at for at in jobs.values_list("revision__position", flat=True).distinct() if at is not None}

    @cached_property
    def _finished(self) -> set[int]:
        builds = Build.objects.filter(environment__project=self.project, succeeded=True)
        return {at for at in builds.values_list("revision__position", flat=True) if at is not None}

    @cached_property
    def _built(self) -> list[int]:
        """Those about to be built count too, so that bisections share them."""
        return sorted(self._finished | self._queued)

    @property
    def _may_build(self) -> bool:
        return not self.project.compiles or self._builds_today < self.project.builds_per_day

    @property
    def is_short_of_builds(self) -> bool:
        """The second half of the day's builds is kept for bisections and for proving fixes."""
        return self.project.compiles and self._builds_today >= self.project.builds_per_day / 2

    @cached_property
    def _builds_today(self) -> int:
        yesterday, ours = timezone.now() - timedelta(days=1), {"environment__project": self.project}
        today = Build.objects.filter(**ours, for_probe=True, finished_at__gt=yesterday)
        crossings = Run.objects.filter(**ours, crossed=True, created_at__gt=yesterday).exclude(purpose=Purpose.COMPARE)
        mixed = crossings.values("revision", "tests_digest")
        spent = today.values("revision").distinct().count() + len(self._queued - self._finished)
        return spent + mixed.distinct().count()

    @cached_property
    def _reported(self) -> int | None:
        if self.issue.reported_at is None:
            return None
        by_then = self.project.revisions.exclude(position=None).filter(dated__lte=self.issue.reported_at)
        return by_then.order_by("-position").values_list("position", flat=True).first() or 0


class PullRequestHead(Branch):
    """A branch of one revision, on which each case runs once."""

    @cached_property
    def tip(self) -> int | None:
        head = self.issue.pull_head_id
        return 0 if head and head == self.issue.approved_head_id else None

    def position_of(self, revision_id: int, position: int | None) -> int | None:
        return 0 if revision_id == self.issue.pull_head_id else None

    def at(self, position: int) -> Revision:
        assert self.issue.pull_head is not None
        return self.issue.pull_head

    def context(self, case: Case, environment_id: int, *, search: bool, outrun: bool) -> Context:
        return Context(tip=0, search_probes=0, base_streak=0, budget_seconds=0)


def branch_of(issue: Issue) -> Branch:
    return PullRequestHead(issue) if issue.is_pull_request else Branch(issue)
