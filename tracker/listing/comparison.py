"""The same cases at two revisions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from heapq import nsmallest
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from tracker.listing.history import Point, evidence, evidence_on, points_of
from tracker.listing.sifting import NO_EVIDENCE, NOT_RUN, UNCLEAR, Place, Places, sift_lazily
from tracker.models import Case, Environment, Revision, Run
from tracker.policy.trend import CHANGES, change

IS_REPEAT = Q(redundant=True, outcome__in=Point.EVIDENCE)
TELLING = CHANGES[: CHANGES.index("same")]


class Pair(NamedTuple):
    change: str
    case: int
    environment: int
    before: Point | None = None
    after: Point | None = None

    @property
    def is_bare(self) -> bool:
        """Whether its points are yet to be read."""
        return self.before is self.after is None


class Line(NamedTuple):
    pair: Pair
    case: Case
    environment: Environment


Reader = Callable[[Set[int]], list[Pair]]  # the pairs of some cases, with their points


class Comparison(Sequence[Pair]):
    """The most telling pairs first. Most get their points only when a slice asks for them."""

    def __init__(
        self,
        pairs: list[Pair],
        repeats_on: Revision | None = None,
        *,
        same: Sequence[Place] = (),
        last: Sequence[Pair] = (),
        read: Reader | None = None,
    ) -> None:
        """`pairs`, then the places that are the `same`, then `last`. Redundant runs on `repeats_on` count as same."""
        if repeats_on:
            same = [*same, *_places(evidence_on(repeats_on).filter(IS_REPEAT))]
            read = partial(_against_last_tried, repeats_on, _nearest_tried(repeats_on))
        self._first, self._same, self._last, self._read = pairs, same, last, read

    def __len__(self) -> int:
        return len(self._first) + len(self._same) + len(self._last)

    def __iter__(self) -> Iterator[Pair]:
        yield from self[:]

    def __reversed__(self) -> Iterator[Pair]:
        yield from self[::-1]

    def __getitem__(self, part: Any) -> Any:
        if not isinstance(part, slice):
            index = range(len(self))[part]
            return self[index : index + 1][0]
        indices = range(len(self))[part]
        reached = max(indices, default=-1) + 1 - len(self._first)
        same = nsmallest(reached, self._same) if reached > 0 else []  # of thousands, to show a few
        pairs = [self._at(index, same) for index in indices]
        return _filled_in(pairs, self._read) if self._read else pairs

    def tally(self) -> dict[str, int]:
        counts = Counter(pair.change for pair in (*self._first, *self._last)) + Counter(same=len(self._same))
        return {name: counts[name] for name in CHANGES if counts[name]}

    def _at(self, index: int, same_in_order: Sequence[Place]) -> Pair:
        beyond = index - len(self._first)
        if beyond < 0:
            return self._first[index]
        if beyond < len(same_in_order):
            return Pair("same", *same_in_order[beyond])
        return self._last[beyond - len(same_in_order)]


def compare(before: Revision, after: Revision) -> Comparison:
    changes = [(turn.change, places) for turn, places in sift_lazily(before, after).items()]
    return _comparison(changes, partial(_side_by_side, before, after))


def since_last_tried(revision: Revision) -> Comparison:
    """Each case that ran here, against the last revision before it where that case gave evidence."""
    nearest, changes, further_back = _nearest_tried(revision), [], set[Place]()
    for turn, places in sift_lazily(nearest, revision).items():
        if turn.before <= NO_EVIDENCE < turn.after:
            further_back.update(places)
        elif turn.after != NOT_RUN:
            changes.append((turn.change, places))
    # A review has already found a redundant run to be like the one before, wherever that is.
    news = further_back and further_back.intersection(_places(evidence_on(revision).exclude(IS_REPEAT)))
    changes += [("same", Places.of(further_back - news)), (UNCLEAR, Places.of(news))]
    return _comparison(changes, partial(_against_last_tried, revision, nearest))


def lines_of(pairs: Sequence[Pair]) -> list[Line]:
    cases = Case.objects.select_related("issue__project").only("name", "issue__number", "issue__project__name")
    by_id = cases.in_bulk({pair.case for pair in pairs})
    environments = Environment.objects.in_bulk({pair.environment for pair in pairs})
    return [Line(pair, by_id[pair.case], environments[pair.environment]) for pair in pairs]


def _comparison(changes: Sequence[tuple[str, Places]], read: Reader) -> Comparison:
    same = sum((places for name, places in changes if name == "same"), Places())
    others = [Pair(name, *place) for name, places in changes if name != "same" for place in places]
    others += _filled_in([pair for pair in others if pair.change == UNCLEAR], read)
    same += Places.of((pair.case, pair.environment) for pair in others if pair.change == "same")
    first = [pair for name in TELLING for pair in sorted(pair for pair in others if pair.change == name)]
    return Comparison(
        first, same=same, last=sorted(pair for pair in others if pair.change == "not compared"), read=read
    )


def _filled_in(pairs: list[Pair], read: Reader) -> list[Pair]:
    bare = {pair.case for pair in pairs if pair.is_bare}
    found = {(pair.case, pair.environment): pair for pair in read(bare)} if bare else {}
    return [found.get((pair.case, pair.environment), pair) if pair.is_bare else pair for pair in pairs]


def _places(runs: QuerySet[Run]) -> QuerySet[Run, Place]:
    return runs.values_list("case", "environment")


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
