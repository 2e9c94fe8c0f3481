"""What needs a person now, and whether the machines are well."""

from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Count, Min, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from tracker.listing.needs import WORDS, Need, needing
from tracker.listing.query import IssueQuery
from tracker.models import Environment, Issue, Lease, Project, Run, Runner
from tracker.web.charts.backlog import backlog_chart
from tracker.web.rows import Row, rows_of

ROWS_PER_SECTION = 6
LATEST_RUNS = 7
MOST_RUNNERS = 12
LONG_WAIT = timedelta(minutes=2)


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
    runs = Run.objects.defer(*Run.BULKY).select_related("case", "revision").order_by("-pk")
    context = {
        "totals": totals,
        "sections": _sections(issues, totals["closed"]),
        "chart": backlog_chart(issues, totals["open"]),
        "latest_runs": runs[:LATEST_RUNS],
        **_health(),
    }
    return render(request, "overview.html", context)


def _sections(issues: QuerySet[Issue], closed: int) -> list[Section]:
    by_priority = issues.order_by("-priority", "-pk").values_list("pk", flat=True)
    found = {need: list(by_priority.filter(needing(need))) for need in Need}
    last_closed = list(by_priority.filter(state=Issue.State.CLOSED).order_by("-closed_at")[: ROWS_PER_SECTION + 2])
    shown = {pk for ids in found.values() for pk in ids[:ROWS_PER_SECTION]}.union(last_closed)
    rows = {row.issue.pk: row for row in rows_of(list(issues.filter(pk__in=shown).select_related("project")))}
    sections = [
        Section(*WORDS[need], IssueQuery(needs=need).encode(), len(ids), [rows[pk] for pk in ids[:ROWS_PER_SECTION]])
        for need, ids in found.items()
    ]
    query = IssueQuery(state="closed", sort="updated").encode()
    sections.append(Section("Closed", "The newest first.", query, closed, [rows[pk] for pk in last_closed]))
    return [section for section in sections if section.rows]


def _health() -> dict[str, Any]:
    leases = list(Lease.objects.select_related("environment", "revision"))
    queues = Environment.objects.annotate(due=Count("jobs"), oldest=Min("jobs__created_at")).filter(due__gt=0)
    served, overdue = {lease.environment_id for lease in leases}, timezone.now() - LONG_WAIT
    return {
        "runners": [
            (runner, [lease for lease in leases if lease.runner_id == runner.pk])
            for runner in Runner.objects.order_by("-seen_at")[:MOST_RUNNERS]
        ],
        "queues": [
            (queue, queue.pk not in served and queue.oldest < overdue) for queue in queues.select_related("project")
        ],
        "unreachable": Project.objects.exclude(poll_error=""),
    }
