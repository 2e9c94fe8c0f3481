"""The issue page."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet, prefetch_related_objects
from django.db.models.functions import Length, Substr
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.experiments.reading import findings_shown
from tracker.listing.needs import FAILING
from tracker.listing.redaction import redactor_for
from tracker.listing.related import attach_revisions
from tracker.listing.summaries import summarise
from tracker.models import Case, Issue, Job, Label, Person, Report, Revision, Standing
from tracker.text import without_credentials
from tracker.web.grid import grids_of
from tracker.web.inputs import page_of
from tracker.web.replies import plain_text
from tracker.web.verdict import verdict_of
from tracker.web.views.chart import chart_context, chart_for_a_page

CASES_PER_PAGE = 25
EVENTS_PER_PAGE = 40
MOST_REPORTS = 5
MOST_TRIALS = 10
REPORT_EXCERPT = 40_000
MARGIN = 20_000  # read beyond an excerpt, and dropped once masked, so that it does not end in half a hidden value


def show(request: HttpRequest, issue: Issue) -> HttpResponse:
    attach_revisions([issue], "fixed_from", "fixed_by", "broken_from", "broken_by")
    prefetch_related_objects([issue.project], "environments")
    [summary] = summarise([issue])
    cases = page_of(request, _failing_first(issue), CASES_PER_PAGE, "cases")
    charted = _charted_case(request, issue, summary.lead_case, cases)
    history = (
        issue.events.select_related("revision", "outgoing")
        .defer("revision__changed_files", "revision__changed_lines")
        .order_by("-pk")
    )
    leased_for = list(Job.objects.filter(case__issue=issue).order_by("pk").values_list("lease__revision", flat=True))
    context = {
        "issue": issue,
        "title": redactor_for(request).text(issue.title),
        "summary": summary,
        "verdict": verdict_of(issue, request.user),
        "cases": cases,
        "grids": grids_of(issue, list(cases)),
        "findings": findings_shown(case__in=[case.pk for case in cases]),
        "events": page_of(request, history, EVENTS_PER_PAGE, "events"),
        "reports": _reports(request, issue),
        "trials": issue.trials.select_related("revision").order_by("-pk")[:MOST_TRIALS],
        "queued": len(leased_for),
        "running_at": Revision.objects.filter(pk__in=list(filter(None, leased_for))[:1]).only("name").first(),
        **(chart_for_a_page(request, charted) if charted else {}),
        **triage_choices(),
    }
    return render(request, "issue/page.html", context)


def chart(request: HttpRequest, issue: Issue) -> HttpResponse:
    [summary] = summarise([issue])
    charted = _charted_case(request, issue, summary.lead_case, [])
    if charted is None:
        raise Http404
    return render(request, "parts/chart.html", chart_context(request, charted))


def report_text(request: HttpRequest, issue: Issue, report: int) -> HttpResponse:
    return plain_text(without_credentials(redactor_for(request).text(get_object_or_404(issue.reports, pk=report).text)))


def triage_choices() -> dict[str, Any]:
    return {
        "people": Person.objects.filter(is_active=True).order_by("username"),
        "labels": Label.objects.filter(Exists(Issue.labels.through.objects.filter(label=OuterRef("pk")))),
        "priorities": list(reversed(Issue.Priority)),
        "resolutions": list(Issue.Resolution),
    }


def _reports(request: HttpRequest, issue: Issue) -> list[tuple[Report, str]]:
    """Each with the start of its text."""
    start = Substr("text", 1, REPORT_EXCERPT + MARGIN)
    found: list[tuple[Report, str]] = []
    for report in issue.reports.defer("text").annotate(start=start, length=Length("text"))[:MOST_REPORTS]:
        text = redactor_for(request).text(report.start)
        found.append((report, (text[:-MARGIN] if report.length > len(report.start) else text)[:REPORT_EXCERPT]))
    return found


def _failing_first(issue: Issue) -> QuerySet[Case]:
    fails = Exists(Standing.objects.filter(case=OuterRef("pk"), status__in=FAILING))
    return issue.cases.order_by("waived", fails.desc(), "pk")


def _charted_case(request: HttpRequest, issue: Issue, lead: int | None, listed: Sequence[Case]) -> Case | None:
    def find(pk: int) -> Case | None:
        return next((case for case in listed if case.pk == pk), None) or issue.cases.filter(pk=pk).first()

    asked = request.GET.get("chart", "")
    chosen = find(int(asked)) if asked.isdecimal() and len(asked) < 19 else None
    return chosen or find(lead or 0) or issue.cases.first()
