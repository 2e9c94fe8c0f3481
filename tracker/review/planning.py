"""Queueing the runs that the policy wants."""

from collections import defaultdict
from collections.abc import Sequence, Set

from tracker.models import Issue, Job
from tracker.policy.terms import Purpose, Want
from tracker.review.tracks import Track
from tracker.scheduling.queue import new_job


def plan(issue: Issue, tracks: Sequence[Track], closing: Set[Track]) -> None:
    """`closing` holds the tracks whose last runs are all that keeps the issue open."""
    pending = defaultdict(list)
    for job in Job.objects.filter(case__issue=issue):
        pending[job.case_id, job.environment_id].append(job)
    jobs = []
    for track in tracks:
        queued, assessment = pending[track.case.pk, track.environment.pk], track.assessment
        if assessment.tip_run and not _aim_at(track, assessment.tip_run, queued):
            jobs += _jobs(track, assessment.tip_run)
        want = assessment.closing_run if track in closing else assessment.wanted
        # What to run next depends on the results still to come, except for the control that ends the wait.
        awaited = {Purpose.HEAD, Purpose.BISECT, Purpose.SEARCH} if track in closing else {Purpose.HEAD}
        if want and all(job.purpose in awaited for job in queued):
            jobs += _jobs(track, want)
    Job.objects.bulk_create(jobs, batch_size=1000)


def _aim_at(track: Track, want: Want, queued: Sequence[Job]) -> bool:
    """See that a job already queued tests the tip. One for an older tip skips ahead, keeping its place in line."""
    tip = track.branch.at(want.position)
    if any(job.revision_id == tip.pk for job in queued):
        return True
    waiting = [job.pk for job in queued if job.purpose == Purpose.HEAD]
    return bool(waiting and Job.objects.filter(pk__in=waiting, lease=None).update(revision=tip))


def _jobs(track: Track, want: Want) -> list[Job]:
    revision = track.branch.at(want.position)
    seconds = track.telling.seconds if track.telling else 0
    return [new_job(track.case, track.environment.pk, revision.pk, want.purpose, seconds) for _ in range(want.runs)]
