"""The card that charts a case's error, on the case's page and on its issue's."""

from typing import Any

from django.http import HttpRequest

from tracker.listing.history import evidence_of, points_of
from tracker.models import Case, Run
from tracker.web.charts.error import error_chart

MOST_RUNS_WITH_THE_PAGE = 200


def chart_for_a_page(request: HttpRequest, case: Case) -> dict[str, Any]:
    """The chart takes longer as a history grows, so a long one follows its page in a request of its own."""
    if Run.with_reported.filter(case=case)[MOST_RUNS_WITH_THE_PAGE:].exists():
        return {"charted": case, "by_date": _is_by_date(request), "chart_follows": True}
    return chart_context(request, case)


def chart_context(request: HttpRequest, case: Case) -> dict[str, Any]:
    by_date = _is_by_date(request)
    points = points_of(evidence_of(case.issue, [case]))
    failures = Run.objects.select_related("revision").filter(
        pk__in=[point.run for point in points if point.failed][-1:]
    )
    return {
        "charted": case,
        "by_date": by_date,
        "chart": error_chart(case, points, by_date),
        "diagnosed": failures.exclude(diagnosis="").only("diagnosis", "diagnosis_text", "revision__name").first(),
    }


def _is_by_date(request: HttpRequest) -> bool:
    return request.GET.get("by") == "date"
