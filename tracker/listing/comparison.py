"""The same cases at two revisions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Subquery

from tracker.listing.history import Point, evidence, points_of
from tracker.models import Case, Environment, Revision, Run, Standing
from tracker.policy.trend import CHANGES, change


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
    wanted = {(point.case, point.environment) for point in here}
    telling = evidence().filter(outcome__in=Point.EVIDENCE)
    position = revision.position or 0
    older = Revision.objects.filter(project=revision.project_id, position__lt=position)
    # Most ran on the nearest revision that has runs, which spares a search through each one's history.
    nearest = older.filter(Exists(Run.objects.filter(revision=OuterRef("pk")))).order_by("-position").first()
    before = points_of(telling.filter(revision=nearest)) if nearest else []
    missing = wanted - {(point.case, point.environment) for point in before}
    earlier = telling.filter(
        case=OuterRef("case"), environment=OuterRef("environment"), revision__position__lt=position
    )
    cases = {case for case, _ in missing}
    last = Subquery(earlier.order_by("-revision__position").values("revision")[:1])
    places = set(Standing.objects.filter(case__in=cases).values_list("case", "environment", last))
    further = points_of(telling.filter(case__in=cases, revision__in={at for *_, at in places}))
    before += [point for point in further if (point.case, point.environment, point.revision) in places]
    return _pairs([point for point in before if (point.case, point.environment) in wanted], here)


def tally(pairs: Sequence[Pair]) -> dict[str, int]:
    return dict(Counter(pair.change for pair in pairs))


def lines_of(pairs: Sequence[Pair]) -> list[Line]:
    cases = Case.objects.select_related("issue__project").in_bulk({pair.case for pair in pairs})
    environments = Environment.objects.in_bulk({pair.environment for pair in pairs})
    return [Line(pair, cases[pair.case], environments[pair.environment]) for pair in pairs]


def _pairs(earlier: list[Point], later: list[Point]) -> list[Pair]:
    before, after = ({(point.case, point.environment): point for point in points} for points in (earlier, later))
    pairs = [
        Pair(change(before.get(key), after.get(key)), *key, before.get(key), after.get(key)) for key in before | after
    ]
    return sorted(pairs, key=lambda pair: (CHANGES.index(pair.change), pair.case, pair.environment))
