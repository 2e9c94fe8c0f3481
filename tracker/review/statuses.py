"""Storing each case's status on each environment, and adding an event to the history when one changes."""

from collections.abc import Sequence, Set

from django.forms.models import model_to_dict

from tracker.models import CaseStatus, Event, Issue, Run
from tracker.models.fields import across
from tracker.models.projects import span_text
from tracker.policy.closing import has_regressed
from tracker.policy.luck import is_flaky
from tracker.policy.trend import trend
from tracker.policy.types import Status
from tracker.review.cases import CaseReview
from tracker.review.runs import error_of, repeats_to_keep

WRITTEN = [field.name for field in CaseStatus._meta.fields if field.name not in ("id", "case", "environment")]

Stored = dict[tuple[int, int], CaseStatus]  # by case and environment


def read_statuses(issue: Issue) -> Stored:
    known = CaseStatus.objects.filter(case__issue=issue).select_related("told_run")
    return {(row.case_id, row.environment_id): row for row in known.defer(*across(["told_run"], Run.BULKY))}


def is_unchanged(review: CaseReview, stored: Stored) -> bool:
    """Whether the review came to the status, the fix and the break that are stored."""
    assessment, at = review.assessment, review.branch.at
    row = stored.get((review.case.pk, review.environment.pk))
    if row is None or (row.status, row.flaky) != (assessment.status, is_flaky(review.evidence)):
        return False
    fixed = [at(position).pk for position in assessment.fixed] if assessment.fixed else [None, None]
    broken_by = at(assessment.broken.last).pk if assessment.broken else row.broken_by_id
    return [*fixed, broken_by] == [row.fixed_from_id, row.fixed_by_id, row.broken_by_id]


def store_statuses(stored: Stored, reviews: Sequence[CaseReview], required: Set[CaseReview]) -> None:
    """Those that are left over in `stored` are deleted."""
    changed, events = [], []
    for review in reviews:
        row = stored.pop((review.case.pk, review.environment.pk), None)
        before = model_to_dict(row, WRITTEN) if row else None
        row = row or CaseStatus(case=review.case, environment=review.environment)
        _update(row, review, review in required)
        if event := _event_for(row, review):
            events.append(event)
        if model_to_dict(row, WRITTEN) != before:
            changed.append(row)
    CaseStatus.objects.filter(pk__in=[row.pk for row in stored.values()]).delete()
    write_statuses(changed)
    Event.objects.bulk_create(events)


def write_statuses(rows: Sequence[CaseStatus]) -> None:
    for row in rows:
        row.pk = None  # an upsert finds the row by case and environment
    CaseStatus.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["case", "environment"], update_fields=WRITTEN, batch_size=500
    )


def _update(row: CaseStatus, review: CaseReview, required: bool) -> None:
    assessment, at = review.assessment, review.branch.at
    row.status = assessment.status
    row.required = required
    row.flaky = is_flaky(review.evidence)
    row.reproduced = review.facts.has_failed
    row.repeats_to_keep = repeats_to_keep(review.versions.own, assessment.streak_needed)
    row.run, row.outcome = review.run, review.run.outcome if review.run else ""
    row.stalled_on = None if review.stalled_on is None else at(review.stalled_on)
    row.fixed_from, row.fixed_by = map(at, assessment.fixed) if assessment.fixed else (None, None)
    if assessment.broken:
        row.broken_by = at(assessment.broken.last)


def _event_for(row: CaseStatus, review: CaseReview) -> Event | None:
    """An event if the status has settled on something that the history does not say yet. Notes it in the row."""
    assessment, run, previous = review.assessment, review.run, row.told_status
    status = assessment.status
    settled = has_regressed(assessment) or status in (Status.FAILING_DIFFERENTLY, Status.FIXED, Status.NEVER_FAILED)
    if run is None or not settled or (status is Status.FAILING_DIFFERENTLY and assessment.wanted):
        return None
    name, result = review.name, f"{review.head and review.head.in_words}: {run.summary}"
    if status == previous:
        kind, text = _trend(row, review, run)
    elif status is Status.FAILING and previous in (Status.FIXED, Status.NEVER_FAILED):
        kind, text = Event.Kind.REGRESSED, f"{name} fails again at {result}"
    elif status is Status.FAILING:
        kind, text = Event.Kind.FAILING, f"{name} fails at {result}"
    elif status is Status.FAILING_DIFFERENTLY:
        kind, text = Event.Kind.FAILING_DIFFERENTLY, f"{name} fails in another way at {result}"
    elif status is Status.FIXED:
        fix = span_text(*map(review.branch.at, assessment.fixed)) if assessment.fixed else ""
        kind, text = Event.Kind.FIXED, f"{name} passes since {fix}"
    else:
        kind, text = None, ""
    if kind or status != previous:
        row.told_status, row.told_run = status, run
    if kind is None:
        return None
    revision = review.branch.at(assessment.fixed.last) if assessment.fixed else review.head
    return Event(issue=review.case.issue, kind=kind, text=text, run=run, revision=revision)


def _trend(row: CaseStatus, review: CaseReview, run: Run) -> tuple[Event.Kind | None, str]:
    before = row.told_run
    if review.assessment.status is not Status.FAILING or row.flaky:
        return None, ""
    if before is None or before.revision_id == run.revision_id or before.epoch != run.epoch:
        return None, ""
    change = trend(error_of(before), error_of(run))
    if change is None:
        return None, ""
    words = "worse" if change == "worse" else "better, still failing,"
    return Event.Kind(change), f"{review.name} is {words} at {review.head}: {run.summary}; before, {before.summary}"
