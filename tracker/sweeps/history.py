"""Conformance by operator and environment, over the latest revisions that were swept."""

from typing import NamedTuple

from tracker.models import Environment, Project, Sweep
from tracker.sweeps.tally import Tally

MOST_REVISIONS = 12


class Point(NamedTuple):
    sweep: Sweep
    tally: Tally


class Column(NamedTuple):
    environment: Environment
    points: list[Point]  # oldest first, and never empty


class Row(NamedTuple):
    operator: str
    cells: list[list[Point]]  # one for each column

    def urgency(self) -> tuple[int, bool, str]:
        latest = [points[-1].tally for points in self.cells]
        return -sum(each.failed for each in latest), not any(each.unsupported for each in latest), self.operator.lower()


def columns_of(project: Project) -> list[Column]:
    columns = (Column(each, _points(each)) for each in project.environments.filter(retired=False))
    return [column for column in columns if column.points]


def rows_of(columns: list[Column]) -> list[Row]:
    """Those with the most failures first."""

    def cell(column: Column, operator: str) -> list[Point]:
        return [Point(sweep, Tally(*sweep.operators.get(operator, ()))) for sweep, _ in column.points]

    operators = {operator for column in columns for sweep, _ in column.points for operator in sweep.operators}
    return sorted((Row(each, [cell(column, each) for column in columns]) for each in operators), key=Row.urgency)


def _points(environment: Environment) -> list[Point]:
    """The latest sweep of each revision. Narrowed ones stand in only until there is a whole one."""
    sweeps = environment.sweeps.exclude(revision__position=None).exclude(operators={})
    whole = sweeps.filter(match="")
    newest_first = (whole if whole.exists() else sweeps).order_by("-revision__position", "-pk")
    latest: dict[int, Sweep] = {}
    for sweep in newest_first.select_related("revision").defer("outcomes")[: 4 * MOST_REVISIONS]:
        latest.setdefault(sweep.revision_id, sweep)
    return [Point(sweep, Tally(*sweep.total)) for sweep in reversed(list(latest.values())[:MOST_REVISIONS])]
