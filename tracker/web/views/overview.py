"""What needs a person now, and whether the machines are well."""

from typing import NamedTuple

from django.db.models import Count, Prefetch, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.listing.needs import WORDS, Need, count_needs, needing
from tracker.listing.query import IssueQuery
from tracker.models import Issue, Lease, Offer, Project, Run, Runner
from tracker.scheduling.fleet import queues
from tracker.web.charts.backlog import backlog_chart
from tracker.web.rows import Row, rows_by_id

ROWS_PER_SECTION = 6
LATEST_RUNS = 7
MOST_RUNNERS = 12


class Section(NamedTuple):
    title: str
    hint: str
    query: str
    total: int
    rows: list[Row]


def show(request: HttpRequest) -> HttpResponse:
    issues = Issue.objects.all()
    totals = issues.aggregate(
        open=Count("pk", filter=Q(state=Issue.State.OPEN)), closed=Count("pk", filter=Q(state=Issue.State.CLOSED))
    )
    context = {
        "totals": totals,
        "sections": _sections(issues, totals["closed"]),
        "chart": backlog_chart(issues, totals["open"]),
        "latest_runs": _latest_runs(),
        "runners": _runners(),
        "queues": [queue for queue in queues() if queue.waiting or queue.trouble],
        "unreachable": Project.objects.exclude(poll_error=""),
    }
    return render(request, "overview.html", context)


def _sections(issues: QuerySet[Issue], closed: int) -> list[Section]:
    by_priority = issues.order_by("-priority", "-pk").values_list("pk", flat=True)
    counts = count_needs()
    found = {need: list(by_priority.filter(needing(need))[:ROWS_PER_SECTION]) for need in Need if counts[need]}
    last_closed = list(by_priority.filter(state=Issue.State.CLOSED).order_by("-closed_at")[: ROWS_PER_SECTION + 2])
    rows = rows_by_id(set(last_closed).union(*found.values()))
    sections = [
        Section(*WORDS[need], IssueQuery(needs=need).encode(), counts[need], [rows[pk] for pk in ids])
        for need, ids in found.items()
    ]
    query = IssueQuery(state="closed", sort="updated").encode()
    sections.append(Section("Closed", "The newest first.", query, closed, [rows[pk] for pk in last_closed]))
    return [section for section in sections if section.rows]


def _latest_runs() -> list[Run]:
    """A streak is shown once."""
    runs = Run.objects.select_related("case", "revision").only("outcome", "environment", "case__name", "revision__name")
    distinct: dict[object, Run] = {}
    for run in runs.order_by("-pk")[: 8 * LATEST_RUNS]:
        distinct.setdefault((run.case_id, run.revision_id, run.environment_id, run.outcome), run)
    return list(distinct.values())[:LATEST_RUNS]


def _runners() -> list[tuple[Runner, Lease | None]]:
    leases = {lease.runner_id: lease for lease in Lease.objects.select_related("revision")}
    offers = Prefetch("offers", Offer.objects.select_related("environment__project"))
    runners = Runner.objects.order_by("-seen_at").prefetch_related(offers)[:MOST_RUNNERS]
    return [(runner, leases.get(runner.pk)) for runner in runners]
