"""Comparing the cases that ran on a revision with how they last went before it, for the page of that revision.

A project may have thousands of cases, of which a page shows fifty and counts the rest. So one query says roughly how
each case went on both revisions. Runs are read only for the page on show, and where that query leaves the change
unclear. A case on one environment is called a place.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Exists, OuterRef, Subquery

from tracker.models import Case, Environment, Revision, Run
from tracker.models.runs import worst_diff
from tracker.policy.trend import CHANGES, DECIBELS, FACTOR, PERCENT_POINTS, change
from tracker.review.points import Point, evidence, evidence_on, points_of
from workers.protocol import FAILURES, Outcome

# How a place went on one revision. The highest rank among its runs stands for them all.
NOT_RUN, NO_EVIDENCE, PASSED, FAILED = range(4)
# Each kind of failure has a rank of its own, from FAILED up.
RANKS = {Outcome.PASS: PASSED} | {outcome: rank for rank, outcome in enumerate(sorted(FAILURES), FAILED)}
PLAIN_CHANGES = {(PASSED, FAILED): "broke", (FAILED, PASSED): "fixed", (PASSED, PASSED): "same"}
UNCLEAR = "unclear"

# For 5,000 places on PostgreSQL, the same through the ORM takes three times as long, and reading every run eight times.
# The LIMIT keeps PostgreSQL from working out `kind` again for each aggregate. Figures are compared by subtraction, as
# it raises an error where a product overflows. Cases that went alike share a row, which is quicker to fetch.
ROUGH_CHANGES_SQL = f"""
WITH runs (case_id, environment_id, revision_id, outcome, percent, diff, snr) AS ({{runs}}),
ranked AS (
    SELECT *, CASE outcome {" ".join(f"WHEN '{name}' THEN {rank}" for name, rank in RANKS.items())}
        ELSE {NO_EVIDENCE} END AS kind
    FROM runs LIMIT {2**62}
),
places AS (
    SELECT case_id, environment_id,
        MAX(kind) FILTER (WHERE revision_id = %s) AS earlier,
        MAX(kind) FILTER (WHERE revision_id = %s) AS later,
        MIN(kind) FILTER (WHERE kind >= {FAILED}) AS least_kind,
        MIN(diff) FILTER (WHERE kind >= {FAILED}) AS least_diff,
        MAX(diff) FILTER (WHERE kind >= {FAILED}) AS most_diff,
        MIN(percent) FILTER (WHERE kind >= {FAILED}) AS least_percent,
        MAX(percent) FILTER (WHERE kind >= {FAILED}) AS most_percent,
        MIN(snr) FILTER (WHERE kind >= {FAILED}) AS least_snr,
        MAX(snr) FILTER (WHERE kind >= {FAILED}) AS most_snr
    FROM ranked GROUP BY case_id, environment_id
)
SELECT {{joined}}(CAST(case_id AS text), ','), environment_id, COALESCE(earlier, {NOT_RUN}), COALESCE(later, {NOT_RUN}),
    earlier = least_kind AND later = least_kind
    AND (least_diff IS NULL OR least_diff = most_diff OR most_diff - least_diff < least_diff * {FACTOR - 1})
    AND (least_percent IS NULL OR most_percent - least_percent < {PERCENT_POINTS})
    AND (least_snr IS NULL OR most_snr - least_snr < {DECIBELS})
FROM places GROUP BY 2, 3, 4, 5
"""

Place = tuple[int, int]  # the ids of a case and an environment


class Pair(NamedTuple):
    """One place, before and after."""

    change: str
    case: int
    environment: int
    before: Point | None = None
    after: Point | None = None


class Line(NamedTuple):
    pair: Pair
    case: Case
    environment: Environment


class RoughChange(NamedTuple):
    """A place's rank on each of two revisions."""

    before: int
    after: int
    fails_alike: bool  # no two failures differ enough to be called a change

    @property
    def change(self) -> str:
        """What `policy.trend.change` would say, or UNCLEAR if that depends on which runs are the worst."""
        before, after = min(self.before, FAILED), min(self.after, FAILED)
        if before == after == FAILED:
            return "same" if self.fails_alike else UNCLEAR
        return PLAIN_CHANGES.get((before, after), "not compared")


class Comparison(Sequence[Pair]):
    """Pairs in the order of CHANGES. Take a slice at a time, since each one reads its runs from the database."""

    def __init__(self, places: defaultdict[str, list[Place]], read: Callable[[set[int]], dict[Place, Pair]]) -> None:
        """`places` lists them by change, and `read` gives the pairs of some cases."""
        self._read = read
        for pair in self._pairs(places[UNCLEAR]):
            places[pair.change].append((pair.case, pair.environment))
        self._in_order = [place for name in CHANGES for place in sorted(places[name])]
        self.tally = {name: len(places[name]) for name in CHANGES if places[name]}

    def __len__(self) -> int:
        return len(self._in_order)

    def __getitem__(self, part: Any) -> Any:
        wanted = self._in_order[part]
        return self._pairs(wanted) if isinstance(part, slice) else self._pairs([wanted])[0]

    def _pairs(self, places: list[Place]) -> list[Pair]:
        found = self._read({case for case, _ in places}) if places else {}
        return [found.get(place) or Pair("not compared", *place) for place in places]  # its runs may have just gone


