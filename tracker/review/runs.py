"""Reading an issue's runs as evidence, and finding those that are redundant.

Most runs are one more failure of an open issue, or one more pass of a closed one. Such a run is redundant: a routine
review skips it, and its log may be pruned.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise, takewhile
from operator import attrgetter, itemgetter
from typing import Any

from django.db import models

from tracker.models import Case, CaseStatus, Issue, Run
from tracker.models.runs import worst_diff
from tracker.policy.checks import Checks, leniency, shrinkage, vouches_for, weakness
from tracker.policy.evidence import (
    Evidence,
    Meaning,
    Observation,
    PastFailure,
    meaning_of,
    presumed_bug,
    signatures,
    why_never_the_bug,
)
from tracker.policy.luck import FAILURES_TO_MEASURE
from tracker.policy.trend import Error, trend
from tracker.policy.types import EACH_REVISION, PROBES, ROUTINE, UNBUDGETED, Purpose
from tracker.review.branch import Branch
from workers.harness.verdict.conclusion import REFERENCE
from workers.protocol import Outcome, ReproducerKind

# The columns that RunFacts takes as they are, and those from which its other fields are worked out.
COPIED = (
    *("id", "outcome", "environment", "purpose", "fresh", "seconds", "created_at", "checks", "seed", "redundant"),
    *("epoch", "crossed", "tests_digest"),
)
DERIVED_FROM = (
    *("case", "revision", "revision__position", "tests_from__position"),
    *("error_type", "exit_status", "mismatch_percent", "snr_db"),
)
KEPT_OF_A_STRETCH = FAILURES_TO_MEASURE + 2  # the policy counts no further in a row of like results


@dataclass(slots=True)
class RunFacts:
    """What a review needs of one run. `weigh` sets its meaning, which depends on the version of the test."""

    id: int
    position: int
    outcome: str
    failure: frozenset[str]  # its signatures; empty unless it failed
    error: Error
    environment: int
    purpose: str
    fresh: bool
    seconds: float
    created_at: datetime
    checks: dict[str, Any] | None
    seed: int | None
    redundant: bool
    epoch: int
    crossed: bool
    tests_from: int | None  # a position, if the run was asked for with that one's tests
    tests_digest: str | None
    never_the_bug: bool = False  # it ended before any test did
    follows_skipped: bool = False  # it is known to repeat the run before it, which a routine review has not read
    meaning: Meaning = Meaning.INCONCLUSIVE
    weakness: str = ""  # why its pass does not count

    @property
    def checked(self) -> Checks:
        return Checks(**self.checks or {})

    @property
    def is_unproven(self) -> bool:
        return bool(self.checks and self.checks.get("unproven"))


def error_of(run: Run) -> Error:
    return Error(run.mismatch_percent, run.worst_diff, run.snr_db)


def read_runs(issue: Issue, branch: Branch, *, whole: bool) -> dict[int, list[RunFacts]]:
    """By case, in the order in which they were stored. Unless `whole`, without the redundant ones before the head.

    Runs that are off the branch or void are left out, and `Run.objects` holds none that CI reported.
    """
    runs = Run.objects.filter(voided=False, environment__retired=False)
    error = models.Case(models.When(outcome=Outcome.ERROR, then="reason"), default=models.Value(""))
    wrong = models.Case(  # as in Run.signatures
        models.When(criteria__isnull=True, then="mismatched"),
        models.When(tolerance_used__gt=1, then=1),
        output_field=models.BigIntegerField(),
    )
    columns = runs.values(*COPIED, *DERIVED_FROM, diff=worst_diff(), error=error, wrong=wrong)
    if whole:
        rows = list(columns.filter(case__issue=issue))
    else:  # in two queries, so that each has an index
        heads = CaseStatus.objects.filter(case__issue=issue).values("run")
        rows = [*columns.filter(case__issue=issue, redundant=False), *columns.filter(pk__in=heads, redundant=True)]
    by_case = defaultdict(list)
    for row in sorted(rows, key=itemgetter("id")):
        if (position := branch.position_of(row["revision"], row["revision__position"])) is not None:
            failure = signatures(row["outcome"], row["error_type"], row["wrong"], row["exit_status"])
            run = RunFacts(
                position=position,
                failure=failure.union((row["checks"] or {}).get("also", ())),
                never_the_bug=bool(why_never_the_bug(row["error"])),
                follows_skipped=row["redundant"] and not whole,
                error=Error(row["mismatch_percent"], row["diff"], row["snr_db"]),
                tests_from=row["tests_from__position"],
                **{name: row[name] for name in COPIED},
            )
            by_case[row["case"]].append(run)
    return by_case


def bug_of(case: Case, runs: Sequence[RunFacts]) -> frozenset[str]:
    """The signatures of the failures that count as this case's bug."""
    if not (bug := case.reported_bug):
        known_bad = case.known_bad.position if case.known_bad else None
        is_script = case.reproducer is not None and case.reproducer.kind == ReproducerKind.SCRIPT
        pointed_at = {known_bad, *(run.position for run in runs if run.purpose in ROUTINE)}
        bug = presumed_bug(
            PastFailure(
                run.failure,
                on_known_bad=run.position == known_bad and not run.crossed,
                by_probe=run.position not in pointed_at or run.crossed,
            )
            for run in runs
            if run.failure and not (is_script and run.never_the_bug and run.position != known_bad)
        )
    return bug.union(case.accepted_failures)


