"""Revisions: their builds, the issues that they fixed or broke, and how their cases compare with another's."""

from datetime import datetime

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import READ, Request
from tracker.api.fields import BuildLog, Figure, LiveLog, Logged, Redacted
from tracker.api.issues import IssueOut, page_of_issues
from tracker.api.lookups import PROJECT, REVISION, Page, Paged, Paging, project_at, revision_at
from tracker.issues import comparison
from tracker.jobs.building import under_way
from tracker.models import Revision
from tracker.policy.trend import CHANGES
from workers.protocol import BuildStage, Outcome

router = Router(tags=["Revisions"])
ROUTERS = (router,)


class RevisionOut(Schema):
    name: str = Field(description="The full commit id, or the release number.")
    position: int | None = Field(description="From 0, oldest first. Null off the branch.")
    subject: Redacted
    dated: datetime | None
    seen_at: datetime
    tags: list[Redacted] = Field(description="Its git tags, as of the last poll.")

    @staticmethod
    def resolve_tags(revision: Revision) -> list[str]:
        return [tag.name for tag in revision.tags.all()]


class BuildOut(Schema):
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    succeeded: bool
    seconds: float
    finished_at: datetime
    log: BuildLog


class LiveBuildOut(Schema):
    id: int
    revision: str = Field(validation_alias=AliasPath("revision", "name"))
    tests_from: str | None = Field(None, validation_alias=AliasPath("tests_from", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    runner: Logged = Field(validation_alias=AliasPath("runner", "name"))
    stage: BuildStage
    seconds: float = Field(description="At this stage, as of `reported_at`.")
    usual_seconds: float | None = Field(description="The median of the project's last builds.")
    quiet_seconds: float = Field(description="Since it last printed anything.")
    reported_at: datetime
    lines: int = Field(description="How many it has printed in all.")
    log: LiveLog = Field(description="The last of those lines.")


class PointOut(Schema):
    """The worst of the runs that count there."""

    run: int
    outcome: Outcome
    mismatch_percent: Figure
    max_abs_diff: Figure
    max_rel_diff: Figure
    tolerance_used: Figure
    cosine: Figure
    snr_db: Figure
    passes: int
    failures: int


class ComparisonOut(Schema):
    issue: int = Field(validation_alias=AliasPath("case", "issue", "number"))
    case: int = Field(validation_alias=AliasPath("case", "pk"))
    name: Redacted = Field(validation_alias=AliasPath("case", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    change: str = Field(validation_alias=AliasPath("pair", "change"), json_schema_extra={"enum": list(CHANGES)})
    before: PointOut | None = Field(validation_alias=AliasPath("pair", "before"))
    after: PointOut | None = Field(validation_alias=AliasPath("pair", "after"))


@router.get(PROJECT + "/revisions", auth=READ, response=Page[RevisionOut])
def list_revisions(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Those on the branch, newest first."""
    revisions = project_at(project).revisions.exclude(position=None).defer(*Revision.BULKY)
    return paging.by_key(request, revisions.prefetch_related("tags"), "-position")


@router.get(PROJECT + "/builds", auth=READ, response=Page[LiveBuildOut])
def list_builds_under_way(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Oldest first, with those that wait to start."""
    return paging.by_offset(request, under_way(environment__project=project_at(project)))


@router.get(REVISION + "/fixed", auth=READ, response=Page[IssueOut])
def list_fixed_issues(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """Also those whose `fixed` span ends here."""
    return page_of_issues(request, paging, revision_at(project, revision).fixed_issues.order_by("number"))


@router.get(REVISION + "/broken", auth=READ, response=Page[IssueOut])
def list_broken_issues(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """Also those whose `broken` span ends here."""
    return page_of_issues(request, paging, revision_at(project, revision).broken_issues.order_by("number"))


@router.get(REVISION + "/builds", auth=READ, response=Page[BuildOut])
def list_builds(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """The latest for each environment."""
    return paging.by_key(request, revision_at(project, revision).builds.select_related("environment"))


@router.get(REVISION + "/changes", auth=READ, response=Page[ComparisonOut])
def list_changes(request: Request, project: str, revision: str, paging: Query[Paging]) -> Paged:
    """Each case that ran here, against the last revision where it gave evidence. The most telling first."""
    return _page(request, paging, comparison.since_last_tried(revision_at(project, revision)))


@router.get(REVISION + "/compare/{path:base}", auth=READ, response=Page[ComparisonOut])
def compare_revisions(request: Request, project: str, revision: str, base: str, paging: Query[Paging]) -> Paged:
    """Each case that ran on either: `before` on the base, and `after` on the revision. The most telling first."""
    return _page(request, paging, comparison.compare(revision_at(project, base), revision_at(project, revision)))


# Last, as its path would take in those of the others.
@router.get(REVISION, auth=READ, response=RevisionOut)
def get_revision(request: Request, project: str, revision: str) -> Revision:
    """By release number, commit id, the start of one, tag or the branch."""
    return revision_at(project, revision)


def _page(request: Request, paging: Paging, pairs: comparison.Comparison) -> Paged:
    page = paging.by_offset(request, pairs)
    return page | {"items": comparison.lines_of(page["items"])}
