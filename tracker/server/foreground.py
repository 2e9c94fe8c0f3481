"""Runs one command's work to the end, such as that of `verify`, `sweep` or `try`, whether or not a server is running.

Each starts a scheduler for its project and, without Redis, a runner of its own.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Max, QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.integrations.github.polling import visiting
from tracker.integrations.notifications import send_before_exit
from tracker.investigations.runtimes import planning
from tracker.investigations.sweeps import advance, advance_sweeps
from tracker.investigations.trials import advance_trials, jobs_of, running_trials
from tracker.issues.cases import CaseOptions
from tracker.issues.reproducers import NewReproducer, no_reference
from tracker.jobs import fleet
from tracker.jobs.problems import end_backoffs
from tracker.jobs.queue import request_runs, retry_stalled, send_adhoc_runs, wakeup
from tracker.jobs.revisions import poll
from tracker.models import (
    AdhocRun,
    Case,
    CaseStatus,
    Environment,
    Following,
    Issue,
    Job,
    Problem,
    Project,
    Reproducer,
    Revision,
    Run,
    Sweep,
    Trial,
)
from tracker.models.cases import DEFAULT_TIMEOUT
from tracker.ops.problems import list_problems
from tracker.policy.tolerance import Tolerance, stored_criteria
from tracker.policy.types import Purpose
from tracker.review.references import Attempts
from tracker.server.http import http_server
from tracker.server.scheduler import STEP_SECONDS, Scheduler
from tracker.server.serving import local_runner
from workers.protocol import Result

SECONDS_TO_WAIT_FOR_A_RUNNER = 20
TRIALS_WAIT_FOR_A_RUNNER = timedelta(seconds=15)  # sooner, so that the other environments still give their answer


class Unfinished(UserError):
    """Some work failed, and all the rest was done."""


def verify(project: Project, on_step: Callable[[], None]) -> None:
    """Fetches revisions and upstream's news, then runs, decides and tells upstream until nothing more is due."""
    started = timezone.now()
    poll(project)
    end_backoffs(project)
    project.issues.all().mark_for_review(routine=True)
    with visiting(project) as github, _scheduler_for(project) as scheduler:
        github.sync()
        scheduler.review()
        retry_stalled(CaseStatus.objects.filter(environment__project=project), last_tried_before=started)
        advance_sweeps(project)
        stall = _StallCheck(project, scheduler.jobs)
        trials = running_trials(project)

        def has_work() -> bool:
            return not scheduler.is_idle() or _can_go_on(trials)

        while has_work() or github.send(has_work=has_work):
            wakeup.clear()
            advance_trials(project, TRIALS_WAIT_FOR_A_RUNNER)
            scheduler.step()
            stall.check()
            on_step()
            if has_work():
                wakeup.wait(STEP_SECONDS)
        advance_sweeps(project)
    _raise_if_failing(project, Problem.Kind.REVIEW, Problem.Kind.SWEEP, Problem.Kind.TRIAL)


def verify_runtime(following: Following, on_step: Callable[[], None]) -> None:
    """Fetches a followed runtime's revisions, and makes the runs that the following project's cases lack there."""
    started, jobs = timezone.now(), planning.jobs_of(following)
    poll(following.runtime)
    planning.advance(following, retry_before=started)
    while jobs.exists():
        run_until_done(following.runtime, jobs, Purpose.ADHOC, on_step)
        planning.advance(following, retry_before=started)


def verify_revisions(
    project: Project,
    revisions: Sequence[Revision],
    on_step: Callable[[], None],
    *,
    environments: Sequence[Environment] = (),
    issues: Sequence[Issue] = (),
    seeds: Sequence[int | None] = (None,),
) -> QuerySet[Run]:
    """Runs each case once more for each seed on just these revisions, and gives the runs."""
    # A pull request's cases are for its own head.
    cases = Case.objects.filter(issue__project=project, issue__is_pull_request=False)
    active = [environment for environment in environments or project.environments.all() if not environment.retired]
    jobs = request_runs(cases.filter(issue__in=issues) if issues else cases, revisions, active, seeds)
    if not jobs:
        return Run.objects.none()
    ours = {"environment__project": project, "purpose": Purpose.REQUESTED}
    numbers = jobs[0].pk, jobs[-1].pk
    run_until_done(project, Job.objects.filter(**ours, pk__range=numbers), Purpose.REQUESTED, on_step)
    return Run.objects.filter(**ours, job_number__range=numbers)


def run_sweeps(project: Project, asked: Sequence[Sweep], on_step: Callable[[], None]) -> list[Sweep]:
    """Gives the sweeps again, once they have finished."""
    sweeps = Sweep.objects.filter(pk__in=[sweep.pk for sweep in asked])
    end_backoffs(project)
    advance(sweeps)
    if (jobs := Job.objects.filter(adhoc_run__swept__sweep__in=sweeps)).exists():
        run_until_done(project, jobs, Purpose.ADHOC, on_step)
    advance(sweeps)
    if sweeps.filter(finished_at=None).exists():
        _raise_if_failing(project, Problem.Kind.SWEEP)
    return list(sweeps.select_related("revision", "environment").order_by("environment"))


