"""The overview, which shows what needs a person now, and the page of runners and their queues."""

from datetime import timedelta
from typing import NamedTuple

from django.core.paginator import Paginator
from django.db.models import Count, Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from tracker.issues.backlog import waiting_cases
from tracker.issues.listing import IssueQuery
from tracker.jobs.building import distinct, under_way
from tracker.jobs.fleet import in_force, queues
from tracker.models import Event, Issue, Lease, Offer, Project, Run, Runner
from tracker.ops.problems import list_problems, waiting_trials
from tracker.review.summaries import NEED_WORDS, Need, count_needs, needing
from tracker.web.charts import style
from tracker.web.charts.style import Json
from tracker.web.rows import Row, rows_by_id
from tracker.web.views.issue_list import digest_of
from workers.protocol import Confinement

ROWS_PER_SECTION = 6
LATEST_RUNS = 7
RUNNERS_ON_OVERVIEW = 12
BUILDS_ON_OVERVIEW = 4
MOST_TRIALS = 10
BACKLOG_PERIOD = timedelta(days=90)
BACKLOG_STEPS = {Event.Kind.OPENED: 1, Event.Kind.REOPENED: 1, Event.Kind.CLOSED: -1}
MOST_RUNNERS = 500


class Section(NamedTuple):
    title: str
    hint: str
    query: str
    total: int
    rows: list[Row]


def show(request: HttpRequest) -> HttpResponse:
    totals = Issue.objects.aggregate(
        open=Count("pk", filter=Q(state=Issue.State.OPEN)), closed=Count("pk", filter=Q(state=Issue.State.CLOSED))
    )
    context = {
        "totals": totals,
        "sections": _sections(totals["closed"]),
        # Asked for only if Close all shows, which must not reach an issue that came after the page was drawn.
        "listed": lambda: digest_of(Issue.objects.filter(needing(Need.NEVER_REPRODUCED)).values_list("pk", flat=True)),
        "with_approvals": lambda: [each for each in Project.objects.all() if waiting_cases(each).exists()][:2],
        "chart": backlog_chart(totals["open"]),
        "latest_runs": _latest_runs(),
        "builds": distinct(under_way())[:BUILDS_ON_OVERVIEW],
        "runners": _newest_runners(),
        "queues": [queue for queue in queues() if queue.waiting or queue.trouble],
        "problems": list_problems(),
        "trials": Paginator(waiting_trials(), MOST_TRIALS).page(1),
    }
    return render(request, "overview.html", context)


def _sections(closed: int) -> list[Section]:
    by_priority = Issue.objects.order_by("-priority", "-pk").values_list("pk", flat=True)
    counts = count_needs()
    found = {need: list(by_priority.filter(needing(need))[:ROWS_PER_SECTION]) for need in Need if counts[need]}
    last_closed = list(by_priority.filter(state=Issue.State.CLOSED).order_by("-closed_at")[: ROWS_PER_SECTION + 2])
    rows = rows_by_id(set(last_closed).union(*found.values()))
    sections = [
        Section(*NEED_WORDS[need], IssueQuery(needs=need).encode(), counts[need], [rows[pk] for pk in ids])
        for need, ids in found.items()
    ]
    query = IssueQuery(state="closed", sort="updated").encode()
    sections.append(Section("Closed", "The newest first.", query, closed, [rows[pk] for pk in last_closed]))
    return [section for section in sections if section.rows]


def backlog_chart(open_now: int) -> Json:
    """Open issues over time. They are counted back from today, so that only the period's events are read."""
    now = timezone.now()
    events = Event.objects.filter(kind__in=BACKLOG_STEPS, created_at__gte=now - BACKLOG_PERIOD)
    counts, count = {f"{now:%F %T}": open_now}, open_now
    for kind, moment in events.order_by("-created_at").values_list("kind", "created_at"):
        counts.setdefault(f"{moment:%F %T}", count)
        count -= BACKLOG_STEPS[Event.Kind(kind)]
    if len(counts) == 1:
        counts[f"{now - BACKLOG_PERIOD:%F %T}"] = count
    trace = {
        "type": "scatter",
        "mode": "lines",
        "x": list(reversed(counts)),
        "y": list(reversed(counts.values())),
        "line": {"color": style.ACCENT, "width": 1.5, "shape": "hv"},
        "fill": "tozeroy",
        "fillcolor": "var(--accent-wash)",
        "hovertemplate": "%{y} open<br>%{x}<extra></extra>",
    }
    most = max(*counts.values(), 3)
    layout = style.layout(
        150,
        "backlog",
        margin={"l": 32, "r": 16, "t": 8, "b": 24},
        xaxis={**style.AXIS, "type": "date", "showgrid": False, "nticks": 4, "fixedrange": True},
        yaxis={**style.AXIS, "range": [0, 1.1 * most], "nticks": 4, "tickformat": ",d", "fixedrange": True},
    )
    return {"data": [trace], "layout": layout}


def _latest_runs() -> list[Run]:
    """A streak is shown once."""
    runs = Run.objects.select_related("case", "revision").only("outcome", "environment", "case__name", "revision__name")
    distinct: dict[object, Run] = {}
    for run in runs.order_by("-pk")[: 8 * LATEST_RUNS]:
        distinct.setdefault((run.case_id, run.revision_id, run.environment_id, run.outcome), run)
    return list(distinct.values())[:LATEST_RUNS]


def _newest_runners() -> list[tuple[Runner, Lease | None]]:
    leases = {lease.runner_id: lease for lease in Lease.objects.select_related("revision")}
    offers = Prefetch("offers", Offer.objects.select_related("environment__project"))
    newest = Runner.objects.order_by("-seen_at").prefetch_related(offers)[:RUNNERS_ON_OVERVIEW]
    return [(runner, leases.get(runner.pk)) for runner in newest]


def runners(request: HttpRequest) -> HttpResponse:
    newest = Runner.objects.order_by("-seen_at").prefetch_related(
        Prefetch("offers", Offer.objects.select_related("environment__project")),
        Prefetch("leases", Lease.objects.select_related("revision").annotate(jobs_left=Count("jobs"))),
    )
    listed = sorted(newest[:MOST_RUNNERS], key=lambda runner: (not runner.is_live, runner.name))
    context = {"queues": queues(), "runners": [(each, _offers(each)) for each in listed], "builds": under_way()}
    return render(request, "runners.html", context)


def _offers(runner: Runner) -> list[tuple[Offer, str]]:
    """Each with what confines its programs."""
    kernel = Confinement(**runner.confinement)
    return [(offer, in_force(offer.environment, kernel) if runner.confinement else "") for offer in runner.offers.all()]
