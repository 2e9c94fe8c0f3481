"""Runs boiled down to one point for each case, environment and revision."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from tracker.models import Case, Environment, Issue, Revision, Run
from tracker.models.bulk import fetch_all
from tracker.models.fields import STORED_NAN
from tracker.models.run import worst_diff
from tracker.policy.terms import Purpose
from workers.protocol import FAILURES, Outcome

MOST_RUNS = 100_000  # the newest ones, for any one page
TALLIES = {Outcome.PASS.value: (1, 0)} | {outcome.value: (0, 1) for outcome in FAILURES}  # passes and failures of a run
# A test that does not fit the code that it was crossed with says nothing of that code.
OWN_OR_FITTING = (
    Q(crossed=False)
    | Q(outcome__in=[Outcome.PASS, Outcome.MISMATCH, Outcome.SHAPE, Outcome.CRASH])
    | Q(outcome=Outcome.ERROR, error_type__in=["", "AssertionError"], exit_status__in=[1, 8])
)


@dataclass(slots=True)
class Point:
    """The worst of the runs made there."""

    EVIDENCE = FAILURES | {Outcome.PASS}

    run: int
    case: int
    environment: int
    revision: int
    position: int | None
    outcome: str
    mismatch_percent: float | None
    max_abs_diff: float | None
    max_rel_diff: float | None
    tolerance_used: float | None
    crossed: bool
    passes: int = 0
    failures: int = 0

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def is_evidence(self) -> bool:
        return self.outcome in self.EVIDENCE

    @property
    def is_flaky(self) -> bool:
        return bool(self.passes and self.failures)

    @property
    def order(self) -> tuple[bool, int]:
        return order_of(self.position, self.revision)

    def severity(self) -> tuple[bool, bool, float, float]:
        return self.failed, self.is_evidence, badness(self.max_abs_diff), badness(self.mismatch_percent)


def badness(figure: float | None) -> float:
    """Orders figures: unknown below all, NaN with infinity."""
    if figure is None:
        return -1.0
    return math.inf if math.isnan(figure) else figure


def order_of(position: int | None, revision_id: int) -> tuple[bool, int]:
    """The heads of a pull request follow the branch, in the order in which they came."""
    return position is None, revision_id if position is None else position


def evidence(*, with_crossings: bool = False) -> QuerySet[Run]:
    """The runs that count. Off the branch only a pull request's do."""
    runs = Run.objects.filter(OWN_OR_FITTING if with_crossings else Q(crossed=False))
    runs = runs.filter(epoch=F("case__epoch"), voided=False, environment__retired=False)
    return runs.exclude(revision__position=None, case__issue__is_pull_request=False)


def evidence_on(*revisions: Revision) -> QuerySet[Run]:
    """The same on a few revisions, without the joins that would double the time for thousands of cases."""
    if any(revision.position is None for revision in revisions):
        return evidence().filter(revision__in=revisions)
    # Epochs only go up, so a case that is still in its first has no superseded runs.
    restarted = Case.objects.filter(pk=OuterRef("case"), epoch__gt=0).exclude(epoch=OuterRef("epoch"))
    return _unspoiled().filter(~Exists(restarted), revision__in=revisions, crossed=False)


def evidence_of(issue: Issue, cases: Sequence[Case]) -> QuerySet[Run]:
    """The same of some of an issue's cases, with crossings, and without the joins that take long to plan."""
    runs = _unspoiled().filter(OWN_OR_FITTING, case__in=[case.pk for case in cases], epoch=F("case__epoch"))
    return runs if issue.is_pull_request else runs.filter(revision__position__isnull=False)


def _unspoiled() -> QuerySet[Run]:
    return Run.objects.filter(voided=False).exclude(environment__in=Environment.objects.filter(retired=True))


def reported() -> QuerySet[Run]:
    """What CI said. It is shown beside the evidence, and never as part of it."""
    runs = Run.with_reported.filter(purpose=Purpose.REPORTED, voided=False, environment__retired=False)
    return runs.exclude(revision__position=None)


def points_of(runs: QuerySet[Run], most_runs: int = MOST_RUNS) -> list[Point]:
    """Oldest revision first."""
    rows = runs.order_by("-pk").values_list(
        *("pk", "case", "environment", "revision", "revision__position", "outcome"),
        *("mismatch_percent", worst_diff(), "max_rel_diff", "tolerance_used", "crossed"),
    )
    by_place = defaultdict(list)
    for row in fetch_all(rows[:most_runs]):
        by_place[row[1:4]].append(row)
    return sorted(map(_worst, by_place.values()), key=attrgetter("order"))


def _worst(rows: list[tuple[Any, ...]]) -> Point:
    """Of the runs at one place, newest first."""
    if len(rows) == 1:
        return _point(rows[0])
    own, crossed = ([row for row in rows if bool(row[-1]) is side] for side in (False, True))
    if own and crossed:  # two tests that disagree are no flake
        return max(_worst(own), _worst(crossed), key=Point.severity)
    newest_of_each_result = {row[5:]: row for row in reversed(rows)}.values()  # a confirmed fix has dozens alike
    worst = max(map(_point, sorted(newest_of_each_result, reverse=True)), key=Point.severity)
    tallies = [TALLIES.get(row[5], (0, 0)) for row in rows]
    worst.passes, worst.failures = map(sum, zip(*tallies, strict=True))
    return worst


def _point(row: tuple[Any, ...]) -> Point:
    if STORED_NAN in row:
        row = tuple(math.nan if value == STORED_NAN else value for value in row)
    return Point(*row, *TALLIES.get(row[5], ()))


def revisions_of(ids: Iterable[int], *, with_dates: bool = True) -> list[Revision]:
    unread = [*Revision.BULKY, *([] if with_dates else ["dated", "seen_at"])]
    found = Revision.objects.defer(*unread).in_bulk(set(ids)).values()
    return sorted(found, key=lambda revision: order_of(revision.position, revision.pk))


def date_of(revision: Revision) -> datetime:
    return revision.dated or revision.seen_at