def make_references(
    project: Project,
    given: Mapping[str, NewReproducer],
    options: CaseOptions,
    on_step: Callable[[], None],
) -> None:
    """Has a runner make the expected outputs that these lack. Raises UserError, naming the case, if it cannot."""
    tolerance = Tolerance(options.rtol, options.atol, stored_criteria(options.criteria))
    attempts_at = partial(
        Attempts, project, tolerance=tolerance, timeout=options.timeout or DEFAULT_TIMEOUT, since=timezone.now()
    )
    unfinished = {name: new for name, new in given.items() if new.completed().needs_reference}
    for new in unfinished.values():
        new.put_files()
    bare = {name: new.store(by_maintainer=True) for name, new in unfinished.items()}
    lacking = Reproducer.objects.filter(pk__in=[each.pk for each in bare.values()], completed=None)
    jobs = Job.objects.filter(environment__project=project, adhoc_run__reproducer__in=bare.values())
    while True:
        for reproducer in lacking.all():
            attempts_at(reproducer).order_next(again=False)
        if not jobs.exists():
            break
        run_until_done(project, jobs, Purpose.ADHOC, on_step)
    for name, reproducer in bare.items():
        if lacking.contains(reproducer) and (attempts := attempts_at(reproducer)).made:
            raise no_reference(name, attempts.cause)


def repeat_run(run: Run) -> Result:
    """Repeats it with the same reproducer, tolerance, seed and tests. This is an ad hoc run, and so no evidence."""
    if run.reproducer is None:
        raise UserError(f"Run {run.pk} was reported by CI, so there is nothing to repeat here.")
    if run.environment.retired:
        raise UserError(f"The environment {run.environment} is retired.")
    adhoc_run = AdhocRun(revision=run.revision, environment=run.environment, reproducer=run.reproducer)
    adhoc_run.rtol, adhoc_run.atol, adhoc_run.timeout = run.rtol, run.atol, run.case.timeout
    adhoc_run.criteria = run.criteria
    adhoc_run.expect = run.case.expect if run.epoch == run.case.epoch else ""
    with transaction.atomic():
        send_adhoc_runs([adhoc_run], awaited=True)
        jobs = Job.objects.filter(adhoc_run=adhoc_run)
        jobs.update(seed=run.seed or 0, tests_from=run.tests_from)
    try:
        run_until_done(run.case.issue.project, jobs, Purpose.ADHOC, lambda: None)
        adhoc_run.refresh_from_db()
    finally:
        adhoc_run.delete()
    if adhoc_run.result is None:
        raise UserError("Its job was dropped before it ran, as a setting changed. Try again.")
    return Result.model_validate(adhoc_run.result)


def run_trial(trial: Trial, on_step: Callable[[], None]) -> None:
    project, running = trial.project, running_trials().filter(pk=trial.pk)
    end_backoffs(project)
    stall = _StallCheck(project, jobs_of(trial))
    with _scheduler_for(project, Purpose.ADHOC) as scheduler:
        while True:
            wakeup.clear()
            advance_trials(project, TRIALS_WAIT_FOR_A_RUNNER)
            if not _can_go_on(running):
                break
            scheduler.dispatch()
            stall.check()
            on_step()
            wakeup.wait(STEP_SECONDS)
    trial.refresh_from_db()
    if not trial.finished_at:
        _raise_if_failing(project, Problem.Kind.TRIAL)
    if trial.pull_number:
        with visiting(project) as github:
            github.send()


def _can_go_on(trials: QuerySet[Trial]) -> bool:
    """One whose last step failed is not waited for."""
    failing = Problem.objects.filter(kind=Problem.Kind.TRIAL).values_list("subject", flat=True)
    return trials.exclude(pk__in=[int(pk) for pk in failing]).exists()


def run_until_done(project: Project, jobs: QuerySet[Job], purpose: Purpose, on_step: Callable[[], None]) -> None:
    """Runs the jobs of this purpose, and no others, until the given ones are gone."""
    stall = _StallCheck(project, jobs)
    with _scheduler_for(project, purpose) as scheduler:
        while True:
            wakeup.clear()
            if not jobs.exists():
                break
            scheduler.dispatch()
            stall.check()
            on_step()
            wakeup.wait(STEP_SECONDS)
        if purpose is not Purpose.ADHOC:
            scheduler.review(schedule=False)


class _StallCheck:
    """Ends the wait for jobs that no runner is going to take."""

    def __init__(self, project: Project, jobs: QuerySet[Job]) -> None:
        self._project, self._jobs = project, jobs
        self._moved_at = self._checked_at = time.monotonic()
        self._queue: object = None

    def check(self) -> None:
        if time.monotonic() - self._checked_at < 1:
            return
        self._checked_at = time.monotonic()
        queue, self._queue = self._queue, self._jobs.aggregate(Count("pk"), Max("pk"))
        if queue != self._queue:
            self._moved_at = self._checked_at
            return
        needed = set(self._jobs.values_list("environment", flat=True).distinct())
        waiting = [each for each in fleet.queues(self._project) if each.environment.pk in needed]
        # A live runner elsewhere may be busy with another project. The local one serves only this one.
        served = any(each.running or (settings.REDIS_URL and not each.trouble) for each in waiting)
        if served or not waiting:
            self._moved_at = self._checked_at
        elif self._checked_at - self._moved_at > SECONDS_TO_WAIT_FOR_A_RUNNER:
            trouble = waiting[0].trouble or "its runner takes no work"
            raise UserError(f"The jobs of {waiting[0].environment} stay queued: {trouble}.")


@contextmanager
def _scheduler_for(project: Project, purpose: str = "") -> Iterator[Scheduler]:
    with (
        http_server(runners_only=True) as url,
        local_runner(url, project, purpose=purpose) as serve_environments,
        closing(Scheduler(project, before_dispatch=serve_environments)) as scheduler,
    ):
        yield scheduler
    send_before_exit(project)


def _raise_if_failing(project: Project, *kinds: Problem.Kind) -> None:
    if failing := [problem for problem in list_problems(project) if problem.kind in kinds]:
        raise Unfinished(str(failing[0]))
