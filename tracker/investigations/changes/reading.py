"""Reading the runs that count, on two revisions and around them, as `policy.changes` takes them.

A case on one environment is called a place.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from django.db import models
from django.db.models import F, Q, QuerySet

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
from workers.protocol import FAILURES, Outcome

Place = tuple[int, int]  # the ids of a case and an environment
ByPlace = dict[Place, list[Result]]

PLAIN_MEANINGS = {
    **dict.fromkeys(GRAVE, Meaning.BUG),
    **dict.fromkeys([Outcome.UNSUPPORTED.value, Outcome.SKIPPED.value], Meaning.NOT_RUN),
    Outcome.PASS.value: Meaning.PASS,
}


class Found(NamedTuple):
    """The runs on one revision."""

    own: ByPlace
    crossed: ByPlace  # with the other revision's tests


class Reader:
    def __init__(self, project: Project, epochs: Mapping[int, int]) -> None:
        """`epochs` holds the present one of each case that is to be read."""
        self._project, self._epochs = project, epochs
        self._bugs: dict[int, frozenset[str]] = {}

    def read_both(self, one: Revision, other: Revision) -> tuple[Found, Found]:
        own: dict[int, ByPlace] = {one.pk: defaultdict(list), other.pk: defaultdict(list)}
        crossed: dict[int, ByPlace] = {one.pk: defaultdict(list), other.pk: defaultdict(list)}
        crossings = []
        for place, revision, tests_from, is_crossed, result in self._read(Run.objects.filter(revision__in=own)):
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
        above = self._nearest(places, self._beside(revision, newer=True))
        below = self._nearest(above, self._beside(revision, newer=False))
        return {place: results for place, results in below.items() if agree(results, above[place])}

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
            if len(cases := {case for case, _ in left}) <= MOST_IDS:
                runs = runs.filter(case__in=cases)
            distances = {pk: distance for distance, pk in enumerate(revisions)}
            by_distance: dict[Place, dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
            for place, revision, _, _, result in self._read(runs):
                if place in left:
                    by_distance[place][distances[revision]].append(result)
            found |= {place: results[min(results)] for place, results in by_distance.items()}
            left -= by_distance.keys()
        return found

    def _read(self, runs: QuerySet[Run]) -> Iterator[tuple[Place, int, int | None, bool, Result]]:
        """Oldest first: each one's place, revision, source of tests and whether those differed, with its result."""
        reason = models.Case(models.When(outcome=Outcome.ERROR, then="reason"), default=models.Value(""))
        columns = (
            runs.filter(voided=False)
            .exclude(outcome=Outcome.INCONCLUSIVE)
            .values_list(
                *("pk", "case", "environment", "epoch", "outcome", "revision", "tests_from", "crossed"),
                *("fresh", "runner_name", "tests_digest", "mismatch_percent", worst_diff(), "snr_db"),
                *("error_type", "exit_status", reason),
            )
        )
        epochs = self._epochs
        rows: list[Any] = sorted(row for row in columns if epochs.get(row[1]) == row[3])
        self._learn_bugs({row[1] for row in rows if row[4] not in PLAIN_MEANINGS})
        for pk, case, environment, _, outcome, revision, tests_from, crossed, fresh, runner, tests, *rest in rows:
            meaning = PLAIN_MEANINGS.get(outcome) or self._meaning_of_an_error(case, outcome, *rest[3:])
            result = Result(pk, outcome, meaning, Error(*rest[:3]), fresh, runner, tests)
            yield (case, environment), revision, tests_from, crossed, result

    def _meaning_of_an_error(
        self, case: int, outcome: str, error_type: str, status: int | None, reason: str
    ) -> Meaning:
        failure = signatures(outcome, error_type, None, status)
        if why_never_the_bug(reason):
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
            ways.annotate(known=on_known_bad, probe=by_probe).annotate(first=models.Min("pk")).order_by("first")
        ):
            failures[case].append(PastFailure(signatures(outcome, error_type, None, status), *map(bool, where)))
        for pk, case in cases.items():
            self._bugs[pk] = (case.reported_bug or presumed_bug(failures[pk])).union(case.accepted_failures)
