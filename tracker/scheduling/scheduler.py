"""The steps that keep work moving. Each is safe to repeat, and to run in several processes at once."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from tracker.errors import UserError
from tracker.models import Blocker, Issue, Job, Project, Standing
from tracker.review.issue import review_issue
from tracker.revisions.sync import poll
from tracker.scheduling import leases
from tracker.scheduling.dispatch import Dispatcher
from tracker.scheduling.queue import retry_stalled
from tracker.scheduling.signals import news

log = logging.getLogger(__name__)

STEP_SECONDS = 0.2
DISPATCH_SECONDS = 0.5
GRACE_SECONDS = 5.0
RETRY_AFTER = timedelta(hours=1)


class Scheduler:
    def __init__(self, project: Project | None = None, before_dispatch: Callable[[], None] = lambda: None) -> None:
        self.issues = Issue.objects.filter(project=project) if project else Issue.objects.all()
        self.jobs = Job.objects.filter(environment__project=project) if project else Job.objects.all()
        self._before_dispatch = before_dispatch
        self._dispatcher = Dispatcher(settings.BROKER_URL)
        self._swept_at = time.monotonic()
        self._spared_until = self._swept_at + GRACE_SECONDS

    def step(self) -> None:
        self.review()
        self.dispatch()

    def review(self, schedule: bool = True) -> None:
        """One issue's fault must not hold up the others, so it is raised only after them."""
        fault, dispatched_at = None, time.monotonic()
        for issue_id in self.issues.filter(needs_review=True).values_list("pk", flat=True):
            try:
                review_issue(issue_id, schedule=schedule)
            except Exception as error:
                fault = error
            # Runners need not wait until the last of a thousand issues is planned.
            if schedule and time.monotonic() - dispatched_at > DISPATCH_SECONDS:
                self.dispatch()
                dispatched_at = time.monotonic()
        if fault:
            self.dispatch()
            raise fault

    def dispatch(self) -> None:
        self._sweep()
        self._before_dispatch()
        self._dispatcher.announce(self.jobs)

    def _sweep(self) -> None:
        """Not just after a start or an outage, when runners have had no chance to renew their leases."""
        now = time.monotonic()
        if now - self._swept_at > settings.LEASE_SECONDS / 2 and self._spared_until < self._swept_at:
            self._spared_until = now + GRACE_SECONDS
        if now >= self._spared_until:
            leases.sweep()
        self._swept_at = now

    def is_idle(self) -> bool:
        # In this order, as a result turns a job into a review. The review that turns back is checked for last.
        return not (self.jobs.exists() or self.issues.filter(needs_review=True).exists() or self.jobs.exists())

    def close(self) -> None:
        self._dispatcher.close()


def poll_due_projects() -> None:
    now = timezone.now()
    for project in Project.objects.all():
        if project.polled_at and now - project.polled_at < timedelta(seconds=project.poll_seconds):
            continue
        try:
            poll(project)
        except UserError as error:
            log.warning("%s: %s", project, error)
        standings = Standing.objects.filter(environment__project=project)
        retry_stalled(standings, last_tried_before=now - RETRY_AFTER)
        # Time alone can clear these: a new day brings a new build budget, and a runner may have gone.
        waiting = Blocker.objects.filter(reason__in=["awaiting_builds", "untested", "behind", "checking"])
        project.issues.filter(pk__in=waiting.values("issue")).mark_for_review(routine=True)
        news.set()
