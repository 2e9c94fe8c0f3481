"""The same cases at two revisions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Subquery

from tracker.models import Case, Environment, Revision, Standing
from tracker.policy.trend import Error, trend
from tracker.web.history import Point, evidence, points_of

CHANGES = ("broke", "fixed", "worse", "better", "changed", "same", "not compared")  # the most telling first


class Pair(NamedTuple):
    change: str
    case: int
    environment: int
    before: Point | None
    after: Point | None


class Line(NamedTuple):
    pair: Pair
    case: Case
    environment: Environment


def compare(before: Revision, after: Revision) -> list[Pair]:
    return _pairs(points_of(evidence().filter(revision=before)), points_of(evidence().filter(revision=after)))


def since_last_tried(revision: Revision) -> list[Pair]:
    """Each case that ran here, against the last revision before it where that case gave evidence."""
    here = points_of(evidence().filter(revision=revision))
    same = evidence().filter(case=OuterRef("case"), environment=OuterRef("environment"))
    earlier = same.filter(revision__position__lt=revision.position or 0, outcome__in=Point.EVIDENCE)
    last = Subquery(earlier.order_by("-revision__position").values("revision")[:1])
    standings = Standing.objects.filter(
        Exists(same.filter(revision=revision)), environment__project=revision.project_id
    )
    wanted = set(standings.values_list("case", "environment", last))
    runs = evidence().filter(revision__in={at for _, _, at in wanted if at})
    return _pairs(
        [point for point in points_of(runs) if (point.case, point.environment, point.revision) in wanted], here
    )


def tally(pairs: Sequence[Pair]) -> dict[str, int]:
    return dict(Counter(pair.change for pair in pairs))


def lines_of(pairs: Sequence[Pair]) -> list[Line]:
    cases = Case.objects.select_related("issue__project").in_bulk({pair.case for pair in pairs})
    environments = Environment.objects.in_bulk({pair.environment for pair in pairs})
    return [Line(pair, cases[pair.case], environments[pair.environment]) for pair in pairs]


def _pairs(earlier: list[Point], later: list[Point]) -> list[Pair]:
    before, after = ({(point.case, point.environment): point for point in points} for points in (earlier, later))
    pairs = [
        Pair(_change(before.get(key), after.get(key)), *key, before.get(key), after.get(key)) for key in before | after
    ]
    return sorted(pairs, key=lambda pair: (CHANGES.index(pair.change), pair.case, pair.environment))


def _change(before: Point | None, after: Point | None) -> str:
    if not (before and after and before.is_evidence and after.is_evidence):
        return "not compared"
    if before.failed != after.failed:
        return "broke" if after.failed else "fixed"
    if before.outcome != after.outcome:
        return "changed"
    errors = (Error(point.mismatch_percent, point.max_abs_diff) for point in (before, after))
    return (after.failed and trend(*errors)) or "same"
