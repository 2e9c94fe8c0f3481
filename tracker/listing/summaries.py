"""Where each of many issues stands, in a fixed number of queries."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import Count, Max

from tracker.listing.needs import FAILING
from tracker.listing.severity import LOOKS_LIKE_ROUNDING, RANKS, reported_severity, run_severity
from tracker.models import Case, Issue, Standing
from tracker.policy.terms import PASSING


@dataclass
class Summary:
    issue: Issue
    cases: int = 0  # that count: waived ones do not
    passing: int = 0  # on every environment that they must pass on
    failing: int = 0  # on any of those
    flaky: bool = False
    # The worst over the cases' newest runs.
    mismatch_percent: float | None = None
    max_abs_diff: float | None = None
    lead_case: int | None = None  # the one that is furthest from passing
    lead_outcome: str = ""
    severity: int = 0
    diagnosis: str | None = None  # of the gravest failure

    def note_failure(self, severity: int, diagnosis: str) -> None:
        if severity > self.severity:
            self.severity = severity
            self.diagnosis = LOOKS_LIKE_ROUNDING if severity == RANKS[LOOKS_LIKE_ROUNDING] else diagnosis or None


def summarise(issues: Sequence[Issue]) -> list[Summary]:
    summaries = {issue.pk: Summary(issue) for issue in issues}
    counted = Case.objects.filter(issue__in=summaries, waived=False).values_list("issue").order_by()
    for issue_id, cases, severity in counted.annotate(Count("pk"), severity=Max(reported_severity())):
        summaries[issue_id].cases = cases
        summaries[issue_id].note_failure(severity, "")
    standings = Standing.objects.filter(case__issue__in=summaries, required=True).order_by("case")
    fields = ("case", "status", "flaky", "run__outcome", "run__mismatch_percent", "run__max_abs_diff")
    by_issue = defaultdict(list)
    ranked = standings.annotate(severity=run_severity())
    for row in ranked.values_list("case__issue", *fields, "severity", "run__diagnosis", named=True):
        by_issue[row.case__issue].append(row)
    for issue_id, rows in by_issue.items():
        summary = summaries[issue_id]
        summary.passing = len({row.case for row in rows} - {row.case for row in rows if row.status not in PASSING})
        summary.failing = len({row.case for row in rows if row.status in FAILING})
        summary.flaky = any(row.flaky for row in rows)
        summary.mismatch_percent = _worst(row.run__mismatch_percent for row in rows)
        summary.max_abs_diff = _worst(row.run__max_abs_diff for row in rows)
        lead = max(rows, key=lambda row: (row.severity, badness(row.run__mismatch_percent)))
        summary.lead_case, summary.lead_outcome = lead.case, lead.run__outcome or ""
        summary.note_failure(lead.severity, lead.run__diagnosis)
    return list(summaries.values())


def badness(figure: float | None) -> float:
    """Orders figures: unknown below all, NaN with infinity."""
    if figure is None:
        return -1.0
    return math.inf if math.isnan(figure) else figure


def _worst(figures: Iterable[float | None]) -> float | None:
    return max(figures, key=badness)
