"""What each model case gives on its own project and on the runtimes that it follows, revision by revision."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import Count, OuterRef, Q, Subquery
from django.db.models.fields.json import KT

from tracker.investigations.runtimes.planning import CURRENT, cases_to_run
from tracker.models import AdhocRun, Case, Environment, Project, Revision
from tracker.models.projects import LONGEST_HISTORY
from tracker.policy.trend import change
from tracker.review.points import evidence, points_of, revisions_of
from workers.harness.summary import NON_FINITE
from workers.protocol import FAILURES, Figures, Outcome

JUMP = 1.25  # in the max diff. A model's inputs are fixed, so no seed explains it.


class Result(NamedTuple):
    revision: Revision
    outcome: str
    mismatch_percent: float | None
    max_abs_diff: float | None
    cosine: float | None
    snr_db: float | None
    run: int | None = None  # only on the case's own project
    reason: str = ""  # only on another; it may quote a log

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def trouble(self) -> str:
        """Its reason, where figures do not tell what happened."""
        return "" if self.outcome in (Outcome.PASS, Outcome.MISMATCH) else self.reason


class Change(NamedTuple):
    """Two results in a row that differ. Revisions between them may not have been run."""

    before: Result
    after: Result

    @property
    def word(self) -> str:
        """One of the words of a comparison of revisions, but for smaller changes too."""
        before, after = self
        word = change(before, after)
        if word not in ("same", "not compared"):
            return word
        if before.outcome != after.outcome:  # such as a model that comes to be supported
            return "changed"
        # Within the element-wise tolerance, a jump is only rounding. A pass by cosine may lie far beyond it.
        old, new = before.max_abs_diff, after.max_abs_diff
        if old and new and (before.mismatch_percent or after.mismatch_percent) and old != new:
            return "worse" if new >= JUMP * old else "better" if old >= JUMP * new else "same"
        return "same"

    def __str__(self) -> str:
        before, after = self.before.revision, self.after.revision
        is_next = (after.position or 0) - (before.position or 0) == 1
        return f"{self.word} at {after}" if is_next else f"{self.word} between {before} and {after}"


@dataclass
class Line:
    """One case on one environment."""

    environment: Environment
    is_own: bool
    is_alone: bool  # its runtime has no other environment
    results: list[Result] = field(default_factory=list)  # oldest first
    queued: int = 0
    tracked_as: Case | None = None  # a case of the runtime's own with the same reproducer

    def __str__(self) -> str:
        return self.runtime.name if self.is_alone else f"{self.runtime}/{self.environment}"

    @property
    def runtime(self) -> Project:
        return self.environment.project

    @property
    def newest(self) -> Result | None:
        return self.results[-1] if self.results else None

    @cached_property
    def last_change(self) -> Change | None:
        changes = [Change(*pair) for pair in pairwise(self._telling)]
        return next((each for each in reversed(changes) if each.word != "same"), None)

    @property
    def change_text(self) -> str:
        if self.last_change:
            return str(self.last_change)
        return f"none since {self._telling[0].revision}" if len(self._telling) > 1 else ""

    @property
    def _telling(self) -> list[Result]:
        return [each for each in self.results if each.outcome != Outcome.INCONCLUSIVE]


def lines_of(
    project: Project, cases: Sequence[Case], sees_logs_of: Callable[[str], bool] = lambda name: True
) -> defaultdict[int, list[Line]]:
    """By case, with the project's own first. A case that runs on no other runtime has none.

    A reason may quote the model of one project and the machine of another, so it takes the right to see both.
    """
    by_case: defaultdict[int, list[Line]] = defaultdict(list)
    runtimes = list(project.followings.values_list("runtime", flat=True))
    models = list(cases_to_run(project).filter(pk__in=[case.pk for case in cases])) if runtimes else []
    if not models:
        return by_case
    environments = _environments([project.pk, *runtimes])
    copies = Case.objects.filter(issue__project__in=runtimes, reproducer__in=[case.reproducer_id for case in models])
    tracked = {(each.issue.project_id, each.reproducer_id): each for each in copies.select_related("issue__project")}
    lines = {}
    for case in models:
        for environment, is_alone in environments:
            line = Line(environment, environment.project_id == project.pk, is_alone)
            line.tracked_as = tracked.get((environment.project_id, case.reproducer_id))
            lines[case.pk, environment.pk] = line
            by_case[case.pk].append(line)
    places = [environment for environment, _ in environments]
    for place, result in sorted([*_own(project, models, places), *_elsewhere(models, places)], key=_position):
        line = lines[place]
        if not result.outcome:
            line.queued += 1
        elif sees_logs_of(project.name) and sees_logs_of(line.runtime.name):
            line.results.append(result)
        else:
            line.results.append(result._replace(reason=""))
    return by_case


Placed = tuple[tuple[int, int], Result]  # with its case and its environment


def _position(placed: Placed) -> int:
    return placed[1].revision.position or 0


def _environments(projects: list[int]) -> list[tuple[Environment, bool]]:
    """In the order of their projects, each with whether it is its project's only one."""
    by_project = defaultdict(list)
    for environment in Environment.objects.filter(project__in=projects, retired=False).select_related("project"):
        by_project[environment.project_id].append(environment)
    return [(each, len(by_project[project]) == 1) for project in projects for each in by_project[project]]


