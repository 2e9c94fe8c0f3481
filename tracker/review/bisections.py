"""Storing how far an issue's bisections have got."""

from collections.abc import Sequence

from tracker.models import Bisection, Issue
from tracker.review.cases import CaseReview


def store_bisections(issue: Issue, reviews: Sequence[CaseReview]) -> None:
    issue.bisections.all().delete()
    rows = []
    for progress, branch in {each.progress: each.branch for each in reviews if each.progress}.items():
        row = Bisection(issue=issue, sought=progress.sought, trying=branch.at(progress.position))
        row.builds_left = progress.builds_left if issue.project.compiles else None
        if suspects := progress.suspects:
            row.first, row.last = map(branch.at, suspects)
            row.suspects = suspects.last - suspects.first + 1
        rows.append(row)
    Bisection.objects.bulk_create(rows)
