"""The same cases at two revisions."""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from tracker.listing.history import Point, evidence, evidence_on, points_of
from tracker.listing.sifting import NO_EVIDENCE, NOT_RUN, UNCLEAR, Place, sift
from tracker.models import Case, Environment, Revision, Run
from tracker.policy.trend import CHANGES, change

IS_REPEAT = Q(redundant=True, outcome__in=Point.EVIDENCE)


class Pair(NamedTuple):
    change: str
    case: int
    environment: int
    before: Point | None = None
    after: Point | None = None


class Line(NamedTuple):
    pair: Pair
    case: Case
    environment: Environment


Reader = Callable[[Set[int]], list[Pair]]  # the pairs of some cases, with their points


class Comparison(Sequence[Pair]):
    """The most telling pairs first. Their points are read only when a slice asks for them."""

    def __init__(
        self,
        pairs: list[Pair],
        repeats_on: Revision | None = None,
        *,
        same: Sequence[Place] = (),
        read: Reader | None = None,
    ) -> None:
        """`same` are further places, where nothing changed; so are those of the redundant runs on `repeats_on`."""
        if repeats_on:
            same = [*same, *_repeats(repeats_on)]
            read = partial(_against_last_tried, repeats_on, _nearest_tried(repeats_on))
        self._read = read
        self._places = {name: list(same) if name == "same" else [] for name in CHANGES}
        self._known = {(pair.case, pair.environment): pair for pair in pairs}
        for place, pair in self._known.items():
            self._places[pair.change].append(place)

    def __len__(self) -> int:
        return sum(self.tally().values())

    def __iter__(self) -> Iterator[Pair]:
        yield from self[:]

    def __getitem__(self, part: Any) -> Any:
        if not isinstance(part, slice):
            index = range(len(self))[part]
            return self[index : index + 1][0]
        in_order = (
            self._known.get(place) or Pair(name, *place)
            for name, places in self._places.items()
            for place in sorted(places)
        )
        pairs = list(islice(in_order, *part.indices(len(self))))
        return _filled_in(pairs, self._read) if self._read else pairs

    def tally(self) -> dict[str, int]:
        return {name: len(places) for name, places in self._places.items() if places}


def compare(before: Revision, after: Revision) -> Comparison:
    changes = [(turn.change, places) for turn, places in sift(before, after).items()]
    return _comparison(changes, partial(_side_by_side, before, after))


def since_last_tried(revision: Revision) -> Comparison:
    """Each case that ran here, against the last revision before it where that case gave evidence."""
    nearest, changes, further_back = _nearest_tried(revision), [], set()
    for turn, places in sift(nearest, revision).items():
        if turn.before <= NO_EVIDENCE < turn.after:
            further_back.update(places)
        elif turn.after != NOT_RUN:
            changes.append((turn.change, places))
    # A review has already found a redundant run to be like the one before, wherever that is.
    repeats = further_back.intersection(_repeats(revision)) if further_back else set()
    changes += [("same", list(repeats)), (UNCLEAR, list(further_back - repeats))]
    return _comparison(changes, partial(_against_last_tried, revision, nearest))


def lines_of(pairs: Sequence[Pair]) -> list[Line]:
    cases = Case.objects.select_related("issue__project").only("name", "issue__number", "issue__project__name")
    by_id = cases.in_bulk({pair.case for pair in pairs})
    environments = Environment.objects.in_bulk({pair.environment for pair in pairs})
    return [Line(pair, by_id[pair.case], environments[pair.environment]) for pair in pairs]


def _comparison(changes: Sequence[tuple[str, list[Place]]], read: Reader) -> Comparison:
    same = [place for name, places in changes if name == "same" for place in places]
    others = [Pair(name, *place) for name, places in changes if name != "same" for place in places]
    settled = _filled_in([pair for pair in others if pair.change == UNCLEAR], read)
    return Comparison([pair for pair in others + settled if pair.change != UNCLEAR], same=same, read=read)


def _filled_in(pairs: list[Pair], read: Reader) -> list[Pair]:
    found = {(pair.case, pair.environment): pair for pair in read({pair.case for pair in pairs})} if pairs else {}
    return [found.get((pair.case, pair.environment), pair) for pair in pairs]


def _repeats(revision: Revision) -> QuerySet[Run, Place]:
    return evidence_on(revision).filter(IS_REPEAT).values_list("case", "environment")


def _nearest_tried(revision: Revision) -> Revision | None:
    older = Revision.objects.filter(project=revision.project_id, position__lt=revision.position or 0)
    return older.filter(Exists(Run.objects.filter(revision=OuterRef("pk")))).order_by("-position").first()


def _side_by_side(before: Revision, after: Revision, cases: Set[int]) -> list[Pair]:
    points = points_of(evidence_on(before, after).filter(case__in=cases))
    return _pairs(*([point for point in points if point.revision == each.pk] for each in (before, after)))


def _against_last_tried(revision: Revision, nearest: Revision | None, cases: Set[int]) -> list[Pair]:
    # Most ran on the nearest revision that has runs, which spares a search through each one's history.
    points = points_of(evidence_on(revision, nearest or revision).filter(case__in=cases))
    here = [point for point in points if point.revision == revision.pk]
    before = [point for point in points if point.revision != revision.pk and point.is_evidence]
    found = {(point.case, point.environment) for point in before}
    missing = [point for point in here if (point.case, point.environment) not in found]
    return _pairs(before + _last_evidence_before(missing) if missing else before, here)


def _last_evidence_before(points: Sequence[Point]) -> list[Point]:
    telling = evidence().filter(outcome__in=Point.EVIDENCE)
    earlier = telling.filter(
        case=OuterRef("case"),
        environment=OuterRef("environment"),
        revision__position__lt=OuterRef("revision__position"),
    )
    last = Subquery(earlier.order_by("-revision__position").values("revision")[:1])
    runs = Run.objects.filter(pk__in=[point.run for point in points])
    wanted = set(runs.values_list("case", "environment", last))
    found = points_of(telling.filter(case__in={case for case, *_ in wanted}, revision__in={at for *_, at in wanted}))
    return [point for point in found if (point.case, point.environment, point.revision) in wanted]


def _pairs(earlier: list[Point], later: list[Point]) -> list[Pair]:
    before, after = ({(point.case, point.environment): point for point in points} for points in (earlier, later))
    return [
        Pair(change(before.get(key), after.get(key)), *key, before.get(key), after.get(key)) for key in before | after
    ]
