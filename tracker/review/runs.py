"""An issue's runs, read as evidence."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any

from tracker.models import Case, Issue, Run, Standing
from tracker.models.run import worst_diff
from tracker.policy import reading
from tracker.policy.evidence import Evidence, Observation, Seen
from tracker.policy.rigour import Rigour, leniency, shrinkage, weakness
from tracker.policy.terms import PROBES, ROUTINE, UNBUDGETED, Purpose
from tracker.policy.trend import Error
from tracker.review.branch import Branch
from workers.protocol import Outcome

COLUMNS = (
    *("pk", "case", "revision", "revision__position"),
    *("outcome", "error_type", "mismatched", "exit_status", "mismatch_percent", worst_diff()),
    *("environment", "purpose", "fresh", "seconds", "created_at", "rigour", "seed", "redundant"),
    *("epoch", "crossed", "tests_from__position", "tests_digest"),
)


@dataclass(slots=True)
class Sighting:
    """What a review needs of one run."""

    id: int
    position: int
    outcome: str
    failure: frozenset[str]
    error: Error
    environment: int
    purpose: str
    fresh: bool
    seconds: float
    created_at: datetime
    rigour: dict[str, Any] | None
    seed: int | None
    redundant: bool
    epoch: int
    crossed: bool
    tests_from: int | None  # a position, if the run was asked for with that one's tests
    tests_digest: str | None
    seen: Seen = Seen.INCONCLUSIVE
    weakness: str = ""

    @property
    def checked(self) -> Rigour:
        return Rigour(**self.rigour or {})


def read_sightings(issue: Issue, branch: Branch, *, whole: bool) -> dict[int, list[Sighting]]:
    """By case, in the order in which they were stored. Unless `whole`, without the redundant ones before the head.

    Runs that are off the branch or void are left out, and `Run.objects` holds none that CI reported.
    """
    runs = Run.objects.filter(voided=False, environment__retired=False).values_list(*COLUMNS)
    if whole:
        rows = runs.filter(case__issue=issue)
    else:
        heads = Standing.objects.filter(case__issue=issue).values("run")
        rows = runs.filter(case__issue=issue, redundant=False).union(
            runs.filter(pk__in=heads, redundant=True), all=True
        )
    by_case = defaultdict(list)
    for row in sorted(rows, key=itemgetter(0)):
        pk, case, revision, stored_position, outcome, error_type, mismatched, status, percent, diff, *rest = row
        position = branch.position_of(revision, stored_position)
        if position is not None:
            failure = reading.signatures(outcome, error_type, mismatched, status)
            by_case[case].append(Sighting(pk, position, outcome, failure, Error(percent, diff), *rest))
    return by_case


def bug_of(case: Case, sightings: Sequence[Sighting]) -> frozenset[str]:
    """The ways of failing that count as this case's bug."""
    if kind := case.reported.get("kind"):
        bug = reading.signatures(kind, case.reported.get("error_type") or "")
    else:
        known_bad = case.known_bad.position if case.known_bad else None
        pointed_at = {known_bad, *(sighting.position for sighting in sightings if sighting.purpose in ROUTINE)}
        bug = reading.presumed_bug(
            reading.Witnessed(
                s.failure, s.position == known_bad and not s.crossed, s.position not in pointed_at or s.crossed
            )
            for s in sightings
            if s.failure
        )
    return bug.union(case.accepted_failures)


def weigh(
    case: Case,
    sightings: Sequence[Sighting],
    bug: frozenset[str],
    is_another: Callable[[Sighting], bool] = lambda failure: False,
) -> Evidence:
    """Mark what each run of one environment saw, and add them up. `is_another` failure only looks like the bug."""
    for sighting in sightings:
        sighting.seen = reading.seen(sighting.outcome, sighting.failure, bug)
        if sighting.seen is Seen.BUG and sighting.crossed and is_another(sighting):
            sighting.seen = Seen.OTHER_FAILURE
    _discount_weak_passes(sightings)
    last_failures = {sighting.position: sighting.id for sighting in sightings if sighting.seen is Seen.BUG}
    evidence = Evidence()
    for sighting in _without_echoes(sightings):
        forgiven = case.rechecked_at is not None and sighting.created_at <= case.rechecked_at
        if forgiven and (sighting.outcome == Outcome.INCONCLUSIVE or _is_failed_control(sighting, last_failures)):
            continue
        extra = 0.0 if forgiven or sighting.purpose in UNBUDGETED else sighting.seconds
        probe, control = sighting.purpose in PROBES, sighting.purpose == Purpose.CONTROL
        evidence.record(
            Observation(sighting.position, sighting.seen, sighting.fresh, probe, extra, sighting.seconds, control)
        )
    return evidence


def _without_echoes(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    """The same seed giving the same answer again says nothing about luck."""
    last_seen: dict[tuple[int, int | None], Seen] = {}
    for sighting in sightings:
        trial = sighting.position, sighting.seed
        if sighting.purpose != Purpose.REQUESTED or last_seen.get(trial) is not sighting.seen:
            yield sighting
        last_seen[trial] = sighting.seen


def _is_failed_control(sighting: Sighting, last_failures: dict[int, int]) -> bool:
    """The machine may since have been restored. Once the bug shows again these count after all, as flakiness."""
    return sighting.purpose == Purpose.CONTROL and sighting.id > last_failures.get(sighting.position, 0)


def _discount_weak_passes(sightings: Sequence[Sighting]) -> None:
    failures = [sighting for sighting in sightings if sighting.seen is Seen.BUG and sighting.rigour]
    if not failures:
        return
    last_bad = max(failure.position for failure in failures)
    newest = [failure for failure in failures if failure.position == last_bad]
    rigours = [failure.checked for failure in newest]
    standards = list({repr(rigour): rigour for rigour in rigours}.values())
    for sighting in sightings:
        if sighting.seen is Seen.PASS and sighting.position > last_bad:
            rigour, digests = sighting.checked, {sighting.tests_digest, newest[-1].tests_digest}
            if len(digests) > 1 and all(digests):  # other tests may well check other things: a crossing decides
                faults = [leniency(rigour, then) for then in standards]
            else:
                faults = [*(weakness(rigour, then) for then in standards), shrinkage(rigour, rigours)]
            sighting.weakness = next(filter(None, faults), "")
            if sighting.weakness:
                sighting.seen = Seen.NOT_RUN