def _own(project: Project, cases: list[Case], environments: list[Environment]) -> Iterator[Placed]:
    """Of a long history, only the runs that do not repeat their neighbours."""
    tip = project.tip
    recent = Q(revision__position__gt=(tip.position or 0) - LONGEST_HISTORY if tip else 0)
    points = points_of(evidence().filter(recent | Q(redundant=False), case__in=cases, environment__in=environments))
    revisions = {each.pk: each for each in revisions_of(point.revision for point in points)}
    for point in points:
        figures = point.mismatch_percent, point.max_abs_diff, point.cosine, point.snr_db
        yield (point.case, point.environment), Result(revisions[point.revision], point.outcome, *figures, run=point.run)


def _elsewhere(cases: list[Case], environments: list[Environment]) -> Iterator[Placed]:
    """One that has yet to run has no outcome."""
    runs = AdhocRun.objects.filter(CURRENT, case__in=cases, environment__in=environments, revision__position__gte=0)
    # Only parts of each result are read, since the rest holds a log and every output's details.
    parts = "result__figures", KT("result__diagnosis__label"), KT("result__reason")
    rows = list(runs.values_list("case", "environment", "revision", "outcome", *parts))
    revisions = {each.pk: each for each in revisions_of(row[2] for row in rows)}
    for case, environment, revision, outcome, measured, diagnosis, reason in rows:
        found = Figures.model_validate(measured or {})
        worst_diff = math.nan if diagnosis == NON_FINITE else found.max_abs_diff
        figures = found.mismatch_percent, worst_diff, found.cosine, found.snr_db
        yield (case, environment), Result(revisions[revision], outcome, *figures, reason=reason or "")


def describe_line(line: Line) -> dict[str, Any]:
    """For the API and for `--json`."""
    changed, copy = line.last_change, line.tracked_as
    return {
        "runtime": line.runtime.name,
        "environment": line.environment.name,
        "own": line.is_own,
        "queued": line.queued,
        "issue": copy and copy.issue.number,
        "newest": line.newest and _describe_result(line.newest),
        "last_change": changed
        and {"change": changed.word, "revision": changed.after.revision.name, "before": changed.before.revision.name},
        "history": list(map(_describe_result, line.results)),
    }


def _describe_result(result: Result) -> dict[str, Any]:
    return result._asdict() | {"revision": result.revision.name}


def describe_followings(project: Project) -> list[dict[str, Any]]:
    """Each with the outcomes on the runtime's newest revision, and the number of runs to come."""
    tips = Revision.objects.filter(project=OuterRef("runtime"), position__gte=0).order_by("-position")
    followings = project.followings.select_related("runtime").annotate(tip=Subquery(tips.values("pk")[:1]))
    revisions = {each.project_id: each for each in revisions_of(following.tip for following in followings)}
    runs = AdhocRun.objects.filter(CURRENT, case__in=cases_to_run(project), environment__retired=False)
    counted = runs.filter(Q(outcome="") | Q(revision__in=revisions.values()))
    outcomes: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for runtime, outcome, times in counted.values_list("environment__project", "outcome").annotate(times=Count("pk")):
        outcomes[runtime][outcome] = times
    return [
        {
            "runtime": each.runtime.name,
            "history": each.history,
            "revision": revisions[each.runtime_id].name,
            "queued": outcomes[each.runtime_id].pop("", 0),
            "outcomes": dict(sorted(outcomes[each.runtime_id].items())),
        }
        for each in followings
    ]
