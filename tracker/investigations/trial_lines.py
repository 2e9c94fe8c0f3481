"""What a trial found, a line for each case and environment, as the pages, the command line and comments show it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django.db import models
from django.db.models import QuerySet

from tracker.models import AdhocRun, Case, Environment, Issue, Run, Trial, TriedCase
from tracker.policy.sides import Side
from tracker.policy.trend import CHANGES
from workers.protocol import Outcome

NOT_RUN = (Outcome.UNSUPPORTED, Outcome.SKIPPED)


class Line(NamedTuple):
    case: Case
    environment: Environment
    before: Run | None  # None until it has run
    after: Run | None
    change: str
    caveat: str  # it may name tests and quote a runner's complaint
    test_changed: bool  # a pass on the merge comes from a changed test
    is_settled: bool  # until then its change is "not compared"


def lines_of(trial: Trial, change: str = "") -> list[Line]:
    """The most important changes first, or only the lines that have settled on one."""
    return lines_from(trial.tried.filter(change=change) if change else trial.tried.all())


def in_order(cases: QuerySet[TriedCase]) -> QuerySet[TriedCase]:
    """As their lines are listed, so that a page need read only its own."""
    ranks = [models.When(change=change, then=rank) for rank, change in enumerate(CHANGES)]
    return cases.order_by(models.Case(*ranks, default=len(CHANGES)), "case__issue__number", "case_id", "environment_id")


def lines_from(cases: QuerySet[TriedCase]) -> list[Line]:
    made = AdhocRun.objects.filter(tried__in=cases, side__in=(Side.HEAD, Side.MERGE)).exclude(outcome="")
    runs = {(run.tried_id, run.side): run.as_run() for run in made.order_by("pk")}
    return [
        Line(
            tried.case,
            tried.environment,
            runs.get((tried.pk, Side.HEAD)),
            runs.get((tried.pk, Side.MERGE)),
            tried.change or "not compared",
            tried.caveat,
            tried.test_changed,
            bool(tried.change),
        )
        for tried in in_order(cases).select_related("case__issue__project", "environment")
    ]


def fixed_issues(lines: Sequence[Line]) -> list[Issue]:
    """The open ones in which something is fixed, and no case that counts is left failing or untested."""
    by_issue = defaultdict[Issue, list[Line]](list)
    for line in lines:
        if line.case.issue.is_open and not line.case.waived:
            by_issue[line.case.issue].append(line)
    fixed = [issue for issue, its in by_issue.items() if _is_fix(its)]
    cases = Case.objects.filter(issue__in=fixed, waived=False).values_list("pk", "issue")
    tried = {line.case.pk for line in lines}
    untested = {issue for case, issue in cases if case not in tried}
    return sorted((issue for issue in fixed if issue.pk not in untested), key=lambda issue: issue.number)


def _is_fix(lines: Sequence[Line]) -> bool:
    """An environment that runs a case on neither side does not count, so long as another does."""
    ran = [line for line in lines if not all(run and run.outcome in NOT_RUN for run in (line.before, line.after))]
    passing = all(line.change in ("fixed", "same") and line.after and not line.after.failed for line in ran)
    all_ran = {line.case for line in ran} == {line.case for line in lines}
    return passing and all_ran and any(line.change == "fixed" for line in ran)
