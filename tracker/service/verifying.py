"""Running a project's due work to the end, with or without a server running beside."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from django.conf import settings
from django.db.models import Count, Max, QuerySet
from django.utils import timezone

from tracker.errors import UserError
from tracker.github.duties import visiting
from tracker.models import Case, Environment, Issue, Job, Project, Revision, Run, Standing
from tracker.notifications.sending import send_before_exit
from tracker.policy.terms import Purpose
from tracker.revisions.sync import poll
from tracker.scheduling import fleet
from tracker.scheduling.queue import request_runs, retry_stalled
from tracker.scheduling.scheduler import STEP_SECONDS, Scheduler
from tracker.scheduling.signals import news
from tracker.service.http import http_server
from tracker.service.local_runner import local_runner
from tracker.sweeps.running import advance_sweeps
from tracker.trials.results import finish_trials

SECONDS_TO_WAIT_FOR_A_RUNNER = 20


def verify(project: Project, on_step: Callable[[], None]) -> None:
    """Fetch revisions and upstream's news, then run, decide and tell upstream until nothing more is due."""
    started = timezone.now()
    poll(project)
    project.issues.all().mark_for_review(routine=True)
    with visiting(project) as github, _working(project) as scheduler:
        github.sync()
        scheduler.review()
        retry_stalled(Standing.objects.filter(environment__project=project), last_tried_before=started)
        advance_sweeps(project)
        watch = _FleetWatch(project, scheduler.jobs)
        while not scheduler.is_idle() or github.send(has_work=lambda: not scheduler.is_idle()):
            news.clear()
            scheduler.step()
            watch.check()
            on_step()
            if not scheduler.is_idle():
                news.wait(STEP_SECONDS)
        advance_sweeps(project)
        if finish_trials(project):
            github.send()


def verify_revisions(
    project: Project,
    revisions: Sequence[Revision],
    on_step: Callable[[], None],
    *,
    environments: Sequence[Environment] = (),
    issues: Sequence[Issue] = (),
    seeds: Sequence[int | None] = (None,),
) -> QuerySet[Run]:
    """Run each case once more for each seed on just these revisions, and give the runs."""
    # A pull request's cases are for its own head.
    cases = Case.objects.filter(issue__project=project, issue__is_pull_request=False)
    active = [environment for environment in environments or project.environments.all() if not environment.retired]
    jobs = request_runs(cases.filter(issue__in=issues) if issues else cases, revisions, active, seeds)
    if not jobs:
        return Run.objects.none()
    ours = {"environment__project": project, "purpose": Purpose.REQUESTED}
    numbers = jobs[0].pk, jobs[-1].pk
    work_off(project, Job.objects.filter(**ours, pk__range=numbers), Purpose.REQUESTED, on_step)
    return Run.objects.filter(**ours, job_number__range=numbers)


def work_off(project: Project, jobs: QuerySet[Job], purpose: Purpose, on_step: Callable[[], None]) -> None:
    """Until these jobs are gone, run those of their purpose and no others."""
    watch = _FleetWatch(project, jobs)
    with _working(project, purpose) as scheduler:
        while True:
            news.clear()
            if not watch.jobs.exists():
                break
            scheduler.dispatch()
            watch.check()
            on_step()
            news.wait(STEP_SECONDS)
        if purpose is not Purpose.ERRAND:
            scheduler.review(schedule=False)


class _FleetWatch:
    """Ends the wait for jobs that no runner is going to take."""

    def __init__(self, project: Project, jobs: QuerySet[Job]) -> None:
        self.project, self.jobs = project, jobs
        self._moved_at = self._checked_at = time.monotonic()
        self._queue: object = None

    def check(self) -> None:
        if time.monotonic() - self._checked_at < 1:
            return
        self._checked_at = time.monotonic()
        queue, self._queue = self._queue, self.jobs.aggregate(Count("pk"), Max("pk"))
        needed = set(self.jobs.values_list("environment", flat=True).distinct())
        waiting = [each for each in fleet.queues(self.project) if each.environment.pk in needed]
        # A live runner elsewhere may be busy with another project. The local one has no such excuse.
        served = any(each.running or (settings.REDIS_URL and not each.trouble) for each in waiting)
        if served or not waiting or queue != self._queue:
            self._moved_at = self._checked_at
        elif self._checked_at - self._moved_at > SECONDS_TO_WAIT_FOR_A_RUNNER:
            trouble = waiting[0].trouble or "its runner takes no work"
            raise UserError(f"The jobs of {waiting[0].environment} stay queued: {trouble}.")


@contextmanager
def _working(project: Project, purpose: str = "") -> Iterator[Scheduler]:
    with (
        http_server(runners_only=True) as url,
        local_runner(url, project, purpose=purpose) as serve_environments,
        closing(Scheduler(project, before_dispatch=serve_environments)) as scheduler,
    ):
        yield scheduler
    send_before_exit(project)
