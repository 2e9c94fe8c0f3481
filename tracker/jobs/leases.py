"""Taking a runner's progress on its batch, and taking the jobs back from runners that went quiet.

A runner calls `report` as it goes. The scheduler calls `take_back_expired`.
"""

from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from tracker.base.text import clean
from tracker.jobs.building import store_progress
from tracker.jobs.placement import note_made_build
from tracker.jobs.results import masked_progress, store_results
from tracker.models import Build, Issue, Lease, Runner
from tracker.policy.types import PROBES
from workers import protocol

# What keeps killing its runner must not do so for ever, be it a job or the build that the job waits for.
MOST_RUNNERS_LOST = 5
MOST_LEASES_LOST = 12


@transaction.atomic
def report(lease_id: UUID, progress: protocol.Progress) -> bool:
    """Take a runner's progress and renew its lease. False if the lease was lost, and then nothing counts."""
    now = timezone.now()
    starting = {} if progress.starting is None else {"running": progress.starting}
    expires_at = now + timedelta(seconds=settings.LEASE_SECONDS)
    if not Lease.objects.filter(pk=lease_id).update(expires_at=expires_at, **starting):
        return False
    lease = Lease.objects.select_related("runner").get(pk=lease_id)
    Runner.objects.filter(pk=lease.runner_id).update(seen_at=now)
    progress = masked_progress(progress)
    store_progress(lease, progress.building)
    if progress.build:
        _store_build(lease, progress.build)
    note_made_build(lease, progress)
    store_results(lease, progress.results)
    if progress.finished:
        lease.delete()
    return True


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


def take_back_expired() -> None:
    """Put the jobs of lapsed leases back in the queue."""
    lapsed = Lease.objects.filter(expires_at__lt=timezone.now())
    for lease_id in lapsed.values_list("pk", flat=True):
        with transaction.atomic():
            lease = lapsed.select_for_update().filter(pk=lease_id).first()
            if lease:
                _take_back(lease)


def _take_back(lease: Lease) -> None:
    """Count the loss against the job that was running, or else against all, and give up on those at the limit."""
    if lease.running is not None and (blamed := lease.jobs.filter(pk=lease.running)).exists():
        counter, most, when = "runners_lost", MOST_RUNNERS_LOST, "while this ran"
    else:
        blamed = lease.jobs.all()
        counter, most, when = "leases_lost", MOST_LEASES_LOST, "before this could start, perhaps to the build"
    reason, spent = f"The runner was lost {most} times {when}.", blamed.filter(**{f"{counter}__gte": most - 1})
    given_up = [protocol.Result(job=job.pk, outcome=protocol.Outcome.INCONCLUSIVE, reason=reason) for job in spent]
    store_results(lease, given_up)  # first, as it locks issues, which come before jobs
    blamed.update(**{counter: F(counter) + 1})
    lease.jobs.update(lost_lease=lease.pk)
    lease.delete()
