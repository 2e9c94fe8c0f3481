"""Revisions: their builds, the issues that they fixed or broke, and how their cases compare with another's."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Literal

from django.http import Http404
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.fields import BuildLog, Figure, LiveLog, Logged, Redacted
from tracker.api.issues import IssueOut, page_of_issues
from tracker.api.lookups import PROJECT, REVISION, Page, Paged, Paging, project_at, revision_at
from tracker.investigations.changes import running
from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import End, end_to_run, stored_end
from tracker.investigations.changes.notes import line_as_json
from tracker.issues import comparison
from tracker.jobs.building import under_way
from tracker.jobs.revisions import UnknownRevisionError
from tracker.models import Project, Revision
from tracker.policy.changes import Change
from tracker.policy.trend import CHANGES
from tracker.security.access import Ability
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


class MeasuredOut(PointOut):
    mismatched: int | None
    total: int | None


class SuspectsOut(Schema):
    """The revisions among which a change lies. They differ if some could not be tested."""

    first: str
    last: str


class ComparedOut(Schema):
    issue: int
    title: Redacted
    upstream_url: str | None
    case: int
    name: Redacted
    environment: str
    change: str = Field(json_schema_extra={"enum": [change.value for change in Change]})
    basis: Literal["measured", "implied"] | None = Field(description="Null while the change is unknown.")
    note: str | None
    test_changed: bool = Field(description="The results differ, but that may be the test's doing.")
    lacks_runs: bool
    waived: bool
    before: MeasuredOut | None
    after: MeasuredOut | None
    implied_before: Outcome | None = Field(description="With no run there, the outcome on either side of it.")
    implied_after: Outcome | None
    fixed_by: SuspectsOut | None
    broken_by: SuspectsOut | None


class ComparingOut(Schema):
    running: bool
    queued: int = Field(description="Runs. More may follow, to confirm what they show.")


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


@router.get(REVISION + "/compare/{path:base}", auth=READ, response=Page[ComparedOut])
def compare_revisions(request: Request, project: str, revision: str, base: str, paging: Query[Paging]) -> Paged:
    """Each case on each environment: `before` on the base, and `after` on the revision. The most telling first."""
    page = paging.by_offset(request, Answer(*_ends(stored_end, project, base, revision)))
    return page | {"items": [line_as_json(line) for line in page["items"]]}


@router.post(REVISION + "/compare/{path:base}", auth=TRIAGE, response=ComparingOut)
def run_comparison(request: Request, project: str, revision: str, base: str) -> ComparingOut:
    """Runs what the comparison lacks. Only a maintainer may name a commit off the branch for the first time."""
    find = partial(end_to_run, is_maintainer=request.auth.may(Ability.APPROVE))
    comparison = running.ask(*_ends(find, project, base, revision))
    return ComparingOut(running=running.advance(comparison), queued=running.jobs_of(comparison).count())


# Last, as its path would take in those of the others.
@router.get(REVISION, auth=READ, response=RevisionOut)
def get_revision(request: Request, project: str, revision: str) -> Revision:
    """By release number, commit id, the start of one, tag or the branch."""
    return revision_at(project, revision)


def _ends(find: Callable[[Project, str], End], project: str, *names: str) -> list[End]:
    try:
        return [find(project_at(project), name) for name in names]
    except UnknownRevisionError as error:
        raise Http404(str(error)) from error


def _page(request: Request, paging: Paging, pairs: comparison.Comparison) -> Paged:
    page = paging.by_offset(request, pairs)
    return page | {"items": comparison.lines_of(page["items"])}
