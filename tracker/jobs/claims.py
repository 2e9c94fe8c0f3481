"""Choosing the batch of jobs that a runner gets when it asks for work. `leases` goes on from there."""

import re
from datetime import date, timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from tracker.base.text import clean
from tracker.jobs.checkouts import source_of
from tracker.jobs.fleet import MERGES, SCRIPTS, has_build_variables, is_too_old, whole_model_jobs
from tracker.jobs.placement import SLOW_SECONDS, Placement, unlocked
from tracker.models import Case, CaseStatus, Environment, Job, Lease, Project, Reproducer, Run, Runner, Token
from tracker.policy.evidence import GRAVE
from tracker.policy.tolerance import Tolerance
from tracker.policy.types import ROUTINE, Purpose
from workers import protocol

BATCH_SECONDS = 30  # so that a new head never waits long behind one batch
BATCH_JOBS = 500
LEASE_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
RUNNERS_LOST_IN_COMPANY = 2  # after which a job runs apart from others like it, as any of them may be the cause


@transaction.atomic
def claim(request: protocol.Claim, token: Token) -> protocol.Batch | None:
    """Lease the most urgent job that suits the runner, with its share of the others that need the same build."""
    runner, _ = Runner.objects.update_or_create(name=clean(request.runner, 200), defaults={"seen_at": timezone.now()})
    if request.cut_off:
        _release_without_blame(request.cut_off)
    # The lock lets only one runner at a time choose from this queue.
    environment = Environment.objects.select_for_update(no_key=True).filter(pk=request.environment).first()
    if environment is None or token.project_id not in (None, environment.project_id):
        return None
    if (request.unconfined_only and not environment.sandbox) or is_too_old(runner, environment):
        return None
    if not request.sets_build_variables and has_build_variables(environment):
        return None
    if not request.installs_nightlies and environment.project.nightly_index:
        return None
    waiting = environment.jobs.filter(lease=None).order_by("rank", "pk")
    if not request.installs_packages:
        unfit = environment.jobs.all() if environment.packages else environment.jobs.filter(SCRIPTS)
        waiting = waiting.exclude(pk__in=unfit.values("pk"))
    if not request.runs_whole_models:
        waiting = waiting.exclude(pk__in=whole_model_jobs(environment).values("pk"))
    if not request.builds_merges:
        waiting = waiting.exclude(pk__in=environment.jobs.filter(MERGES).values("pk"))
    if token.purpose:
        waiting = waiting.filter(purpose=token.purpose)
    share = Placement(environment).share_for(runner.name, waiting)
    if share is None:
        return None
    waiting = share.group.among(waiting)
    first = waiting.select_related("revision__project", "tests_from").first()
    if first is None:
        return None
    chosen = _fitting_one_batch(waiting, share.seconds)
    lease = Lease.objects.create(
        runner=runner,
        environment=environment,
        revision=first.revision,
        making=share.making,
        expires_at=timezone.now() + timedelta(seconds=settings.LEASE_SECONDS),
    )
    # A review may have moved or dropped some of them meanwhile.
    unlocked(waiting.filter(pk__in=chosen)).update(lease=lease)
    jobs = list(lease.jobs.select_related("case__reproducer", "adhoc_run__reproducer").order_by("rank", "pk"))
    built_after = max((job.built_after for job in jobs if job.built_after), default=None)
    first_failed = _days_of_first_failures(jobs) if first.revision.project.kind == Project.Kind.PYPI else {}
    statuses = CaseStatus.objects.filter(case__in={job.case_id for job in jobs}, flaky=True)
    flaky = set(statuses.values_list("case", flat=True))
    return protocol.Batch(
        lease=str(lease.pk),
        lease_seconds=settings.LEASE_SECONDS,
        source=source_of(first.revision, first.tests_from),
        environment=protocol.Environment.model_validate(environment, from_attributes=True),
        jobs=[_job_message(job, first_failed.get(job.case_id or 0), job.case_id in flaky) for job in jobs],
        control=any(job.purpose in (Purpose.CONFIRM, Purpose.CONTROL) for job in jobs),
        max_build_age=(timezone.now() - built_after).total_seconds() if built_after else None,
        announce=[job.pk for job in jobs if job.lost_lease],
        apart=[job.pk for job in jobs if job.runners_lost >= RUNNERS_LOST_IN_COMPANY],
    )


