"""Storing how far an issue's bisections have got.

A row tells of a probe that is queued, and not of the one that the policy would choose now. A whole review follows
whatever ends such a job, so no row outlives its job.
"""

from collections.abc import Iterator, Mapping

from tracker.models import Bisection, Issue, Job
from tracker.policy.progress import Progress
from tracker.policy.types import PROBES, Purpose, Test, Want
from tracker.review.branch import Branch
from tracker.review.cases import CaseReview

Reviews = Mapping[tuple[int | None, int | None], CaseReview]  # by case and environment


def store_bisections(issue: Issue, branch: Branch, reviews: Reviews) -> None:
    issue.bisections.all().delete()
    rows = []
    for progress in dict.fromkeys(_under_way(issue, reviews)):
        row = Bisection(issue=issue, sought=progress.sought, trying=branch.at(progress.position))
        row.builds_left = progress.builds_left if issue.project.compiles else None
        if suspects := progress.suspects:
            row.first, row.last = map(branch.at, suspects)
            row.suspects = suspects.last - suspects.first + 1
        rows.append(row)
    Bisection.objects.bulk_create(rows)


def _under_way(issue: Issue, reviews: Reviews) -> Iterator[Progress]:
    if issue.is_pull_request:  # it has no positions to search
        return
    probes = Job.objects.filter(case__issue=issue, purpose__in=PROBES).order_by("case", "environment")
    columns = "case", "environment", "purpose", "revision__position", "tests_from__position"
    for case, environment, purpose, position, tests_from in probes.values_list(*columns).distinct():
        if (review := reviews.get((case, environment))) and position is not None:
            test = None if tests_from is None else Test(tests_from)
            if progress := review.progress_at(Want(Purpose(purpose), position, test=test)):
                yield progress
