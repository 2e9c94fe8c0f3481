"""Letting the database tell which of thousands of cases changed, so that only the unclear ones need reading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from django.db import connection

from tracker.listing.history import evidence_on
from tracker.models import Revision
from tracker.policy.trend import FACTOR, PERCENT_POINTS
from workers.protocol import FAILURES, Outcome

# How the runs on a revision went. The highest stands for them all.
NOT_RUN, NO_EVIDENCE, PASSED, FAILED = range(4)
UNCLEAR = "unclear"
PLAIN_CHANGES = {(PASSED, FAILED): "broke", (FAILED, PASSED): "fixed", (PASSED, PASSED): "same"}

# Each kind of failure has a number of its own, from FAILED up, as numbers aggregate faster than text. The database
# tries them in turn, so the usual ones come first.
NUMBERS = {Outcome.MISMATCH: FAILED, Outcome.PASS: PASSED}
NUMBERS |= {outcome: number for number, outcome in enumerate(sorted(FAILURES - {Outcome.MISMATCH}), FAILED + 1)}
# The LIMIT keeps PostgreSQL from working out `kind` again for each aggregate. Figures are compared by subtraction, as
# it raises an error where a product overflows.
SQL = f"""
WITH runs (case_id, environment_id, revision_id, outcome, percent, diff) AS ({{runs}}),
numbered AS (
    SELECT *, CASE outcome {" ".join(f"WHEN '{name}' THEN {number}" for name, number in NUMBERS.items())}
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
        MAX(percent) FILTER (WHERE kind >= {FAILED}) AS most_percent
    FROM numbered GROUP BY case_id, environment_id
)
SELECT {{joined}}(CAST(case_id AS text), ','), environment_id, COALESCE(earlier, {NOT_RUN}), COALESCE(later, {NOT_RUN}),
    earlier = least_kind AND later = least_kind
    AND (least_diff IS NULL OR least_diff = most_diff OR most_diff - least_diff < least_diff * {FACTOR - 1})
    AND (least_percent IS NULL OR most_percent - least_percent < {PERCENT_POINTS})
FROM places GROUP BY 2, 3, 4, 5
"""

Place = tuple[int, int]  # a case and an environment


class Places(Sequence[Place]):
    """Thousands are only counted, so they stay as the database wrote them until they are read."""

    def __init__(self, rows: Iterable[tuple[str, int]] = ()) -> None:
        """Each row has some cases, with commas between them, and their environment."""
        self._rows = list(rows)

    @classmethod
    def of(cls, places: Iterable[Place]) -> "Places":
        return cls((str(case), environment) for case, environment in places)

    def __add__(self, other: "Places") -> "Places":
        return Places(self._rows + other._rows)

    def __len__(self) -> int:
        return sum(cases.count(",") + 1 for cases, _ in self._rows)

    def __iter__(self) -> Iterator[Place]:
        for cases, environment in self._rows:
            yield from zip(map(int, cases.split(",")), repeat(environment))

    def __getitem__(self, part: Any) -> Any:
        return list(self)[part]


class Turn(NamedTuple):
    before: int
    after: int
    fails_alike: bool  # no two failures differ enough to be called a change

    @property
    def change(self) -> str:
        """As `policy.trend.change` has it, unless that depends on which runs are the worst."""
        before, after = min(self.before, FAILED), min(self.after, FAILED)
        if before == after == FAILED:
            return "same" if self.fails_alike else UNCLEAR
        return PLAIN_CHANGES.get((before, after), "not compared")


def sift(before: Revision | None, after: Revision) -> dict[Turn, list[Place]]:
    """Every case and environment that has evidence on either."""
    return {turn: list(places) for turn, places in sift_lazily(before, after).items()}


def sift_lazily(before: Revision | None, after: Revision) -> dict[Turn, Places]:
    runs = evidence_on(before or after, after)
    columns = runs.values_list("case", "environment", "revision", "outcome", "mismatch_percent", "max_abs_diff")
    runs_sql, parameters = columns.query.sql_with_params()
    sql = SQL.format(runs=runs_sql, joined="string_agg" if connection.vendor == "postgresql" else "group_concat")
    found = defaultdict(list)
    with connection.cursor() as cursor:
        cursor.execute(sql, [*parameters, before.pk if before else None, after.pk])
        for row in cursor.fetchall():
            found[row[2:]].append(row[:2])
    return {Turn(*turn): Places(rows) for turn, rows in found.items()}