def _release_without_blame(leases: list[str]) -> None:
    """The runner of these leases is well, and it was the tracker that could not be reached."""
    lease_ids = [UUID(lease) for lease in leases if re.fullmatch(LEASE_ID, lease)]
    Lease.objects.filter(pk__in=lease_ids).delete()
    Job.objects.filter(lost_lease__in=lease_ids).update(lost_lease=None, leases_lost=0, runners_lost=0)


def _fitting_one_batch(jobs: QuerySet[Job], share_seconds: float) -> list[int]:
    chosen: list[int] = []
    seconds = slow_seconds = 0.0
    for job_id, likely_seconds in jobs.values_list("pk", "likely_seconds")[:BATCH_JOBS]:
        seconds += likely_seconds
        is_slow = likely_seconds >= SLOW_SECONDS
        slow_seconds += likely_seconds * is_slow
        is_past_the_share = is_slow and slow_seconds - likely_seconds / 2 > share_seconds
        if chosen and (seconds > BATCH_SECONDS or is_past_the_share):
            break
        chosen.append(job_id)
    return chosen


def _days_of_first_failures(jobs: list[Job]) -> dict[int, date]:
    """By case, for scripts. From that release on their packages hold still, or a newer onnx could pass for the fix."""
    wrong = Q(outcome__in=GRAVE) | Q(error_type="AssertionError")
    failures = Run.objects.filter(wrong, case=OuterRef("pk"), voided=False).order_by("pk")
    scripts = Case.objects.filter(pk__in={job.case_id for job in jobs}, reproducer__kind=protocol.ReproducerKind.SCRIPT)
    days = scripts.annotate(day=Subquery(failures.values("revision__dated")[:1])).values_list("pk", "day")
    return {case: day.date() for case, day in days if day}


def _job_message(job: Job, as_of: date | None, flaky: bool) -> protocol.Job:
    subject, test = job.subject, job.original or job.subject
    assert test.reproducer is not None
    checks_reference = job.adhoc_run is not None and job.adhoc_run.checks_reference
    return protocol.Job(
        id=job.pk,
        kind=protocol.ReproducerKind(test.reproducer.kind),
        reproducer=test.reproducer.blob_id,
        rtol=test.rtol,
        atol=test.atol,
        criteria=Tolerance.of(test).rules,
        against=_against(job, test.reproducer),
        timeout=subject.timeout,
        seed=job.seed,
        fresh=job.fresh or job.purpose not in (*ROUTINE, Purpose.COMPARE),
        flaky=flaky or job.fresh,
        expect="" if job.original else subject.expect,
        experiment=job.adhoc_run is not None and job.adhoc_run.is_experiment,
        reference=test.reproducer.needs_reference or checks_reference,
        checks_reference=checks_reference,
        network=test.reproducer.by_maintainer,
        as_of=as_of,
    )


def _against(job: Job, reproducer: Reproducer) -> protocol.Against | None:
    """For the jobs that run the reference: to make the expected outputs, to check them, or in an experiment."""
    runs_it_again = job.adhoc_run is not None and (job.adhoc_run.is_experiment or job.adhoc_run.checks_reference)
    if not (reproducer.needs_reference or (runs_it_again and reproducer.against)):
        return None
    against = protocol.Against.model_validate(reproducer.against or {})
    if against.kind == "revision":
        revision = job.revision.project.revisions.filter(name=against.name).first()
        if revision is None:  # the case came from another project, so its outputs are all that there is
            return None
        against.source = source_of(revision)
    return against
