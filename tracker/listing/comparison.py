"""The same cases at two revisions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from tracker.listing.history import Point, evidence, points_of
from tracker.models import Case, Environment, Revision, Run, Standing
from tracker.policy.trend import CHANGES, change

IS_REPEAT = Q(redundant=True, outcome__in=Point.EVIDENCE)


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


class Comparison(Sequence[Pair]):
    """The most telling pairs first. Most are read only when a slice asks for them."""

    def __init__(self, pairs: list[Pair], repeats_on: Revision | None = None) -> None:
        """The pairs of the redundant runs on `repeats_on` follow `pairs`. They are all the same as before."""
        self._pairs, self._revision = pairs, repeats_on
        self._repeats = _repeats(repeats_on).count() if repeats_on else 0

    def __len__(self) -> int:
        return len(self._pairs) + self._repeats

    def __getitem__(self, part: Any) -> Any:
        if not isinstance(part, slice):
            index = range(len(self))[part]
            return self[index : index + 1][0]
        start, stop = (max(0, index - len(self._pairs)) for index in part.indices(len(self))[:2])
        if self._revision is None or start >= stop:
            return self._pairs[part]
        runs = list(_repeats(self._revision).order_by("case", "environment").values_list("pk", flat=True)[start:stop])
        return self._pairs[part] + _against_last_tried(self._revision, evidence().filter(pk__in=runs))

    def tally(self) -> dict[str, int]:
        counts = Counter(pair.change for pair in self._pairs) + Counter(same=self._repeats)
        return {name: counts[name] for name in CHANGES if counts[name]}


def compare(before: Revision, after: Revision) -> Comparison:
    return Comparison(_pairs(*(points_of(evidence().filter(revision=each)) for each in (before, after))))


def since_last_tried(revision: Revision) -> Comparison:
    """Each case that ran here, against the last revision before it where that case gave evidence."""
    others = evidence().filter(~IS_REPEAT, revision=revision)
    return Comparison(_against_last_tried(revision, others), repeats_on=revision)


def _repeats(revision: Revision) -> QuerySet[Run]:
    return evidence().filter(IS_REPEAT, revision=revision)


def _against_last_tried(revision: Revision, runs: QuerySet[Run]) -> list[Pair]:
    here = points_of(runs)
    wanted = {(point.case, point.environment) for point in here}
    telling = evidence().filter(outcome__in=Point.EVIDENCE)
    position = revision.position or 0
    older = Revision.objects.filter(project=revision.project_id, position__lt=position)
    # Most ran on the nearest revision that has runs, which spares a search through each one's history.
    nearest = older.filter(Exists(Run.objects.filter(revision=OuterRef("pk")))).order_by("-position").first()
    before = points_of(telling.filter(revision=nearest, case__in={case for case, _ in wanted})) if nearest else []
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
