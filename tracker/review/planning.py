"""Queueing the runs that the policy wants."""

from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import datetime

from tracker.models import Issue, Job
from tracker.policy.evidence import Seen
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
    if any(job.revision_id == tip.pk and not job.tests_from_id and not job.original_id for job in queued):
        return True
    waiting = [job.pk for job in queued if job.purpose == Purpose.HEAD]
    return bool(waiting and Job.objects.filter(pk__in=waiting, lease=None).update(revision=tip))


def _jobs(track: Track, want: Want) -> list[Job]:
    at, test = track.branch.at, want.test
    original = test and track.versions.original(test)
    purpose = Purpose.ORIGINAL if original else want.purpose
    seconds = track.telling.seconds if track.telling else 0
    jobs = [new_job(track.case, track.environment.pk, at(want.position).pk, purpose, seconds) for _ in range(want.runs)]
    tests_from = at(test.revision) if test and track.versions.uses_the_repository(test) else None
    built_after = _since_the_fix(track) if purpose is Purpose.CONTROL else None
    for job in jobs:
        job.tests_from, job.original, job.built_after = tests_from, original or None, built_after
    return jobs


def _since_the_fix(track: Track) -> datetime:
    """A build holds libraries of the machine as it then was. So a control is built after the case began to pass."""
    passes = (s for s in track.sightings if s.seen is Seen.PASS and s.position > track.evidence.bad[-1])
    return max(filter(None, [next(passes).created_at, track.case.rechecked_at]))