def weigh(
    case: Case,
    runs: Sequence[RunFacts],
    bug: frozenset[str],
    is_another: Callable[[RunFacts], bool] = lambda failure: False,
) -> Evidence:
    """Set what each run of one environment means, and tally them. `is_another` spots look-alikes of the bug."""
    for run in runs:
        run.meaning = meaning_of(run.outcome, run.failure, bug)
        if run.meaning is Meaning.BUG and run.crossed and is_another(run):
            run.meaning = Meaning.OTHER_FAILURE
    _doubt_the_reference(case, runs)
    _count_unproven_passes(runs)
    _discount_passes_with_other_helpers(runs)
    _discount_weak_passes(runs)
    last_failures = {run.position: run.id for run in runs if run.meaning is Meaning.BUG}
    evidence = Evidence()
    for run in _without_repeats(runs):
        # When a person asks to run the case again, its budget is renewed, and what gave no evidence is forgotten.
        forgiven = case.rechecked_at is not None and run.created_at <= case.rechecked_at
        if forgiven and (run.meaning is Meaning.INCONCLUSIVE or _is_failed_control(run, last_failures)):
            continue
        extra = 0.0 if forgiven or run.purpose in UNBUDGETED else run.seconds
        probe, control = run.purpose in PROBES, run.purpose == Purpose.CONTROL
        evidence.record(Observation(run.position, run.meaning, run.fresh, probe, extra, run.seconds, control))
        evidence.has_unproven |= run.is_unproven
    return evidence


def _without_repeats(runs: Sequence[RunFacts]) -> Iterator[RunFacts]:
    """The same seed giving the same answer again says nothing about luck."""
    last_seen: dict[tuple[int, int | None], Meaning] = {}
    for run in runs:
        key = run.position, run.seed
        if run.purpose != Purpose.REQUESTED or last_seen.get(key) is not run.meaning:
            yield run
        last_seen[key] = run.meaning


def _is_failed_control(run: RunFacts, last_failures: dict[int, int]) -> bool:
    """The machine may since have been restored. Once the bug shows again these count after all, as flakiness."""
    return run.purpose == Purpose.CONTROL and run.id > last_failures.get(run.position, 0)


def _doubt_the_reference(case: Case, runs: Sequence[RunFacts]) -> None:
    """If onnx's evaluator agrees with the reporter's revision, it may share the bug and so take the fix for one."""
    if not (case.found and case.known_bad) or case.accepted_failures:
        return
    reported = [run for run in runs if run.position == case.known_bad.position]
    if reported and all(run.meaning is Meaning.PASS for run in reported):
        for run in runs:
            if run.meaning is Meaning.BUG and run.position > reported[0].position and run.checked.basis == REFERENCE:
                run.meaning = Meaning.OTHER_FAILURE


