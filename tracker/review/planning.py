"""Queueing what a review finds missing: the runs that the policy wants, and the references of models.

A reference is a model's expected outputs. A runner makes them, since the server evaluates no model.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import TypeVar

from django.utils import timezone

from tracker.jobs.queue import AFTER_A_TIMEOUT, new_job, send_adhoc_runs
from tracker.models import AdhocRun, Case, Environment, Event, Issue, Job, Project, Reproducer, Revision
from tracker.policy.evidence import Meaning
from tracker.policy.types import Purpose, Want
from tracker.review.cases import MOST_IDS, CaseReview
from workers.protocol import Outcome

RETRY_AFTER = timedelta(minutes=1)  # a reference that could not be made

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
        if want and all(job.purpose in awaited for job in queued):
            jobs += _jobs(review, want)
    Job.objects.bulk_create(jobs, batch_size=1000)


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


def advance_references(issue: Issue, cases: Iterable[Case]) -> None:
    """Give each model without expected outputs the completed one if a runner has made it, or else order it."""
    for case in cases:
        if not (case.approved and (bare := case.reproducer) and bare.needs_reference):
            continue
        if whole := bare.completed:  # nothing has run on the case, so no new epoch is needed
            case.reproducer = whole
            case.rtol = whole.rtol if case.rtol is None else case.rtol
            case.atol = whole.atol if case.atol is None else case.atol
            case.save()
            issue.events.create(kind=Event.Kind.CHANGED, text=f"The expected outputs of {case} are {whole.origin}")
        elif (last := _last_attempt(issue.project, bare)) is None or _may_work_now(last):
            order_reference(issue.project, bare, avoid=last.environment if last else None)


def order_reference(project: Project, bare: Reproducer, avoid: Environment | None = None) -> AdhocRun | None:
    """Queue it on an environment with a live runner if there is one. The revision is not built for it."""
    environments = sorted(project.environments.filter(retired=False), key=lambda each: each == avoid)
    served = [each for each in environments if any(offer.runner.is_live for offer in each.offers.all())]
    if not (environment := next(iter(served or environments), None)) or not project.tip:
        return None
    adhoc_run = AdhocRun(revision=project.tip, environment=environment, reproducer=bare)
    send_adhoc_runs([adhoc_run], awaited=True)
    return adhoc_run


def _last_attempt(project: Project, bare: Reproducer) -> AdhocRun | None:
    return bare.adhoc_runs.filter(environment__project=project).select_related("environment").order_by("pk").last()


def obstacle_to_reference(project: Project, case: Case) -> tuple[str, str]:
    """Why the case has no expected outputs yet, as a blocker's text and action."""
    assert case.reproducer is not None
    last = _last_attempt(project, case.reproducer)
    if last is None or last.result is None:
        return f"{case} waits for a runner to make its expected outputs.", "Keep a runner serving the project."
    reason = last.result["reason"].rstrip(".")
    if last.outcome == Outcome.INCONCLUSIVE:
        return f"The expected outputs of {case} could not be made: {reason}.", "Mend that. It is tried again."
    return f"{case} has no expected outputs, and none can be made: {reason}.", "Attach it with its expected outputs."


def _may_work_now(last: AdhocRun) -> bool:
    if last.finished_at is None:
        return last.environment.retired
    return last.outcome != Outcome.UNSUPPORTED and timezone.now() - last.finished_at > RETRY_AFTER
