"""Runs reduced to one point for each case, environment and revision, for charts, grids and comparisons."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from operator import attrgetter

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from tracker.models import Case, Environment, Revision, Run
from tracker.models.runs import worst_diff
from tracker.policy.types import Purpose
from workers.protocol import FAILURES, Outcome

MOST_RUNS = 100_000  # the newest ones, for any one page
# A test that does not fit the code that it was crossed with says nothing of that code.
OWN_OR_FITTING = (
    Q(crossed=False)
    | Q(outcome__in=[Outcome.PASS, Outcome.MISMATCH, Outcome.SHAPE, Outcome.CRASH])
    | Q(outcome=Outcome.ERROR, error_type__in=["", "AssertionError"], exit_status__in=[1, 8])
)


@dataclass(slots=True)
class Point:
    """The worst run of one case on one environment and revision."""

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
    cosine: float | None = None
    snr_db: float | None = None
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
    runs = Run.objects.filter(voided=False).exclude(environment__in=Environment.objects.filter(retired=True))
    return runs.filter(~Exists(restarted), revision__in=revisions, crossed=False)


def reported_runs() -> QuerySet[Run]:
    """What CI said. It is shown beside the evidence, and never as part of it."""
    runs = Run.with_reported.filter(purpose=Purpose.REPORTED, voided=False, environment__retired=False)
    return runs.exclude(revision__position=None)


def points_of(runs: QuerySet[Run]) -> list[Point]:
    """One for each case, environment and revision, oldest revision first."""
    rows = runs.order_by("-pk").values_list(
        *("pk", "case", "environment", "revision", "revision__position", "outcome"),
        *("mismatch_percent", worst_diff(), "max_rel_diff", "tolerance_used", "crossed", "cosine", "snr_db"),
    )
    together = defaultdict(list)
    for point in starmap(Point, rows[:MOST_RUNS]):
        together[point.case, point.environment, point.revision].append(point)
    return sorted(map(_worst, together.values()), key=attrgetter("order"))


def _worst(points: list[Point]) -> Point:
    """The worst of these runs, which come newest first, with the counts of their passes and failures."""
    own, crossed = [each for each in points if not each.crossed], [each for each in points if each.crossed]
    if own and crossed:  # two tests that disagree are no flake
        return max(_worst(own), _worst(crossed), key=Point.severity)
    worst = max(points, key=Point.severity)
    worst.passes = sum(each.outcome == Outcome.PASS for each in points)
    worst.failures = sum(each.failed for each in points)
    return worst


def revisions_of(ids: Iterable[int]) -> list[Revision]:
    found = Revision.objects.defer(*Revision.BULKY).in_bulk(set(ids)).values()
    return sorted(found, key=lambda revision: order_of(revision.position, revision.pk))


def date_of(revision: Revision) -> datetime:
    return revision.dated or revision.seen_at
