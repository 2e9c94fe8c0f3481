"""Issues as rows of a list, each with a sparkline."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import OuterRef, Q, Subquery, prefetch_related_objects

from tracker.listing.history import Point, evidence, points_of
from tracker.listing.summaries import Summary, summarise
from tracker.models import Case, Issue, Run

BARS, PITCH, HEIGHT, LOWEST_FAILURE, PASS_HEIGHT = 16, 5, 14, 5, 2
NEWEST_RUNS = 120  # of each case


class Bar(NamedTuple):
    x: int
    y: int
    height: int
    failed: bool


class Row(NamedTuple):
    issue: Issue
    summary: Summary
    bars: list[Bar]


def rows_of(issues: Sequence[Issue]) -> list[Row]:
    prefetch_related_objects(issues, "labels", "assignee", "fixed_from", "fixed_by")
    summaries = summarise(issues)
    histories = _histories([summary.lead_case for summary in summaries if summary.lead_case])
    return [Row(summary.issue, summary, _bars(histories[summary.lead_case])) for summary in summaries]


def _histories(cases: list[int]) -> dict[int | None, list[Point]]:
    """For each case, its worst point at each recent revision."""
    newest_first = Run.objects.filter(case=OuterRef("pk")).order_by("-pk").values("pk")
    starts = Case.objects.filter(pk__in=cases).values_list("pk", Subquery(newest_first[NEWEST_RUNS : NEWEST_RUNS + 1]))
    recent = Q(pk__in=[])
    for case, start in starts:
        recent |= Q(case=case, pk__gt=start or 0)
    worst: dict[int, dict[int, Point]] = defaultdict(dict)
    for point in points_of(evidence().filter(recent)):
        rival = worst[point.case].get(point.revision, point)
        worst[point.case][point.revision] = max(point, rival, key=Point.severity)
    return defaultdict(list, {case: list(points.values())[-BARS:] for case, points in worst.items()})


def _bars(points: list[Point]) -> list[Bar]:
    """A pass is a dash, a failure a bar as tall as its mismatch, and no evidence a gap."""
    sizes = [point.mismatch_percent or math.inf for point in points]
    largest = max((size for size in sizes if math.isfinite(size)), default=1.0)
    bars = []
    for place, (point, size) in enumerate(zip(points, sizes, strict=True), BARS - len(points)):
        share = size / largest if math.isfinite(size) else 1.0
        height = round(LOWEST_FAILURE + share * (HEIGHT - LOWEST_FAILURE)) if point.failed else PASS_HEIGHT
        if point.is_evidence:
            bars.append(Bar(place * PITCH, HEIGHT - height, height, point.failed))
    return bars
