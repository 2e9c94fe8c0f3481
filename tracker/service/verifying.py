"""Running a project's due work to the end, with or without a server running beside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from django.utils import timezone

from tracker.github.duties import visiting
from tracker.models import Case, Environment, Job, Project, Revision, Standing
from tracker.notifications.sending import send_before_exit
from tracker.policy.terms import Purpose
from tracker.revisions.sync import poll
from tracker.scheduling.queue import request_runs, retry_stalled
from tracker.scheduling.scheduler import STEP_SECONDS, Scheduler
from tracker.scheduling.signals import news
from tracker.service.http import http_server
from tracker.service.local_runner import local_runner


def verify(project: Project, on_step: Callable[[], None]) -> None:
    """Fetch revisions and upstream's news, then run, decide and tell upstream until nothing more is due."""
    started = timezone.now()
    poll(project)
    project.issues.all().mark_for_review()
    with visiting(project) as github, _working(project) as scheduler:
        github.sync()
        scheduler.review()
        retry_stalled(Standing.objects.filter(environment__project=project), last_tried_before=started)
        while not scheduler.is_idle() or github.send(has_work=lambda: not scheduler.is_idle()):
            news.clear()
            scheduler.step()
            on_step()
            if not scheduler.is_idle():
                news.wait(STEP_SECONDS)


def verify_revisions(
    project: Project,
    revisions: Sequence[Revision],
    environments: Sequence[Environment],
    cases_of: Sequence[int],
    on_step: Callable[[], None],
) -> list[int]:
    """Run each case once more on just these revisions, and give the numbers of the jobs."""
    # A pull request's cases are for its own head.
    cases = Case.objects.filter(issue__project=project, issue__is_pull_request=False)
    jobs = [
        job.pk for job in request_runs(cases.filter(issue__in=cases_of) if cases_of else cases, revisions, environments)
    ]
    if not jobs:
        return jobs
    ours = Job.objects.filter(environment__project=project, purpose=Purpose.REQUESTED, pk__range=(jobs[0], jobs[-1]))
    with _working(project, requested_only=True) as scheduler:
        while ours.exists():
            news.clear()
            scheduler.dispatch()
            on_step()
            news.wait(STEP_SECONDS)
        scheduler.review(schedule=False)
    return jobs


@contextmanager
def _working(project: Project, requested_only: bool = False) -> Iterator[Scheduler]:
    with (
        http_server() as url,
        local_runner(url, project, requested_only=requested_only) as serve_environments,
        closing(Scheduler(project, before_dispatch=serve_environments)) as scheduler,
    ):
        yield scheduler
    send_before_exit(project)
