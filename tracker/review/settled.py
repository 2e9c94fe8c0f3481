"""Telling when an issue is settled: however many revisions come, the same results on them would change no verdict.

A review notes this on the issue, and `repeats` then follows the branch for it. In any doubt an issue is not settled,
which only costs a review.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from zlib import crc32

from django.db.models import Max

from tracker.models import Issue, Run
from tracker.policy.bisection import unusable
from tracker.policy.closing import Decision
from tracker.policy.evidence import Meaning
from tracker.policy.luck import is_flaky
from tracker.policy.types import PASSING, Purpose, Status
from tracker.review.cases import CaseReview
from workers.protocol import Outcome


@cache
def rules() -> str:
    """A checksum of the code that decides. What was settled before an upgrade may not be after it."""
    tracker = Path(__file__).parents[1]
    files = sorted(file for unit in ("policy", "review") for file in (tracker / unit).glob("*.py"))
    return f"{crc32(b''.join(file.read_bytes() for file in files)):08x}"


def newest_run() -> int:
    """While an issue is locked, any run of it that is yet to be stored gets a higher id than this."""
    return int(Run.with_reported.aggregate(newest=Max("pk", default=0))["newest"])


def is_settled(issue: Issue, reviews: Sequence[CaseReview], decision: Decision) -> bool:
    """It is closed, or only failures and people keep it open, and each case is steady on each environment."""
    reasons = {obstacle.reason for obstacle in decision.obstacles if obstacle.environment}
    is_stuck = not issue.is_open or (bool(decision.obstacles) and reasons <= {Status.FAILING})
    weighs_passes = issue.is_open and any(map(_passes_at_a_changed_tolerance, reviews))
    return is_stuck and not weighs_passes and all(map(_is_steady, reviews))


def _passes_at_a_changed_tolerance(review: CaseReview) -> bool:
    """Then the figures of each new pass tell whether it is owed to that."""
    return review.case.first_tolerance is not None and review.assessment.status in PASSING


def _is_steady(review: CaseReview) -> bool:
    if not (_agrees_on_the_tip(review) and _wants_nothing(review)):
        return False
    assessment, evidence = review.assessment, review.evidence
    if is_flaky(evidence) or any(evidence.tallies[position].misses for position in evidence.bad):
        return False
    match assessment.status:
        case Status.FAILING:
            return assessment.confirmed and assessment.test is None and not _may_step_back(review)
        case Status.FIXED:
            return _is_judged_by_its_own_test(review)
        case Status.NEVER_FAILED | Status.NO_EVIDENCE:  # where the bug does not show, though it has elsewhere
            return assessment.test is None and not evidence.bad and not review.context.search_probes
    return False


def _agrees_on_the_tip(review: CaseReview) -> bool:
    """Only its own test ran on the tip, always with one meaning. What may hang is left to a review to queue."""
    head, versions = review.head_run, review.versions
    if head is None or head.position != review.branch.tip or Outcome.TIMEOUT in (head.outcome, review.runs[-1].outcome):
        return False
    there = [run for run in (*versions.current, *versions.of_originals) if run.position == head.position]
    return any(run.purpose == Purpose.HEAD for run in there) and all(
        run.epoch == review.case.epoch and not run.crossed and run.meaning is head.meaning for run in there
    )


def _wants_nothing(review: CaseReview) -> bool:
    """And not because a budget has run out, since the next day or the next failure renews it."""
    assessment, context = review.assessment, review.context
    has_budget = context.may_build and review.evidence.extra_seconds < context.budget_seconds
    return has_budget and not (assessment.tip_run or assessment.wanted) and review.stalled_on is None


def _may_step_back(review: CaseReview) -> bool:
    """The steps from the head towards a known bad revision grow as the head moves on, and may land somewhere new."""
    if (known_bad := review.context.known_bad) is None:
        return False
    following = next((position for position in review.evidence.bad if position > known_bad), None)
    return following is None or any(known_bad < at < following for at in unusable(review.evidence, review.context))


def _is_judged_by_its_own_test(review: CaseReview) -> bool:
    """No older version of the test needs another run for as long as the head's test stays as it is."""
    versions, evidence, head = review.versions, review.evidence, review.head_run
    assert head is not None and evidence.head is not None
    digests = {run.tests_digest for run in versions.own if run.position == evidence.head}
    passes = evidence.tallies[evidence.head].latest is Meaning.PASS
    return passes and digests == {head.tests_digest} and not versions.evidence_by_test().earlier
