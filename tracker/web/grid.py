"""Cases by revisions, one table for each environment."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from django.db.models import Exists, F, OuterRef
from django.utils.safestring import SafeString

from tracker.listing.history import Point, evidence_of, order_of, points_of
from tracker.models import Case, Environment, Issue, Revision, Standing
from tracker.web.links import link_by_id
from tracker.web.tags import icon, mark, percent, tone

NEWEST_REVISIONS = 18


class Line(NamedTuple):
    case: Case
    standing: Standing | None
    cells: list[tuple[Revision, Point | None]]

    def drawn(self) -> SafeString:
        """Its cells. A template would take five times as long."""
        return SafeString("".join(f"<td>{_cell(revision, point)}</td>" for revision, point in self.cells))


class Grid(NamedTuple):
    environment: Environment
    revisions: list[Revision]
    lines: list[Line]


def grids_of(issue: Issue, cases: Sequence[Case]) -> list[Grid]:
    """The newest revisions that were tried, and those that broke and fixed the issue."""
    runs = evidence_of(issue, cases)
    tried = issue.project.revisions.filter(Exists(runs.filter(revision=OuterRef("pk")))).defer(*Revision.BULKY)
    newest = tried.order_by(F("position").desc(nulls_first=True), "-pk")[:NEWEST_REVISIONS]
    shown = {*newest, *filter(None, (issue.broken_by, issue.fixed_by))}
    revisions = sorted(shown, key=lambda revision: order_of(revision.position, revision.pk))
    points = {(p.environment, p.case, p.revision): p for p in points_of(runs.filter(revision__in=revisions))}
    standings = {
        (each.environment_id, each.case_id): each
        for each in Standing.objects.filter(case__in=cases).only("case", "environment", "flaky", "required")
    }

    def line(environment: int, case: Case) -> Line:
        cells = [(revision, points.get((environment, case.pk, revision.pk))) for revision in revisions]
        return Line(case, standings.get((environment, case.pk)), cells)

    environments = [each for each in issue.project.environments.all() if not each.retired]
    return [Grid(each, revisions, [line(each.pk, case) for case in cases]) for each in environments]


def _cell(revision: Revision, point: Point | None) -> str:
    if point is None:
        return '<span class="cell"></span>'
    label = title = escape(f"{revision}: {point.outcome}")
    if point.mismatch_percent:
        title += f", {percent(point.mismatch_percent)}"
    look, sign = tone(point.outcome), mark(point.outcome)
    if point.is_flaky:
        title += f" in {point.failures} of {point.failures + point.passes} runs"
        look, sign = "warn", icon("warning")
    return (
        f'<a class="cell {look}" href="{link_by_id("run", point.run)}" aria-label="{label}" title="{title}">{sign}</a>'
    )
