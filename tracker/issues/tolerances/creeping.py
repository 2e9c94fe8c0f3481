"""The passing cases whose error is creeping toward their limit."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import Avg, F, FloatField, Q, QuerySet, TextField
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Cast

from tracker.models import Case, CaseStatus, Project, Revision, Run
from tracker.policy.checks import Checks, leniency
from tracker.policy.creep import FEWEST_SEEDS, Creep, Use, creep_of
from tracker.policy.types import PASSING
from workers.protocol import FAILURES, Outcome, ReproducerKind

LEAST_SHARE = 0.1  # of the newest run; far under what creeps, since one seed may be mild
MOST_EXAMINED = 200  # statuses, whose whole histories are read
SAMPLED_REVISIONS = 12


@dataclass(frozen=True)
class Creeping:
    """One case on one environment."""

    status: CaseStatus
    creep: Creep
    revisions: dict[int, Revision]  # by position
    test_changed: bool  # at the largest step

    @property
    def since(self) -> Revision:
        """The newest revision with the lowest error."""
        return self.revisions[self.creep.before.last]

    @property
    def step_from(self) -> Revision:
        return self.revisions[self.creep.step[0].last]

    @property
    def step_to(self) -> Revision:
        return self.revisions[self.creep.step[1].first]

    @property
    def preposition(self) -> str:
        """Of the step: "between" where untested revisions lie within it."""
        if not self.creep.is_sharp:
            return "around"
        return "at" if self.creep.step[1].first - self.creep.step[0].last == 1 else "between"

    @property
    def where(self) -> str:
        start = f"between {self.step_from} and" if self.preposition == "between" else self.preposition
        step = f"{start} {self.step_to}"
        changed = ", where the tests changed too" if self.test_changed else ""
        return f"gradually since {self.since}, most {step}{changed}" if self.creep.is_gradual else step + changed

    def __str__(self) -> str:
        before, now = self.creep.before.share, self.creep.now.share
        uses = f"On {self.status.environment} it uses {now:.0%} of its tolerance, up from {before:.0%}."
        return f"{uses} It grew {self.where}."

    def as_data(self) -> dict[str, Any]:
        case = self.status.case
        return {
            "issue": case.issue.number,
            "case": case.pk,
            "name": case.name,
            "environment": self.status.environment.name,
            "used_before": self.creep.before.share,
            "used_now": self.creep.now.share,
            "since": self.since.name,
            "step_from": self.step_from.name,
            "step_to": self.step_to.name,
            "sharp": self.creep.is_sharp,
            "gradual": self.creep.is_gradual,
            "test_changed": self.test_changed,
        }


class Survey(NamedTuple):
    creeping: list[Creeping]  # the nearest to its limit first
    unexamined: int  # statuses near their limit that showed least growth, if there were too many


def creeping_of(case: Case) -> list[Creeping]:
    return _examine(case.issue.project, list(_near_the_limit().filter(case=case).values_list("pk", flat=True)))


def survey(project: Project) -> Survey:
    near = _near_the_limit().filter(case__issue__project=project)
    ids = list(near.values_list("pk", flat=True))
    likeliest = ids if len(ids) <= MOST_EXAMINED else _by_growth(project, near)[:MOST_EXAMINED]
    return Survey(_examine(project, likeliest), len(ids) - len(likeliest))


def _near_the_limit() -> QuerySet[CaseStatus]:
    passing = CaseStatus.objects.filter(status__in=PASSING, outcome=Outcome.PASS, environment__retired=False)
    return passing.filter(run__tolerance_used__gte=LEAST_SHARE, run__epoch=F("case__epoch"))


def _passes_and_failures() -> QuerySet[Run]:
    """At today's tolerance, since a tighter one makes the share grow with no change in the error."""
    runs = Run.objects.filter(epoch=F("case__epoch"), voided=False, crossed=False)
    return runs.filter(outcome__in=[Outcome.PASS, *FAILURES])


