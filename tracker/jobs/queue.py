"""Making jobs, and ranking them so that the most urgent run first."""

import secrets
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from tracker.models import AdhocRun, Case, CaseStatus, Environment, Job, Revision, Run
from tracker.policy.types import Purpose
from workers.protocol import ReproducerKind

# Set it to make this process's scheduler take its next step at once. Other processes notice at their next step.
wakeup = threading.Event()

# The head goes first, but a job that has waited this much longer overtakes it: nothing starves.
HANDICAP_MINUTES = {
    Purpose.REQUESTED: 0,
    Purpose.HEAD: 0,
    Purpose.COMPARE: 0,
    Purpose.CONFIRM: 5,
    Purpose.CROSSING: 10,
    Purpose.ORIGINAL: 10,
    Purpose.STREAK: 15,
    Purpose.CONTROL: 15,
    Purpose.BISECT: 30,
    Purpose.SEARCH: 60,
    Purpose.HISTORY: 90,
    Purpose.ADHOC: 120,
}
AFTER_A_TIMEOUT = timedelta(minutes=90)  # what may hang again lets all other evidence go first
GUESSED_SECONDS = {ReproducerKind.ONNX: 0.05, ReproducerKind.SCRIPT: 5.0, ReproducerKind.COMMAND: 5.0}
EXPERIMENT_SECONDS = 3.0
WHOLE_MODEL_FACTOR = 20  # on either guess, so that a batch does not take hundreds


def new_seed() -> int:
    return secrets.randbits(31)


def new_job(
    case: Case, environment_id: int, revision_id: int, purpose: Purpose, seconds: float = 0, seed: int | None = None
) -> Job:
    """An unsaved job. Unless told, each has a seed of its own, so that passes are independent."""
    return Job(
        case_id=case.pk,
        environment_id=environment_id,
        revision_id=revision_id,
        purpose=purpose,
        seed=new_seed() if seed is None else seed,
        likely_seconds=seconds or _guessed_seconds(case),
        rank=timezone.now() + timedelta(minutes=HANDICAP_MINUTES[purpose]),
    )


def _guessed_seconds(subject: Case | AdhocRun, is_experiment: bool = False) -> float:
    assert subject.reproducer is not None
    seconds = EXPERIMENT_SECONDS if is_experiment else GUESSED_SECONDS[ReproducerKind(subject.reproducer.kind)]
    return seconds * WHOLE_MODEL_FACTOR if subject.criteria or subject.reproducer.against else seconds


def request_runs(
    cases: QuerySet[Case],
    revisions: Sequence[Revision],
    environments: Iterable[Environment],
    seeds: Sequence[int | None] = (None,),
    *,
    rebuild: bool = False,
) -> list[Job]:
    """One more run of each case that can run, on each revision and environment, for each seed."""
    runnable = list(cases.filter(approved=True, reproducer__needs_reference=False).select_related("reproducer"))
    jobs = [
        new_job(case, environment.pk, revision.pk, Purpose.REQUESTED, seed=seed)
        for environment in environments
        for revision in revisions
        for case in runnable
        for seed in seeds
    ]
    if rebuild:
        for job in jobs:
            job.built_after = timezone.now()
    return Job.objects.bulk_create(jobs, batch_size=1000)


def send_adhoc_runs(adhoc_runs: Sequence[AdhocRun], *, awaited: bool = False) -> None:
    """Save and queue them: behind all else, unless a person awaits them."""
    rank = timezone.now() + timedelta(minutes=0 if awaited else HANDICAP_MINUTES[Purpose.ADHOC])
    send_adhoc_jobs([adhoc_job(adhoc_run, rank) for adhoc_run in adhoc_runs])


def adhoc_job(adhoc_run: AdhocRun, rank: datetime) -> Job:
    """Both are unsaved."""
    return Job(
        adhoc_run=adhoc_run,
        environment_id=adhoc_run.environment_id,
        revision_id=adhoc_run.revision_id,
        purpose=Purpose.ADHOC,
        seed=new_seed(),
        likely_seconds=_guessed_seconds(adhoc_run, adhoc_run.is_experiment),
        rank=rank,
    )


def send_adhoc_jobs(jobs: Sequence[Job]) -> None:
    AdhocRun.objects.bulk_create([job.adhoc_run for job in jobs if job.adhoc_run], batch_size=500)
    Job.objects.bulk_create(jobs, batch_size=1000)


def retry_stalled(statuses: QuerySet[CaseStatus], last_tried_before: datetime) -> None:
    """Try again where evidence is needed and none came: the network or the device may be back."""
    same = {"case": OuterRef("case"), "environment": OuterRef("environment")}
    recent = Run.objects.filter(**same, revision=OuterRef("stalled_on"), created_at__gte=last_tried_before)
    due = statuses.exclude(stalled_on=None).filter(~Exists(recent), ~Exists(Job.objects.filter(**same)))
    Job.objects.bulk_create(
        new_job(status.case, status.environment_id, status.stalled_on_id, Purpose.CONFIRM)
        for status in due.filter(environment__retired=False).select_related("case__reproducer")
        if status.stalled_on_id and status.case.is_runnable
    )