def _discount_passes_with_other_helpers(runs: Sequence[RunFacts]) -> None:
    """An old release may get an older onnx or torch. If it then passes, the next release need not have broken it."""
    failures = [run for run in runs if run.meaning is Meaning.BUG]
    oldest = min(failures, key=attrgetter("position"), default=None)
    if oldest and oldest.checks and (helpers := oldest.checks.get("helpers")):
        for run in runs:
            if run.meaning is Meaning.PASS and run.position < oldest.position and run.checked.helpers != helpers:
                run.meaning, run.weakness = Meaning.NOT_RUN, f"it failed with {' and '.join(helpers)}"


def _count_unproven_passes(runs: Sequence[RunFacts]) -> None:
    """A script may have ended well before the failure was found which shows that ending well is its check."""
    if unproven := [run for run in runs if run.is_unproven]:
        failures = [run for run in runs if run.meaning is Meaning.BUG]
        newest = max(failures, key=attrgetter("position", "id"), default=None)
        for run in unproven:
            run.meaning = Meaning.PASS if newest and vouches_for(newest.checked, run.checked) else Meaning.NOT_RUN


def _discount_weak_passes(runs: Sequence[RunFacts]) -> None:
    """A pass that checked less than the newest failures did counts as not run."""
    failures = [run for run in runs if run.meaning is Meaning.BUG and run.checks]
    if not failures:
        return
    last_bad = max(failure.position for failure in failures)
    newest = [failure for failure in failures if failure.position == last_bad]
    failed_checks = [failure.checked for failure in newest]
    standards = list({repr(checks): checks for checks in failed_checks}.values())
    for run in runs:
        if run.meaning is Meaning.PASS and run.position > last_bad:
            checks, digests = run.checked, {run.tests_digest, newest[-1].tests_digest}
            if len(digests) > 1 and all(digests):  # other tests may well check other things: a crossing decides
                faults = [leniency(checks, then) for then in standards]
            else:
                faults = [*(weakness(checks, then) for then in standards), shrinkage(checks, failed_checks)]
            run.weakness = next(filter(None, faults), "")
            if run.weakness:
                run.meaning = Meaning.NOT_RUN


def find_redundant(runs: Sequence[RunFacts], streak_needed: int) -> Iterator[int]:
    """The ids of runs that are alone on their revision, in a stretch of like results, and at neither of its ends."""
    revisions = _by_revision(runs)
    alike = 0
    for index, there in enumerate(revisions):
        alike = alike + 1 if index and _repeats(revisions[index - 1], there) else 0
        is_last = index == len(revisions) - 1
        if alike >= _kept(there[0], streak_needed) and (is_last or _repeats(there, revisions[index + 1])):
            yield there[0].id


def repeats_to_keep(runs: Sequence[RunFacts], streak_needed: int) -> int:
    """How many more revisions must repeat the newest one's result before `find_redundant` gives their runs."""
    revisions = _by_revision(runs)
    if not revisions:
        return 0
    pairs = pairwise(reversed(revisions))
    alike = sum(1 for _ in takewhile(lambda pair: _repeats(pair[1], pair[0]), pairs))
    return max(0, _kept(revisions[-1][0], streak_needed) - alike - (len(revisions[-1]) == 1))


def _by_revision(runs: Sequence[RunFacts]) -> list[list[RunFacts]]:
    position = attrgetter("position")
    return [list(there) for _, there in groupby(sorted(runs, key=position), key=position)]


def _kept(run: RunFacts, streak_needed: int) -> int:
    return max(KEPT_OF_A_STRETCH, streak_needed if run.outcome == Outcome.PASS else 0)


def _repeats(earlier: Sequence[RunFacts], later: Sequence[RunFacts]) -> bool:
    if len(earlier) > 1 or len(later) > 1:
        return False
    [before], [after] = earlier, later
    return after.follows_skipped or (
        after.purpose in EACH_REVISION
        and after.outcome != Outcome.INCONCLUSIVE
        and (after.outcome, after.failure, after.checks) == (before.outcome, before.failure, before.checks)
        and after.meaning is before.meaning
        and (after.outcome == Outcome.PASS or trend(before.error, after.error) is None)
    )
