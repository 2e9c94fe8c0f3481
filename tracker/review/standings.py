"""Storing where each case stands, and telling the history what changed."""

from collections.abc import Sequence, Set

from django.forms.models import model_to_dict

from tracker.models import Event, Issue, Run, Standing
from tracker.models.revision import span_text
from tracker.policy.closing import has_regressed
from tracker.policy.luck import is_flaky
from tracker.policy.terms import Span, Status
from tracker.policy.trend import Error, trend
from tracker.review.tracks import Track

WRITTEN = [field.name for field in Standing._meta.fields if field.name not in ("id", "case", "environment")]

Stored = dict[tuple[int, int], Standing]  # by case and environment


def read_standings(issue: Issue) -> Stored:
    known = Standing.objects.filter(case__issue=issue).select_related("told_run")
    return {
        (standing.case_id, standing.environment_id): standing
        for standing in known.defer(*(f"told_run__{field}" for field in Run.BULKY))
    }


def stands_as_before(track: Track, stored: Stored) -> bool:
    assessment, at = track.assessment, track.branch.at
    standing = stored.get((track.case.pk, track.environment.pk))
    if standing is None or (standing.status, standing.flaky) != (assessment.status, is_flaky(track.evidence)):
        return False
    fixed = [at(position).pk for position in assessment.fixed] if assessment.fixed else [None, None]
    broken_by = at(assessment.broken.last).pk if assessment.broken else standing.broken_by_id
    return [*fixed, broken_by] == [standing.fixed_from_id, standing.fixed_by_id, standing.broken_by_id]


def store_standings(stored: Stored, tracks: Sequence[Track], required: Set[Track]) -> bool:
    """Whether any changed."""
    changed, events = [], []
    for track in tracks:
        standing = stored.pop((track.case.pk, track.environment.pk), None)
        before = model_to_dict(standing, WRITTEN) if standing else None
        standing = standing or Standing(case=track.case, environment=track.environment)
        _update(standing, track, track in required)
        if event := _news(standing, track):
            events.append(event)
        if model_to_dict(standing, WRITTEN) != before:
            standing.pk = None  # an upsert finds the row by case and environment
            changed.append(standing)
    Standing.objects.filter(pk__in=[standing.pk for standing in stored.values()]).delete()
    Standing.objects.bulk_create(
        changed, update_conflicts=True, unique_fields=["case", "environment"], update_fields=WRITTEN, batch_size=500
    )
    Event.objects.bulk_create(events)
    return bool(changed or stored)


def describe(track: Track, span: Span | None) -> str:
    return span_text(*map(track.branch.at, span)) if span else ""


def _update(standing: Standing, track: Track, required: bool) -> None:
    assessment, at = track.assessment, track.branch.at
    standing.status = assessment.status
    standing.required = required
    standing.flaky = is_flaky(track.evidence)
    standing.run, standing.outcome = track.run, track.run.outcome if track.run else ""
    standing.stalled_on = None if track.stalled_on is None else at(track.stalled_on)
    standing.fixed_from, standing.fixed_by = map(at, assessment.fixed) if assessment.fixed else (None, None)
    if assessment.broken:
        standing.broken_by = at(assessment.broken.last)


def _news(standing: Standing, track: Track) -> Event | None:
    assessment, run, told = track.assessment, track.run, standing.told_status
    status = assessment.status
    settled = has_regressed(assessment) or status in (Status.FAILING_DIFFERENTLY, Status.FIXED, Status.NEVER_FAILED)
    if run is None or not settled or (status is Status.FAILING_DIFFERENTLY and assessment.wanted):
        return None
    if status == told:
        kind, text = _trend(standing, track, run)
    elif status is Status.FAILING and told in (Status.FIXED, Status.NEVER_FAILED):
        kind, text = Event.Kind.REGRESSED, f"{track} fails again at {track.head}: {run.summary}"
    elif status is Status.FAILING:
        kind, text = Event.Kind.FAILING, f"{track} fails at {track.head}: {run.summary}"
    elif status is Status.FAILING_DIFFERENTLY:
        kind, text = Event.Kind.FAILING_DIFFERENTLY, f"{track} fails in another way at {track.head}: {run.summary}"
    elif status is Status.FIXED:
        kind, text = Event.Kind.FIXED, f"{track} passes since {describe(track, assessment.fixed)}"
    else:
        kind, text = None, ""
    if kind or status != told:
        standing.told_status, standing.told_run = status, run
    if kind is None:
        return None
    revision = track.branch.at(assessment.fixed.last) if assessment.fixed else track.head
    return Event(issue=track.case.issue, kind=kind, text=text, run=run, revision=revision)


def _trend(standing: Standing, track: Track, run: Run) -> tuple[Event.Kind | None, str]:
    before = standing.told_run
    if track.assessment.status is not Status.FAILING or standing.flaky:
        return None, ""
    if before is None or before.revision_id == run.revision_id or before.epoch != run.epoch:
        return None, ""
    change = trend(Error(before.mismatch_percent, before.worst_diff), Error(run.mismatch_percent, run.worst_diff))
    if change is None:
        return None, ""
    words = "worse" if change == "worse" else "better, still failing,"
    return Event.Kind(change), f"{track} is {words} at {track.head}: {run.summary}; before, {before.summary}"
