"""An issue's page, and the forms on it. The verdict at its top comes from `verdict.py`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet, prefetch_related_objects
from django.db.models.functions import Length, Substr
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.base.errors import UserError
from tracker.base.text import count, without_credentials
from tracker.issues import actions, cases, masked_edits, triage
from tracker.issues.listing import prefetch_revisions
from tracker.issues.people import find_person
from tracker.jobs.building import awaited_by
from tracker.models import Case, CaseStatus, Environment, Issue, Job, Label, Person, Report, Revision
from tracker.review.findings import findings_shown
from tracker.review.points import Point, evidence, order_of, points_of
from tracker.review.summaries import FAILING, summarise
from tracker.security.access import Ability, may
from tracker.security.redaction import redactor_for
from tracker.web.charts.error import chart_context, chart_for_a_page
from tracker.web.forms import actor_of, page_of, posted, whole_number
from tracker.web.tags import icon, outcome_icon, percent, run_link, tone
from tracker.web.views import runtimes
from tracker.web.views.verdict import verdict_of

CASES_PER_PAGE = 25
EVENTS_PER_PAGE = 40
MOST_REPORTS = 5
MOST_TRIALS = 10
MOST_BUILDS = 4
REPORT_EXCERPT = 40_000
MARGIN = 20_000  # read beyond an excerpt, and dropped once masked, so that it does not end in half a hidden value
NEWEST_REVISIONS = 18


class Line(NamedTuple):
    case: Case
    case_status: CaseStatus | None
    cells: list[dict[str, str] | None]


class Grid(NamedTuple):
    """Cases by revisions, on one environment."""

    environment: Environment
    revisions: list[Revision]
    lines: list[Line]


def show(request: HttpRequest, issue: Issue) -> HttpResponse:
    prefetch_revisions([issue], "fixed_from", "fixed_by", "broken_from", "broken_by")
    prefetch_related_objects([issue.project], "environments")
    [summary] = summarise([issue])
    cases = page_of(request, _failing_first(issue), CASES_PER_PAGE, "cases")
    charted = _charted_case(request, issue, summary.lead_case)
    history = (
        issue.events.select_related("revision", "outgoing")
        .defer("revision__changed_files", "revision__changed_lines")
        .order_by("-pk")
    )
    jobs = Job.objects.filter(case__issue=issue)
    leased_revisions = list(jobs.order_by("pk").values_list("lease__revision", flat=True))
    context = {
        "issue": issue,
        "title": redactor_for(request).text(issue.title),
        "summary": summary,
        "verdict": verdict_of(issue, request.user),
        "cases": cases,
        "grids": _grids(issue, list(cases)),
        "findings": findings_shown(case__in=[case.pk for case in cases]),
        "events": page_of(request, history, EVENTS_PER_PAGE, "events"),
        "reports": _reports(request, issue),
        "trials": issue.trials.select_related("revision").order_by("-pk")[:MOST_TRIALS],
        "bisections": issue.bisections.to_show(),
        "builds": awaited_by(jobs)[:MOST_BUILDS] if leased_revisions else [],
        "queued": len(leased_revisions),
        "running_at": Revision.objects.filter(pk__in=list(filter(None, leased_revisions))[:1]).only("name").first(),
        **(chart_for_a_page(request, charted) if charted else {}),
        **runtimes.card_context(request, issue.project, list(cases), charted),
        **triage_choices(),
    }
    return render(request, "issue/page.html", context)


def chart(request: HttpRequest, issue: Issue) -> HttpResponse:
    [summary] = summarise([issue])
    charted = _charted_case(request, issue, summary.lead_case)
    if charted is None:
        raise Http404
    return render(request, "parts/chart.html", chart_context(request, charted))


def report_text(request: HttpRequest, issue: Issue, report: int) -> HttpResponse:
    text = redactor_for(request).text(get_object_or_404(issue.reports, pk=report).text)
    return HttpResponse(without_credentials(text), content_type="text/plain; charset=utf-8")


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
    fails = Exists(CaseStatus.objects.filter(case=OuterRef("pk"), status__in=FAILING))
    return issue.cases.order_by("waived", fails.desc(), "pk")


def _charted_case(request: HttpRequest, issue: Issue, lead: int | None) -> Case | None:
    asked = request.GET.get("chart", "")
    chosen = issue.cases.filter(pk=int(asked)).first() if asked.isdecimal() and len(asked) < 19 else None
    return chosen or issue.cases.filter(pk=lead or 0).first() or issue.cases.first()


def _grids(issue: Issue, cases: Sequence[Case]) -> list[Grid]:
    """The columns are the newest revisions that were tried, and those that broke and fixed the issue."""
    runs = evidence(with_crossings=True).filter(case__in=cases)
    tried = issue.project.revisions.filter(Exists(runs.filter(revision=OuterRef("pk")))).defer(*Revision.BULKY)
    newest = tried.order_by(F("position").desc(nulls_first=True), "-pk")[:NEWEST_REVISIONS]
    shown = {*newest, *filter(None, (issue.broken_by, issue.fixed_by))}
    revisions = sorted(shown, key=lambda revision: order_of(revision.position, revision.pk))
    points = {(p.environment, p.case, p.revision): p for p in points_of(runs.filter(revision__in=revisions))}
    statuses = {
        (each.environment_id, each.case_id): each
        for each in CaseStatus.objects.filter(case__in=cases).only("case", "environment", "flaky", "required")
    }

    def line(environment: int, case: Case) -> Line:
        cells = [_cell(revision, points.get((environment, case.pk, revision.pk))) for revision in revisions]
        return Line(case, statuses.get((environment, case.pk)), cells)

    environments = [each for each in issue.project.environments.all() if not each.retired]
    return [Grid(each, revisions, [line(each.pk, case) for case in cases]) for each in environments]


def _cell(revision: Revision, point: Point | None) -> dict[str, str] | None:
    if point is None:
        return None
    label = title = f"{revision}: {point.outcome}"
    if point.failed and point.mismatch_percent:
        title += f", {percent(point.mismatch_percent)}"
    look = {"tone": tone(point.outcome), "icon": outcome_icon(point.outcome)}
    if point.is_flaky:
        title += f" in {point.failures} of {point.failures + point.passes} runs"
        look = {"tone": "warn", "icon": icon("warning")}
    return {"url": run_link(point.run), "label": label, "title": title, **look}


# The page's forms


def assign(request: HttpRequest, issue: Issue) -> str:
    name = posted(request, "assignee")
    triage.assign(issue, find_person(name) if name else None, actor_of(request))
    return f"Assigned to {name}." if name else "Unassigned."


def prioritise(request: HttpRequest, issue: Issue) -> str:
    triage.prioritise(issue, triage.find_priority(posted(request, "priority")), actor_of(request))
    return f"The priority is {issue.get_priority_display().lower()}."


def label(request: HttpRequest, issue: Issue) -> str:
    labelled = not posted(request, "undo")
    triage.label(issue, posted(request, "label"), actor_of(request), labelled)
    return "Label added." if labelled else "Label removed."


def note(request: HttpRequest, issue: Issue) -> str:
    triage.note(issue, posted(request, "text"), actor_of(request))
    return "Note added."


def retitle(request: HttpRequest, issue: Issue) -> str:
    title, was = posted(request, "title"), request.POST.get("was")
    masked_edits.retitle(issue, title, was, redactor_for(request), actor_of(request))
    return "Title changed."


def recheck(request: HttpRequest, issue: Issue) -> str:
    return f"Queued {count(cases.recheck(issue, actor_of(request)), 'run')}."


def hold(request: HttpRequest, issue: Issue) -> str:
    actions.hold(issue, actor_of(request), held=not posted(request, "undo"))
    return "On hold: it stays open whatever the evidence." if issue.held else "The hold is released."


def rearm(request: HttpRequest, issue: Issue) -> str:
    actions.rearm(issue, actor_of(request))
    return "It may close on evidence again."


@transaction.atomic
def waive(request: HttpRequest, issue: Issue) -> str:
    """Every case that is blocked for one reason."""
    blocked = list(issue.cases.filter(blockers__reason=posted(request, "reason")).distinct())
    for case in blocked:
        cases.waive(case, actor_of(request))
    return f"Waived {count(len(blocked), 'case')}."


def close(request: HttpRequest, issue: Issue) -> str:
    resolution, original = posted(request, "resolution"), None
    if resolution == Issue.Resolution.DUPLICATE:
        original = actions.find_issue(issue.project, whole_number(posted(request, "of"), "the other issue's number"))
    actions.close(issue, resolution, actor_of(request), posted(request, "reason"), original)
    return f"Closed as {issue.get_resolution_display()}."


def reopen(request: HttpRequest, issue: Issue) -> str:
    actions.reopen(issue, actor_of(request), posted(request, "reason"))
    return "Reopened."


def link_upstream(request: HttpRequest, issue: Issue) -> str:
    repository, _, number = posted(request, "upstream").partition("#")
    if not number:
        raise UserError("Write the upstream issue as OWNER/REPO#NUMBER.")
    named = may(request.user, Ability.CONFIGURE)
    actions.link_upstream(
        issue, repository, whole_number(number, "the upstream number"), actor_of(request), named=named
    )
    return f"Linked to {repository}#{number}."
