"""Queueing the runs that model cases lack on the runtimes that their projects follow.

It remembers nothing: each step deletes the runs that no longer hold, and queues those that are missing. So a new case,
a new revision and a changed tolerance need no handling of their own. Steps are safe to run in several processes.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.jobs.queue import send_adhoc_runs, wakeup
from tracker.models import AdhocRun, Case, Environment, Following, Job, Project
from tracker.models.projects import LONGEST_HISTORY
from workers.protocol import Outcome, ReproducerKind

SECONDS_BETWEEN_STEPS = 10.0  # a step with nothing to do still reads every result's row
MOST_QUEUED = 200  # on one environment, which has its own project's work to do
RETRY_AFTER = timedelta(hours=1)

# A run that was made with the case and the environment as they are now.
CURRENT = Q(epoch=F("case__epoch"), timeout=F("case__timeout")) & (
    Q(environment__changed_at=None) | Q(queued_at__gt=F("environment__changed_at"))
)


def cases_to_run(project: Project) -> QuerySet[Case]:
    """The approved models of the issues that are still tested."""
    issues = project.issues.all().tested_on_the_branch()
    models = {"reproducer__kind": ReproducerKind.ONNX, "reproducer__needs_reference": False}
    return Case.objects.filter(issue__in=issues, approved=True, **models)


def is_run_elsewhere(case: Case) -> bool:
    return cases_to_run(case.issue.project).filter(pk=case.pk).exists()


def runs_of(following: Following) -> QuerySet[AdhocRun]:
    return AdhocRun.objects.filter(case__issue__project=following.project_id, environment__project=following.runtime_id)


def jobs_of(following: Following) -> QuerySet[Job]:
    return Job.objects.filter(adhoc_run__in=runs_of(following))


def advance_runtimes() -> None:
    for following in Following.objects.select_related("project", "runtime"):
        advance(following, retry_before=timezone.now() - RETRY_AFTER)


def advance(following: Following, retry_before: datetime) -> None:
    """A run on the newest revision that was queued before that time, and said nothing, is made again."""
    for environment in following.runtime.environments.filter(retired=False):
        plan = _Plan(following, environment, retry_before)
        if plan.unwanted().exists() or next(plan.missing(), None):  # on SQLite a transaction waits for every writer
            plan.carry_out()


class _Plan:
    def __init__(self, following: Following, environment: Environment, retry_before: datetime) -> None:
        self._following, self._environment, self._retry_before = following, environment, retry_before
        self._cases = cases_to_run(following.project)
        self._runs = runs_of(following).filter(environment=environment)

    @cached_property
    def _newest(self) -> list[int]:
        """The revisions whose results are kept, newest first."""
        on_branch = self._following.runtime.revisions.exclude(position=None).order_by("-position")
        return list(on_branch.values_list("pk", flat=True)[:LONGEST_HISTORY])

    def unwanted(self) -> QuerySet[AdhocRun]:
        """None that a runner holds: those go at a later step."""
        tip, wanted = Q(revision__in=self._newest[:1]), Q(revision__in=self._newest[: self._following.history])
        is_due = wanted & Q(case__in=self._cases)
        unfinished, inconclusive = Q(outcome=""), Q(outcome=Outcome.INCONCLUSIVE)
        stale = ~CURRENT | ~Q(revision__in=self._newest)
        dropped = unfinished & (Q(job=None) | ~is_due)
        rechecked = Q(queued_at__lt=F("case__rechecked_at")) & (tip | inconclusive) & ~unfinished
        retried = tip & inconclusive & Q(queued_at__lt=self._retry_before)
        return self._runs.filter(stale | dropped | (is_due & (rechecked | retried)), job__lease=None)

    def missing(self) -> Iterator[AdhocRun]:
        """Revision by revision from the newest, so that each is built once."""
        room = MOST_QUEUED - self._runs.filter(outcome="").count()
        return islice(self._all_missing(), max(0, room))

    def _all_missing(self) -> Iterator[AdhocRun]:
        withdrawn = set(self._following.runtime.revisions.filter(withdrawn=True).values_list("pk", flat=True))
        for revision in (pk for pk in self._newest[: self._following.history] if pk not in withdrawn):
            place = {"environment": self._environment, "revision_id": revision}
            lacking = self._cases.filter(~Exists(AdhocRun.objects.filter(case=OuterRef("pk"), **place)))
            for case in lacking.select_related("reproducer")[:MOST_QUEUED]:
                test = {name: getattr(case, name) for name in ("reproducer", "rtol", "atol", "criteria", "timeout")}
                yield AdhocRun(case=case, epoch=case.epoch, queued_at=timezone.now(), **place, **test)

    @transaction.atomic
    def carry_out(self) -> None:
        # The lock keeps out claims, other schedulers, and whoever changes the environment or stops following.
        active = Environment.objects.filter(pk=self._environment.pk, retired=False)
        if active.select_for_update(no_key=True).first() and Following.objects.filter(pk=self._following.pk).exists():
            self.unwanted().only("pk").delete()
            send_adhoc_runs(list(self.missing()))
            transaction.on_commit(wakeup.set)
