"""Reading the runs that count, on two revisions and around them, as `policy.changes` takes them.

A case on one environment is called a place.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from django.db import models
from django.db.models import F, Max, Min, Q, QuerySet

from tracker.models import Case, Project, Revision, Run
from tracker.models.projects import is_pre_release
from tracker.models.runs import worst_diff
from tracker.policy.changes import Result, Results, agree
from tracker.policy.evidence import (
    GRAVE,
    SETUP_ERRORS,
    Meaning,
    PastFailure,
    is_the_bug,
    presumed_bug,
    signatures,
    why_never_the_bug,
)
from tracker.policy.trend import Error
from tracker.policy.types import ROUTINE
from tracker.review.cases import MOST_IDS
from workers.protocol import FAILURES, Outcome, ReproducerKind

Place = tuple[int, int]  # the ids of a case and an environment
ByPlace = dict[Place, list[Result]]

PLAIN_MEANINGS = {
    **dict.fromkeys(GRAVE, Meaning.BUG),
    **dict.fromkeys([Outcome.UNSUPPORTED.value, Outcome.SKIPPED.value], Meaning.NOT_RUN),
    Outcome.PASS.value: Meaning.PASS,
}
# The columns that say where a run was made, and how it ended.
TELLING = (
    *("case", "environment", "epoch", "revision", "outcome", "tests_digest"),
    *("error_type", "exit_status", "error_reason"),
)


class Found(NamedTuple):
    """The runs on one revision."""

    own: ByPlace
    crossed: ByPlace  # with the other revision's tests


class Subject(NamedTuple):
    """What is needed of each case."""

    issue: int
    epoch: int
    waived: bool
    is_model: bool
    obstacle: str  # why it cannot run


def read_subjects(project: Project) -> dict[int, Subject]:
    """In the order of their issues."""
    cases = Case.objects.filter(issue__in=project.issues.all().tested_on_the_branch())
    rows = cases.order_by("issue__number", "pk").values_list(
        "pk", "issue", "epoch", "waived", "reproducer__kind", "approved", "reproducer__needs_reference"
    )
    return {
        pk: Subject(issue, epoch, waived, kind == ReproducerKind.ONNX, _obstacle(approved, is_unfinished))
        for pk, issue, epoch, waived, kind, approved, is_unfinished in rows
    }


def _obstacle(approved: bool, needs_reference: bool | None) -> str:
    if needs_reference is None:
        return "It has no reproducer."
    if not approved:
        return "Its reproducer waits for approval."
    return "It has no expected outputs yet." if needs_reference else ""


class Reader:
    def __init__(self, project: Project, cases: Mapping[int, Subject]) -> None:
        self._project, self._cases = project, cases
        self._bugs: dict[int, frozenset[str]] = {}

    def read_both(self, one: Revision, other: Revision) -> tuple[Found, Found]:
        own: dict[int, ByPlace] = {one.pk: defaultdict(list), other.pk: defaultdict(list)}
        crossed: dict[int, ByPlace] = {one.pk: defaultdict(list), other.pk: defaultdict(list)}
        crossings = []
        rows = _counting(Run.objects.filter(revision__in=own)).values_list(
            *(
                "pk",
                "mismatch_percent",
                worst_diff(),
                "snr_db",
                *TELLING,
                "fresh",
                "runner_name",
                "tests_from",
                "crossed",
            )
        )
        for place, revision, result, (tests_from, is_crossed) in self._results(rows):
            if not is_crossed:
                own[revision][place].append(result)
            if tests_from:
                crossings.append((place, revision, tests_from, result))
        for place, revision, tests_from, result in crossings:
            opposite = other.pk if revision == one.pk else one.pk
            has_its_tests = result.tests and any(result.tests == each.tests for each in own[opposite].get(place, ()))
            if tests_from == opposite or has_its_tests:
                crossed[revision][place].append(result)
        return Found(own[one.pk], crossed[one.pk]), Found(own[other.pk], crossed[other.pk])

    def implied(self, places: Collection[Place], revision: Revision) -> dict[Place, Results]:
        """The results on the nearest older revision that ran, where those on the nearest newer one agree."""
        below = self._nearest(places, self._beside(revision, newer=False))
        above = self._nearest(below, self._beside(revision, newer=True))
        return {place: below[place] for place, results in above.items() if agree(below[place], results)}

    def _beside(self, revision: Revision, *, newer: bool) -> Iterator[list[int]]:
        """The ids of the revisions on one side, nearest first, in ever larger groups.

        Nightlies come from another branch than the release between them, and so say nothing of it.
        """
        side = {"position__gt" if newer else "position__lt": revision.position}
        names = self._project.revisions.filter(**side).order_by("position" if newer else "-position")
        start = 0
        while found := list(names.values_list("pk", "name")[start : start + min(start + 1, MOST_IDS)]):
            yield [pk for pk, name in found if revision.is_pre_release or not is_pre_release(name)]
            start += len(found)

    def _nearest(self, places: Collection[Place], groups: Iterator[list[int]]) -> ByPlace:
        """Most ran on a revision close by, so little of a long history is read."""
        found, left = ByPlace(), set(places)
        while left and (revisions := next(groups, None)) is not None:
            runs = Run.objects.filter(revision__in=revisions, crossed=False)
            if len(revisions) > 1 and len(left) <= MOST_IDS:
                runs = runs.filter(_at(left))
            # A bisection leaves hundreds of runs on a revision, of which the worst with each outcome will do.
            worst = {
                "last": Max("pk"),
                "percent": Max("mismatch_percent"),
                "diff": Max(worst_diff()),
                "snr": Min("snr_db"),
            }
            rows = _counting(runs).values(*TELLING).annotate(**worst).values_list(*worst, *TELLING)
            distances = {pk: distance for distance, pk in enumerate(revisions)}
            nearest: dict[Place, int] = {}
            for place, revision, result, _ in self._results(rows):
                if place in left and (distance := distances[revision]) <= nearest.get(place, distance):
                    found[place] = [*found[place], result] if distance == nearest.get(place) else [result]
                    nearest[place] = distance
            left -= nearest.keys()
        return found

    def _results(self, query: QuerySet[Run, Any]) -> Iterator[tuple[Place, int, Result, Any]]:
        """Oldest first, each with its place and revision, and with the columns that no result holds."""
        cases, is_git = self._cases, self._project.kind == Project.Kind.GIT
        rows = sorted(row for row in query if row[4] in cases and cases[row[4]].epoch == row[6])
        self._learn_bugs({row[4] for row in rows if row[8] not in PLAIN_MEANINGS})
        for pk, percent, diff, snr, case, environment, _, revision, outcome, tests, *rest in rows:
            meaning = PLAIN_MEANINGS.get(outcome) or self._meaning_of_an_error(case, outcome, *rest[:3])
            tests = tests if is_git and not cases[case].is_model else ""  # or else none are measured
            result = Result(pk, outcome, meaning, Error(percent, diff, snr), tests, *rest[3:5])
            yield (case, environment), revision, result, rest[5:]

    def _meaning_of_an_error(
        self, case: int, outcome: str, error_type: str, status: int | None, reason: str
    ) -> Meaning:
        failure = signatures(outcome, error_type, None, status)
        if why_never_the_bug(reason) and not self._cases[case].is_model:  # whose backend says what is unsupported
            return Meaning.NOT_RUN
        if is_the_bug(failure, self._bugs[case]):
            return Meaning.BUG
        return Meaning.NOT_RUN if failure <= SETUP_ERRORS else Meaning.OTHER_FAILURE

    def _learn_bugs(self, ids: set[int]) -> None:
        """As `review.runs.bug_of`, but from one run for each way of failing."""
        if not (ids := ids - self._bugs.keys()):
            return
        cases = Case.objects.only("reported", "found", "accepted_failures").in_bulk(ids)
        unreported = [pk for pk, case in cases.items() if not case.reported_bug]
        runs = Run.objects.filter(case__in=unreported, epoch=F("case__epoch"), redundant=False, voided=False)
        on_known_bad = Q(revision=F("case__known_bad"), crossed=False)
        by_probe = ~Q(purpose__in=ROUTINE) | Q(crossed=True)
        ways = runs.filter(outcome__in=FAILURES).values_list("case", "outcome", "error_type", "exit_status")
        failures = defaultdict(list)
        for case, outcome, error_type, status, *where, _ in (
            ways.annotate(known=on_known_bad, probe=by_probe).annotate(first=Min("pk")).order_by("first")
        ):
            failures[case].append(PastFailure(signatures(outcome, error_type, None, status), *map(bool, where)))
        for pk, case in cases.items():
            self._bugs[pk] = (case.reported_bug or presumed_bug(failures[pk])).union(case.accepted_failures)


def _counting(runs: QuerySet[Run]) -> QuerySet[Run]:
    reason = models.Case(models.When(outcome=Outcome.ERROR, then="reason"), default=models.Value(""))
    return runs.filter(voided=False).exclude(outcome=Outcome.INCONCLUSIVE).annotate(error_reason=reason)


def _at(places: Collection[Place]) -> Q:
    by_environment = defaultdict(list)
    for case, environment in places:
        by_environment[environment].append(case)
    return Q(*(Q(environment=pk, case__in=cases) for pk, cases in by_environment.items()), _connector=Q.OR)
