"""Compares CI's results for an unmerged commit with the branch, and stores them where nothing takes them for runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from django.db.models import F, Max, OuterRef, Q, Subquery
from django.db.models.functions import Abs
from django.db.models.lookups import GreaterThan

from tracker.base.text import clean
from tracker.issues.uploads.matching import LoggedTests, match
from tracker.models import Case, CaseStatus, InboxTest, Revision, Run, UnmergedResult, Upload
from tracker.policy.trend import change
from tracker.policy.types import Purpose
from tracker.reports import Failure
from workers.protocol import FAILURES, Outcome

FLAKY = "The case is flaky, so one run says little."
OLDER = "The commit is older than a change to this test's result on the branch."
FAILED_BEFORE = "It has failed on the branch in the past."
NO_UPLOADS = "CI has uploaded nothing for the branch on this environment."


class OnBranch(NamedTuple):
    outcome: str
    mismatch_percent: float | None
    max_abs_diff: float | None


def store_results(upload: Upload, logged: LoggedTests, tests: Mapping[int, str]) -> None:
    """`tests` has the name in the log of each case's test."""
    known = set(tests.values())
    unknown = {test: failure for test, failure in logged.failed.items() if test not in known}
    upload.results.all().delete()
    results = [*_of_cases(upload, logged, tests), *_of_unknown(upload, unknown), *_passed_on_retry(upload, logged)]
    UnmergedResult.objects.bulk_create(results, batch_size=500)


def _of_cases(upload: Upload, logged: LoggedTests, tests: Mapping[int, str]) -> Iterator[UnmergedResult]:
    results = {case: _result(upload, test, logged.failed.get(test), case) for case, test in tests.items()}
    at_head = _on_branch(upload, upload.revision, results)
    differing = {case for case, before in at_head.items() if change(before, results[case]) != "same"}
    at_base = _on_branch(upload, upload.base or upload.revision, differing)
    flaky = set(CaseStatus.objects.filter(environment=upload.environment, flaky=True).values_list("case", flat=True))
    for case, result in results.items():
        before = at_head.get(case)
        # What the branch did after the commit left it is neither the commit's fault nor its merit.
        if case in at_base and change(at_base[case], before) != "same":
            before, result.caveat = at_base[case], OLDER
        result.change = change(before, result)
        if case in flaky and result.change in ("broke", "fixed"):
            result.change, result.caveat = "flaky", FLAKY
        if before:
            result.before_outcome, result.before_percent, result.before_diff = before
        yield result


def _on_branch(upload: Upload, revision: Revision, cases: Collection[int]) -> dict[int, OnBranch]:
    """Each case's last result up to that revision, or else its first. On one revision, CI's own is the most alike."""
    at = revision.position if revision.position is not None else 2**31 - 1  # it was force-pushed away
    runs = Run.with_reported.filter(
        Q(purpose=Purpose.REPORTED) | Q(epoch=OuterRef("epoch")),
        case=OuterRef("pk"),
        environment=upload.environment,
        voided=False,
        crossed=False,
        outcome__in=[Outcome.PASS, *FAILURES],
        revision__position__isnull=False,
    )
    position = F("revision__position")
    nearest = runs.order_by(GreaterThan(position, at), Abs(position - at), F("upload").desc(nulls_last=True), "-pk")
    chosen = Case.objects.filter(pk__in=cases).values(run=Subquery(nearest.values("pk")[:1]))
    rows = Run.with_reported.filter(pk__in=chosen).values_list("case", *OnBranch._fields)
    return {case: OnBranch(*figures) for case, *figures in rows}


def _of_unknown(upload: Upload, failures: Mapping[str, Failure]) -> Iterator[UnmergedResult]:
    """The inbox, with its dismissed groups, knows which tests without a case fail on the branch."""
    waiting = InboxTest.objects.filter(uploads__environment=upload.environment)
    rows = waiting.annotate(failed_at=Max("uploads__revision__position")).values_list("name", "passed_at", "failed_at")
    same = match((name for name, _, _ in rows), failures)
    base = (upload.base or upload.revision).position or 0
    failed = [(same[name], passed_at, at) for name, passed_at, at in rows if name in same and at is not None]
    failing = {test for test, passed_at, _ in failed if not passed_at}
    fixed_since = {test for test, _, at in failed if at >= base}
    ever = set(same.values())
    has_uploads = upload.environment.uploads.filter(unmerged="").exists()
    for test, failure in failures.items():
        result = _result(upload, test, failure)
        if test in failing or test in fixed_since:
            result.change, result.caveat = "same", "" if test in failing else OLDER
        else:
            result.change, result.caveat = "new", FAILED_BEFORE if test in ever else "" if has_uploads else NO_UPLOADS
        yield result


def _passed_on_retry(upload: Upload, logged: LoggedTests) -> Iterator[UnmergedResult]:
    """Of the tests without a case, a pass is kept only where another log of the commit says that it failed."""
    others = UnmergedResult.objects.filter(upload__unmerged=upload.unmerged, upload__environment=upload.environment)
    if failed := set(others.filter(case=None, outcome__in=FAILURES).values_list("test", flat=True)):
        passed = set(logged.passed) - logged.failed.keys()
        for name, test in match(failed, {*logged.failed, *passed, *logged.skipped}).items():
            if test in passed:
                yield _result(upload, name, None)


def _result(upload: Upload, test: str, failure: Failure | None, case: int | None = None) -> UnmergedResult:
    result = UnmergedResult(upload=upload, case_id=case, test=test, outcome=Outcome.PASS, change="same")
    if failure:
        result.outcome, result.log = failure.kind, clean(failure.excerpt or failure.message)
        result.mismatch_percent, result.max_abs_diff = failure.mismatch_percent, failure.max_abs_diff
    return result
