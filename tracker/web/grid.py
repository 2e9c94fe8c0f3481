"""Cases by revisions, one table for each environment."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import F

from tracker.listing.history import Point, evidence, points_of, revisions_of
from tracker.models import Case, Environment, Issue, Revision, Standing

NEWEST_REVISIONS = 18


class Line(NamedTuple):
    case: Case
    standing: Standing | None
    cells: list[tuple[Revision, Point | None]]


class Grid(NamedTuple):
    environment: Environment
    revisions: list[Revision]
    lines: list[Line]


def grids_of(issue: Issue, cases: Sequence[Case]) -> list[Grid]:
    """The newest revisions that were tried, and those that broke and fixed the issue."""
    runs = evidence().filter(case__in=[case.pk for case in cases])
    tried = issue.project.revisions.filter(pk__in=runs.values("revision"))
    newest = tried.order_by(F("position").desc(nulls_first=True), "-pk").values_list("pk", flat=True)
    turns = filter(None, (issue.broken_by_id, issue.fixed_by_id))
    revisions = revisions_of([*newest[:NEWEST_REVISIONS], *turns])
    points = {(p.environment, p.case, p.revision): p for p in points_of(runs.filter(revision__in=revisions))}
    standings = {(each.environment_id, each.case_id): each for each in Standing.objects.filter(case__in=cases)}

    def line(environment: int, case: Case) -> Line:
        cells = [(revision, points.get((environment, case.pk, revision.pk))) for revision in revisions]
        return Line(case, standings.get((environment, case.pk)), cells)

    environments = issue.project.environments.filter(retired=False)
    return [Grid(each, revisions, [line(each.pk, case) for case in cases]) for each in environments]