def since_last_tried(revision: Revision) -> Comparison:
    """Each case that ran here, against the last revision before it where that case gave evidence."""
    nearest = _nearest_tried(revision)
    by_change, further_back = defaultdict[str, list[Place]](list), set[Place]()
    for rough, places in _rough_changes(nearest, revision).items():
        if rough.before <= NO_EVIDENCE < rough.after:
            further_back.update(places)
        elif rough.after != NOT_RUN:
            by_change[rough.change] += places
    if further_back:
        # A review has already found a redundant run to be like the one before it, wherever that is.
        not_redundant = evidence_on(revision).exclude(redundant=True, outcome__in=Point.EVIDENCE)
        unclear = further_back.intersection(not_redundant.values_list("case", "environment"))
        by_change[UNCLEAR] += unclear
        by_change["same"] += further_back - unclear
    return Comparison(by_change, partial(_against_last_tried, revision, nearest))


def lines_of(pairs: Sequence[Pair]) -> list[Line]:
    """The pairs with their cases and environments, to be shown."""
    cases = Case.objects.select_related("issue__project").only("name", "issue__number", "issue__project__name")
    by_id = cases.in_bulk({pair.case for pair in pairs})
    environments = Environment.objects.in_bulk({pair.environment for pair in pairs})
    return [Line(pair, by_id[pair.case], environments[pair.environment]) for pair in pairs]


def _rough_changes(before: Revision | None, after: Revision) -> dict[RoughChange, list[Place]]:
    runs = evidence_on(before or after, after)
    figures = "mismatch_percent", worst_diff(), "snr_db"
    columns = runs.values_list("case", "environment", "revision", "outcome", *figures)
    runs_sql, parameters = columns.query.sql_with_params()
    joined = "string_agg" if connection.vendor == "postgresql" else "group_concat"
    sql = ROUGH_CHANGES_SQL.format(runs=runs_sql, joined=joined)
    found = defaultdict[RoughChange, list[Place]](list)
    with connection.cursor() as cursor:
        cursor.execute(sql, [*parameters, before.pk if before else None, after.pk])
        for cases, environment, *rough in cursor.fetchall():
            found[RoughChange(*rough)] += [(int(case), environment) for case in cases.split(",")]
    return found


def _nearest_tried(revision: Revision) -> Revision | None:
    older = Revision.objects.filter(project=revision.project_id, position__lt=revision.position or 0)
    return older.filter(Exists(Run.objects.filter(revision=OuterRef("pk")))).order_by("-position").first()


def _against_last_tried(revision: Revision, nearest: Revision | None, cases: set[int]) -> dict[Place, Pair]:
    # Most ran on the nearest revision that has runs, which spares a search through each one's history.
    points = points_of(evidence_on(revision, nearest or revision).filter(case__in=cases))
    here = [point for point in points if point.revision == revision.pk]
    before = [point for point in points if point.revision != revision.pk and point.is_evidence]
    found = _by_place(before)
    if missing := [point for place, point in _by_place(here).items() if place not in found]:
        before += _last_evidence_before(missing)
    return _pair_up(before, here)


def _last_evidence_before(points: Sequence[Point]) -> list[Point]:
    conclusive = evidence().filter(outcome__in=Point.EVIDENCE)
    earlier = conclusive.filter(
        case=OuterRef("case"),
        environment=OuterRef("environment"),
        revision__position__lt=OuterRef("revision__position"),
    )
    last = Subquery(earlier.order_by("-revision__position").values("revision")[:1])
    runs = Run.objects.filter(pk__in=[point.run for point in points])
    wanted = set(runs.values_list("case", "environment", last))
    cases, revisions = {case for case, *_ in wanted}, {revision for *_, revision in wanted}
    found = points_of(conclusive.filter(case__in=cases, revision__in=revisions))
    return [point for point in found if (point.case, point.environment, point.revision) in wanted]


def _pair_up(earlier: list[Point], later: list[Point]) -> dict[Place, Pair]:
    before, after = _by_place(earlier), _by_place(later)
    sides = {place: (before.get(place), after.get(place)) for place in before | after}
    return {place: Pair(change(*points), *place, *points) for place, points in sides.items()}


def _by_place(points: Iterable[Point]) -> dict[Place, Point]:
    return {(point.case, point.environment): point for point in points}
