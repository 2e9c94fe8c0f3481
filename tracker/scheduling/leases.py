"""Handing jobs to runners, and taking them back from those that went quiet."""

from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from tracker.masking.progress import masked_progress
from tracker.models import Build, Environment, Issue, Job, Lease, Revision, Runner, Token
from tracker.models.project import USUAL_TEST_PATHS
from tracker.policy.terms import PROBES, ROUTINE, Purpose
from tracker.scheduling.fleet import is_too_old
from tracker.scheduling.results import store_results
from tracker.text import clean
from workers import protocol

BATCH_SECONDS = 30  # so that a new head never waits long behind one batch
BATCH_JOBS = 500
MOST_LEASES_LOST = 4  # a job that keeps killing its runner must not do so for ever


@transaction.atomic
def claim(request: protocol.Claim, token: Token) -> protocol.Batch | None:
    """Lease the most urgent job of an environment, with the others that need the same build."""
    runner, _ = Runner.objects.update_or_create(name=clean(request.runner, 200), defaults={"seen_at": timezone.now()})
    # The lock lets only one runner at a time choose from this queue.
    environment = Environment.objects.select_for_update(no_key=True).filter(pk=request.environment).first()
    if environment is None or token.project_id not in (None, environment.project_id):
        return None
    if (request.unconfined_only and not environment.sandbox.strip()) or is_too_old(runner, environment):
        return None
    waiting = environment.jobs.filter(lease=None).order_by("rank", "pk")
    if token.purpose:
        waiting = waiting.filter(purpose=token.purpose)
    first = waiting.select_related("revision__project", "tests_from").first()
    if first is None:
        return None
    chosen = _fitting_one_batch(waiting.filter(revision=first.revision, tests_from=first.tests_from))
    lease = Lease.objects.create(
        runner=runner,
        environment=environment,
        revision=first.revision,
        expires_at=timezone.now() + timedelta(seconds=settings.LEASE_SECONDS),
    )
    # A review may have moved or dropped some of them meanwhile.
    waiting.filter(pk__in=chosen, revision=first.revision).update(lease=lease)
    jobs = list(lease.jobs.select_related("case__reproducer", "errand__reproducer").order_by("rank", "pk"))
    built_after = max((job.built_after for job in jobs if job.built_after), default=None)
    return protocol.Batch(
        lease=str(lease.pk),
        lease_seconds=settings.LEASE_SECONDS,
        source=source_of(first.revision, first.tests_from),
        environment=protocol.Environment.model_validate(environment, from_attributes=True),
        jobs=[_order(job) for job in jobs],
        control=any(job.purpose in (Purpose.CONFIRM, Purpose.CONTROL) for job in jobs),
        max_build_age=(timezone.now() - built_after).total_seconds() if built_after else None,
    )


@transaction.atomic
def report(lease_id: UUID, progress: protocol.Progress) -> bool:
    """Take a runner's progress and renew its lease. False if the lease was lost, and then nothing counts."""
    now = timezone.now()
    if not Lease.objects.filter(pk=lease_id).update(expires_at=now + timedelta(seconds=settings.LEASE_SECONDS)):
        return False
    lease = Lease.objects.select_related("runner").get(pk=lease_id)
    Runner.objects.filter(pk=lease.runner_id).update(seen_at=now)
    progress = masked_progress(progress)
    if progress.build:
        _store_build(lease, progress.build)
    store_results(lease, progress.results)
    if progress.finished:
        lease.delete()
    return True


def sweep() -> None:
    """Put the jobs of lapsed leases back in the queue."""
    lapsed = Lease.objects.filter(expires_at__lt=timezone.now())
    for lease_id in lapsed.values_list("pk", flat=True):
        with transaction.atomic():
            lease = lapsed.select_for_update().filter(pk=lease_id).first()
            if lease is None:
                continue
            # Jobs run in order, so only the first that has no result can be to blame.
            if suspect := lease.jobs.order_by("rank", "pk").first():
                _blame(suspect, lease)
            lease.delete()


def _blame(job: Job, lease: Lease) -> None:
    if job.leases_lost + 1 < MOST_LEASES_LOST:
        Job.objects.filter(pk=job.pk).update(leases_lost=F("leases_lost") + 1)
    else:
        reason = f"The runner was lost {MOST_LEASES_LOST} times."
        store_results(lease, [protocol.Result(job=job.pk, outcome=protocol.Outcome.INCONCLUSIVE, reason=reason)])


def _fitting_one_batch(jobs: QuerySet[Job]) -> list[int]:
    chosen: list[int] = []
    seconds = 0.0
    for job_id, likely_seconds, leases_lost in jobs.values_list("pk", "likely_seconds", "leases_lost")[:BATCH_JOBS]:
        seconds += likely_seconds
        # A job on its last chance goes alone, so that it takes no other down with it.
        alone = leases_lost >= MOST_LEASES_LOST - 1
        if chosen and (alone or seconds > BATCH_SECONDS):
            break
        chosen.append(job_id)
        if alone:
            break
    return chosen


def source_of(revision: Revision, tests_from: Revision | None = None) -> protocol.Source:
    project = revision.project
    return protocol.Source.model_validate(
        {
            "kind": project.kind,
            "location": project.location,
            "revision": revision.name,
            "ref": revision.ref or (project.branch and f"refs/heads/{project.branch}"),
            "build_command": project.build_command,
            "unmerged": revision.position is None,
            "test_paths": [*USUAL_TEST_PATHS, *project.test_paths],
            "tests_from": tests_from.name if tests_from else "",
        }
    )


def _order(job: Job) -> protocol.Job:
    subject, terms = job.subject, job.original or job.subject
    assert terms.reproducer is not None
    return protocol.Job(
        id=job.pk,
        kind=protocol.ReproducerKind(terms.reproducer.kind),
        reproducer=terms.reproducer.blob_id,
        rtol=terms.rtol,
        atol=terms.atol,
        timeout=subject.timeout,
        seed=job.seed,
        fresh=job.purpose not in ROUTINE,
        expect="" if job.original else subject.expect,
        experiment=job.errand is not None and job.errand.is_experiment,
        reference=terms.reproducer.needs_reference,
        network=terms.reproducer.by_maintainer,
    )


def _store_build(lease: Lease, build: protocol.BuildReport) -> None:
    builds = Build.objects.filter(revision=lease.revision_id, environment=lease.environment_id)
    known = builds.values_list("succeeded", flat=True).first()
    if build.cached and known == build.succeeded:
        return
    Build.objects.update_or_create(
        revision_id=lease.revision_id,
        environment_id=lease.environment_id,
        defaults={
            "succeeded": build.succeeded,
            "for_probe": not build.cached and not lease.jobs.exclude(purpose__in=PROBES).exists(),
            "log": clean(build.log),
            "seconds": build.seconds,
            "finished_at": timezone.now(),
        },
    )
    if known is False and build.succeeded:
        Issue.objects.filter(project__environments=lease.environment_id).mark_for_review()
