"""What the branch's history tells a trial about its cases."""

from collections.abc import Iterable
from math import ceil

from django.db.models import Count, F, OuterRef, Q, Subquery

from tracker.models import Case, CaseStatus, Issue, Run, Trial, TriedCase
from tracker.policy.evidence import SETUP_ERRORS, signatures
from tracker.policy.types import PASSING, ROUTINE, Status
from tracker.review.points import Point
from workers.protocol import FAILURES, Outcome

FAILURES_TO_EXPECT = 3  # in so many runs that a flaky bug which is back shows 19 times in 20
READ = ("case", "environment", "status", "run__crossed", "run__tests_from", "run__revision", "run__tests_digest")
Place = tuple[int, int]  # the ids of a case and an environment


def runs_on_head(trial: Trial) -> dict[Place, Run]:
    """Each case's last run there with the head's own tests."""
    runs = Run.objects.filter(revision=trial.base_id, epoch=F("case__epoch"), voided=False, crossed=False)
    runs = runs.filter(Q(environment__changed_at=None) | Q(created_at__gt=F("environment__changed_at")))
    runs = runs.filter(Q(case__issue=trial.issue) if trial.issue else Q(), outcome__in=Point.EVIDENCE)
    return {(run.case_id, run.environment_id): run for run in runs.defer(*Run.BULKY).order_by("pk")}


def held_tests(trial: Trial) -> dict[Place, int]:
    """The revisions whose tests the branch holds cases to, since the head's own may miss the bug.

    A person who closed an issue as anything but fixed has accepted its test as it is.
    """
    passed = Run.objects.filter(case=OuterRef("case"), environment=OuterRef("environment"), outcome=Outcome.PASS)
    crossings = passed.filter(crossed=True, voided=False, tests_from__position__lt=F("revision__position"))
    newest = crossings.order_by("-revision__position", "tests_from__position").values("tests_from")[:1]
    is_judged = Q(case__issue__state=Issue.State.OPEN) | Q(case__issue__resolution=Issue.Resolution.FIXED)
    statuses = CaseStatus.objects.filter(is_judged, environment__project=trial.project, reproduced=True)
    statuses = statuses.filter(Q(case__issue=trial.issue) if trial.issue else Q()).exclude(run__tests_digest=None)
    held = {}
    for status in statuses.annotate(crossed_last=Subquery(newest)).select_related("run").only(*READ):
        place, run = (status.case_id, status.environment_id), status.run
        if run and run.crossed:
            held[place] = run.tests_from_id
        elif run and status.status != Status.FAILING:
            # The old test runs only when the tests change, which a head that has not run yet may have done.
            held[place] = status.crossed_last or (run.revision_id if run.tests_digest and status.passes else None)
    return {place: revision for place, revision in held.items() if revision and revision != trial.base_id}


def flakes(cases: Iterable[int]) -> dict[Place, bool]:
    """Whether each flaky case has been fixed. A closed one stays so while its passes are being checked again."""
    statuses = CaseStatus.objects.filter(case__in=cases, flaky=True)
    return {
        (case, environment): status == Status.FIXED or (status in PASSING and resolution == Issue.Resolution.FIXED)
        for case, environment, status, resolution in statuses.values_list(
            "case", "environment", "status", "case__issue__resolution"
        )
    }


def past_failures(case: Case) -> frozenset[str]:
    """How it has failed on revisions that somebody pointed at. Older ones fail for want of an API."""
    pointed_at = Q(purpose__in=ROUTINE) | Q(revision=F("case__known_bad"))
    runs = case.runs.filter(pointed_at, outcome__in=FAILURES, voided=False, crossed=False).order_by()
    ways = runs.values_list("outcome", "error_type").distinct()
    return frozenset().union(*(signatures(*way) for way in ways)) - SETUP_ERRORS - {"error", "timeout"}


def runs_to_show(tried: TriedCase) -> int:
    """By how often the case failed on the revisions that had its bug."""
    runs = tried.case.runs.filter(environment=tried.environment_id, voided=False, outcome__in=Point.EVIDENCE)
    failed = Q(outcome__in=FAILURES)
    on_bad = runs.filter(revision__in=runs.filter(failed).values("revision"))
    seen = on_bad.aggregate(runs=Count("pk"), failures=Count("pk", filter=failed))
    return ceil(FAILURES_TO_EXPECT * int(seen["runs"]) / max(int(seen["failures"]), 1))
