"""Queueing the runs that a review finds missing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import TypeVar

from django.utils import timezone

from tracker.jobs.queue import AFTER_A_TIMEOUT, new_job
from tracker.models import Issue, Job, Project, Revision
from tracker.policy.evidence import Meaning
from tracker.policy.types import Purpose, Want
from tracker.review.cases import MOST_IDS, CaseReview
from workers.protocol import Outcome

CHARTED_RELEASES = 20  # the newest

Pending = Mapping[tuple[int | None, int], Sequence[Job]]  # by case and environment
Reviewed = TypeVar("Reviewed", bound=CaseReview)


def queue_runs(issue: Issue, reviews: Sequence[CaseReview], closing: Set[CaseReview]) -> None:
    """`closing` holds those whose last runs are all that keeps the issue open."""
    pending = pending_jobs([issue])
    lacking = {review for review, _ in lacking_a_tip_job(reviews, pending)}
    jobs = []
    for review in reviews:
        queued, assessment = pending[review.case.pk, review.environment.pk], review.assessment
        if assessment.tip_run and review in lacking:
            jobs += _on_reporters_revision(review, assessment.tip_run) + _jobs(review, assessment.tip_run)
        want = assessment.closing_run if review in closing else assessment.wanted
        # What to run next depends on the results still to come, except for the control that ends the wait.
        awaited = {Purpose.HEAD, Purpose.BISECT, Purpose.SEARCH} if review in closing else {Purpose.HEAD}
        if want and all(job.purpose in (*awaited, Purpose.HISTORY) for job in queued):
            jobs += _jobs(review, want)
        elif not (want or assessment.tip_run) and runs_on_each_release(review):
            jobs += _for_the_chart(review, queued)
    Job.objects.bulk_create(jobs, batch_size=1000)
    for review in reviews:
        review.own_reference.order_check()


def runs_on_each_release(review: CaseReview) -> bool:
    """A whole model's error moves without crossing any limit, which no bisection would show. Releases cost no build."""
    return review.case.is_whole_model and review.branch.project.kind == Project.Kind.PYPI


def _for_the_chart(review: CaseReview, queued: Sequence[Job]) -> list[Job]:
    """One on each recent release that has no run yet."""
    case, tip = review.case, review.branch.tip
    if tip is None or review.branch.issue.is_pull_request:
        return []
    recent = range(max(tip + 1 - CHARTED_RELEASES, 0), tip)
    # Not from the review's own runs, which may leave out the redundant ones.
    runs = case.runs.filter(epoch=case.epoch, environment=review.environment, revision__position__gte=recent.start)
    untried = set(recent).difference(runs.values_list("revision__position", flat=True), review.context.unbuildable)
    jobs = (job for position in sorted(untried, reverse=True) for job in _jobs(review, Want(Purpose.HISTORY, position)))
    return [job for job in jobs if all(each.revision_id != job.revision_id for each in queued)]


def _on_reporters_revision(review: CaseReview, tip_run: Want) -> list[Job]:
    """A report's script first runs where it failed for its reporter, unless that costs one of the day's builds."""
    case = review.case
    position = case.known_bad.position if case.found and case.known_bad and not review.versions.own else None
    if position is None or position == tip_run.position or review.branch.project.compiles:
        return []
    [job] = _jobs(review, Want(Purpose.SEARCH, position))
    job.rank = timezone.now()
    return [job]


def pending_jobs(issues: Sequence[Issue]) -> Pending:
    pending = defaultdict(list)
    for job in Job.objects.filter(case__issue__in=issues):
        pending[job.case_id, job.environment_id].append(job)
    return pending


def lacking_a_tip_job(reviews: Sequence[Reviewed], pending: Pending) -> Iterator[tuple[Reviewed, Revision]]:
    """Those that need a new job, with their tip. One for an older tip is moved, and keeps its place in line."""
    due: dict[Revision, dict[Reviewed, set[int]]] = defaultdict(dict)
    for review in reviews:
        if want := review.assessment.tip_run:
            tip, queued = review.branch.at(want.position), pending[review.case.pk, review.environment.pk]
            if not any(job.revision_id == tip.pk and not job.tests_from_id and not job.original_id for job in queued):
                due[tip][review] = {job.pk for job in queued if job.purpose == Purpose.HEAD}
    for tip, waiting in due.items():
        moved = _move_jobs([pk for ids in waiting.values() for pk in ids], tip)
        yield from ((review, tip) for review, ids in waiting.items() if ids.isdisjoint(moved))


def _move_jobs(ids: Sequence[int], revision: Revision) -> set[int]:
    """Returns those that no runner had. One that is locked is being claimed, and waiting for it could deadlock."""
    moved: set[int] = set()
    for start in range(0, len(ids), MOST_IDS):
        free = Job.objects.filter(pk__in=ids[start : start + MOST_IDS], lease=None)
        locked = list(free.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
        Job.objects.filter(pk__in=locked).update(revision=revision)
        moved.update(locked)
    return moved


def _jobs(review: CaseReview, want: Want) -> list[Job]:
    at, test = review.branch.at, want.test
    original = test and review.versions.original(test)
    purpose = Purpose.ORIGINAL if original else want.purpose
    hung = next((run for run in review.runs[-1:] if run.outcome == Outcome.TIMEOUT), None)
    seconds = like.seconds if (like := hung or review.head_run) else 0
    jobs = [
        new_job(review.case, review.environment.pk, at(want.position).pk, purpose, seconds) for _ in range(want.runs)
    ]
    tests_from = at(test.revision) if test and review.versions.uses_the_repository(test) else None
    built_after = _since_the_fix(review) if purpose is Purpose.CONTROL else None
    for job in jobs:
        job.tests_from, job.original, job.built_after = tests_from, original or None, built_after
        job.rank += AFTER_A_TIMEOUT * bool(hung)
    return jobs


def _since_the_fix(review: CaseReview) -> datetime:
    """A build holds libraries of the machine as it then was. So a control is built after the case began to pass."""
    passes = (run for run in review.runs if run.meaning is Meaning.PASS and run.position > review.evidence.bad[-1])
    return max(filter(None, [next(passes).created_at, review.case.rechecked_at]))
