"""Where each issue stands, worked out when it changes, so that a list reads one row for each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import prefetch_related_objects

from tracker.listing.history import badness
from tracker.listing.needs import FAILING, needs_shown
from tracker.listing.severity import LOOKS_LIKE_ROUNDING, RANKS, severity
from tracker.listing.sparkline import trend_of
from tracker.models import Issue, Standing, Summary
from tracker.models.run import worst_diff
from tracker.policy.terms import PASSING

WRITTEN = [field.name for field in Summary._meta.fields if not field.primary_key]


class Place(NamedTuple):
    """A standing, with its run."""

    case: int
    status: str
    required: bool
    flaky: bool
    stalled_on: int | None
    run__outcome: str | None
    run__diagnosis: str | None
    run__mismatch_percent: float | None
    worst_diff: float | None
    run__max_rel_diff: float | None

    @property
    def severity(self) -> int:
        if self.status not in FAILING:
            return 0
        return severity(self.run__outcome or "", self.run__diagnosis or "", self.worst_diff, self.run__max_rel_diff)


def summarise(issues: Sequence[Issue]) -> list[Summary]:
    prefetch_related_objects(issues, "summary")
    return [getattr(issue, "summary", None) or Summary(issue=issue) for issue in issues]


def store_summary(issue: Issue) -> None:
    """The caller holds the issue's lock."""
    summary = Summary(issue_id=issue.pk)
    standings = Standing.objects.filter(case__issue=issue).annotate(worst_diff=worst_diff("run__"))
    places = [Place(*row) for row in standings.values_list(*Place._fields)]
    _add_reports(summary, issue, ran={place.case for place in places if place.run__outcome})
    if required := sorted((place for place in places if place.required), key=lambda place: place.case):
        _add_runs(summary, required)
    statuses, stalled = {place.status for place in places}, any(place.stalled_on for place in places)
    needs = needs_shown(issue, statuses, fails=bool(summary.failing), stalled=stalled)
    summary.needs = f" {' '.join(needs)} "
    Summary.objects.bulk_create([summary], update_conflicts=True, unique_fields=["issue"], update_fields=WRITTEN)


def _add_reports(summary: Summary, issue: Issue, ran: set[int]) -> None:
    """Until a case has run, its report says how grave it is."""
    for case, reported in issue.cases.filter(waived=False).values_list("pk", "reported"):
        summary.cases += 1
        if case not in ran and "kind" in reported:
            figures = reported.get("max_abs_diff"), reported.get("max_rel_diff")
            _note_failure(summary, severity(reported["kind"], "", *figures), "")


def _add_runs(summary: Summary, places: Sequence[Place]) -> None:
    summary.passing = len({each.case for each in places} - {each.case for each in places if each.status not in PASSING})
    summary.failing = len({place.case for place in places if place.status in FAILING})
    summary.flaky = any(place.flaky for place in places)
    summary.mismatch_percent = _worst(place.run__mismatch_percent for place in places)
    summary.max_abs_diff = _worst(place.worst_diff for place in places)
    lead = max(places, key=lambda place: (place.severity, badness(place.run__mismatch_percent)))
    summary.lead_case, summary.lead_outcome, summary.trend = lead.case, lead.run__outcome or "", trend_of(lead.case)
    _note_failure(summary, lead.severity, lead.run__diagnosis or "")


def _note_failure(summary: Summary, rank: int, diagnosis: str) -> None:
    if rank > summary.severity:
        summary.severity = rank
        summary.diagnosis = LOOKS_LIKE_ROUNDING if rank == RANKS[LOOKS_LIKE_ROUNDING] else diagnosis


def _worst(figures: Iterable[float | None]) -> float | None:
    return max(figures, key=badness)