def _by_growth(project: Project, near: QuerySet[CaseStatus]) -> list[int]:
    """A quick guess, from a few revisions and from the run with which each status began."""
    tested = project.revisions.filter(builds__succeeded=True).exclude(position=None).order_by("position")
    ids = list(dict.fromkeys(tested.values_list("pk", flat=True)))
    sampled = _passes_and_failures().filter(
        revision__in=ids[:: len(ids) // SAMPLED_REVISIONS + 1], outcome=Outcome.PASS
    )
    means = sampled.values_list("case", "environment").annotate(mean=Avg("tolerance_used"))
    earlier = {(case, environment): mean for case, environment, mean in means}
    growth = {}
    for pk, case, environment, now, first in near.values_list(
        "pk", "case", "environment", "run__tolerance_used", "told_run__tolerance_used"
    ):
        known = [each for each in (now, first, earlier.get((case, environment))) if each is not None]
        growth[pk] = known[0] - min(known)
    return sorted(growth, key=lambda pk: (-growth[pk], pk))


def _examine(project: Project, ids: Sequence[int]) -> list[Creeping]:
    if not ids:
        return []
    statuses = CaseStatus.objects.filter(pk__in=ids).select_related("case__issue", "case__reproducer", "environment")
    found = list(_creeps(project, list(statuses.order_by("pk"))))
    places = {at for _, creep, _ in found for at in (creep.before.last, creep.step[0].last, creep.step[1].first)}
    revisions = {
        each.position or 0: each for each in project.revisions.filter(position__in=places).defer(*Revision.BULKY)
    }
    creeping = [Creeping(status, creep, revisions, changed) for status, creep, changed in found]
    return sorted(creeping, key=lambda each: -each.creep.now.share)


class Row(NamedTuple):
    position: int
    seed: int | None
    outcome: str
    share: float | None
    tests: str | None
    tolerances: str | None  # of its assertions, as JSON


def _creeps(project: Project, statuses: Sequence[CaseStatus]) -> Iterator[tuple[CaseStatus, Creep, bool]]:
    positions = dict(project.revisions.values_list("pk", "position"))
    wanted = Q()
    for environment in {each.environment_id for each in statuses}:
        cases = [each.case_id for each in statuses if each.environment_id == environment]
        wanted |= Q(environment=environment, case__in=cases)
    runs = _passes_and_failures().filter(wanted)
    # As plain values, since converting each would take a third of the time.
    share, tolerances = Cast("tolerance_used", FloatField()), Cast(KeyTransform("tolerances", "checks"), TextField())
    histories = defaultdict(list)
    for case, environment, revision, *rest in runs.values_list(
        "case", "environment", "revision", "seed", "outcome", share, "tests_digest", tolerances
    ):
        if (position := positions.get(revision)) is not None:
            histories[case, environment].append(Row(position, *rest))
    for status in statuses:
        reproducer = status.case.reproducer
        is_model = reproducer is not None and reproducer.kind == ReproducerKind.ONNX
        rows = _comparable(histories[status.case_id, status.environment_id])
        uses = [Use(row.position, row.share or 0.0) for row in rows]
        if creep := creep_of(uses, 1 if is_model else FEWEST_SEEDS):
            ends = creep.step[0].last, creep.step[1].first
            yield status, creep, len({row.tests for row in rows if row.position in ends}) > 1


def _comparable(history: Sequence[Row]) -> list[Row]:
    """The passes of revisions that never failed, once for each seed, with the same assertions as the newest."""
    failed = {row.position for row in history if row.outcome != Outcome.PASS}
    once = {(row.position, row.seed): row for row in history if row.position not in failed and row.share is not None}
    rows = sorted(once.values(), key=lambda row: (row.position, row.seed or 0))
    return [row for row in rows if _are_alike(row.tolerances, rows[-1].tolerances)]


@lru_cache(maxsize=256)
def _are_alike(one: str | None, other: str | None) -> bool:
    ours, theirs = (Checks(tolerances=json.loads(each or "null") or ()) for each in (one, other))
    return len(ours.tolerances) == len(theirs.tolerances) and not (leniency(ours, theirs) or leniency(theirs, ours))
