from datetime import datetime
from typing import Literal

from django.db.models import Exists, OuterRef
from ninja import Query, Router, Schema
from pydantic import Field

from tracker.api.auth import READ, Request
from tracker.api.fields import Figure, Redacted
from tracker.api.finding import PROJECT, REVISION, project_at, revision_at
from tracker.api.issues import IssueOut, page_of_issues
from tracker.api.paging import Page, Paged, Paging
from tracker.models import Revision, Standing
from tracker.policy.trend import Error, trend
from tracker.web.history import Point, evidence, points_of
from workers.protocol import Outcome

router = Router(tags=["Revisions"])

Change = Literal["fixed", "broken", "worse", "better"]


class RevisionOut(Schema):
    name: str = Field(description="The full commit id, or the release number.")
    position: int | None = Field(description="From 0, oldest first. Null off the branch.")
    subject: Redacted
    dated: datetime | None
    seen_at: datetime


class BuildOut(Schema):
    environment: str = Field(alias="environment.name")
    succeeded: bool
    seconds: float
    finished_at: datetime
    log: Redacted


class PointOut(Schema):
    """The worst of the runs that count there."""

    run: int
    outcome: Outcome
    mismatch_percent: Figure
    max_abs_diff: Figure
    max_rel_diff: Figure
    tolerance_used: Figure
    passes: int
    failures: int


class ComparisonOut(Schema):
    issue: int
    case: int
    name: Redacted
    environment: str
    before: PointOut | None
    after: PointOut | None
    change: Change | None = Field(description="Null if there is none, or if a side has no evidence.")


@router.get(PROJECT + "/revisions", auth=READ, response=Page[RevisionOut])
def list_revisions(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Those on the branch, newest first."""
    revisions = project_at(project).revisions.exclude(position=None).defer("changed_files")
    return paging.by_key(request, revisions, "-position")


@router.get(REVISION, auth=READ, response=RevisionOut)
def get_revision(request: Request, project: str, revision: str) -> Revision:
    return revision_at(project, revision)


@router.get(REVISION + "/fixed", auth=READ, response=Page[IssueOut])
def list_fixed_issues(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """Also those whose `fixed_range` ends here."""
    return page_of_issues(request, paging, revision_at(project, revision).fixed_issues.order_by("number"))


@router.get(REVISION + "/broken", auth=READ, response=Page[IssueOut])
def list_broken_issues(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """Also those whose `broken_range` ends here."""
    return page_of_issues(request, paging, revision_at(project, revision).broken_issues.order_by("number"))


@router.get(REVISION + "/builds", auth=READ, response=Page[BuildOut])
def list_builds(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """The latest for each environment."""
    return paging.by_key(request, revision_at(project, revision).builds.select_related("environment"))


@router.get(REVISION + "/compare/{base}", auth=READ, response=Page[ComparisonOut])
def compare_revisions(request: Request, project: str, revision: str, base: str, paging: Query[Paging]) -> Paged:
    """Each case and environment that ran on either: `before` on the base, and `after` on the revision."""
    old, new = revision_at(project, base), revision_at(project, revision)
    runs = evidence().filter(revision__in=[old, new])
    ran = Exists(runs.filter(case=OuterRef("case"), environment=OuterRef("environment")))
    standings = Standing.objects.filter(ran, environment__project=new.project_id)
    page = paging.by_key(request, standings.select_related("case__issue", "environment"))
    found = points_of(runs.filter(case__in=[standing.case_id for standing in page["items"]]))
    points = {(point.case, point.environment, point.revision): point for point in found}
    rows = []
    for standing in page["items"]:
        case, environment = standing.case, standing.environment
        before, after = (points.get((case.pk, environment.pk, side.pk)) for side in (old, new))
        names = {"issue": case.issue.number, "case": case.pk, "name": case.name, "environment": environment.name}
        rows.append({**names, "before": before, "after": after, "change": _change(before, after)})
    return page | {"items": rows}


def _change(before: Point | None, after: Point | None) -> Change | None:
    if not (before and after and before.is_evidence and after.is_evidence):
        return None
    if before.failed != after.failed:
        return "broken" if after.failed else "fixed"
    errors = [Error(point.mismatch_percent, point.max_abs_diff) for point in (before, after)]
    return trend(*errors) if after.failed else None
