"""Open issues over time."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from tracker.models import Event, Issue
from tracker.web.charts import style
from tracker.web.charts.style import Json

PERIOD = timedelta(days=90)
STEPS = {Event.Kind.OPENED: 1, Event.Kind.REOPENED: 1, Event.Kind.CLOSED: -1}


def backlog_chart(issues: QuerySet[Issue], open_now: int) -> Json:
    """Counted back from today, so that only the period's events are read."""
    now = timezone.now()
    events = Event.objects.filter(issue__in=issues, kind__in=STEPS, created_at__gte=now - PERIOD)
    counts, count = {f"{now:%F %T}": open_now}, open_now
    for kind, moment in events.order_by("-created_at").values_list("kind", "created_at"):
        counts.setdefault(f"{moment:%F %T}", count)
        count -= STEPS[Event.Kind(kind)]
    if len(counts) == 1:
        counts[f"{now - PERIOD:%F %T}"] = count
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
