"""Issues: listing, reading, opening, changing and closing them, one at a time or in bulk."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from django.db import transaction
from django.db.models import Count, Prefetch, QuerySet, prefetch_related_objects
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import APPROVE, READ, TRIAGE, Request
from tracker.api.fields import BY_VALUE, Figure, Id, Input, Number, Priority, Redacted, Sentence
from tracker.api.lookups import ISSUE, PROJECT, Page, Paged, Paging, issue_at, one, project_at
from tracker.base.errors import UserError
from tracker.issues import actions, cases, masked_edits, triage
from tracker.issues.listing import IssueQuery, prefetch_revisions
from tracker.issues.people import find_person
from tracker.models import Bisection, BulkChange, Issue, Label, Revision, Summary
from tracker.policy.progress import Sought
from tracker.review.summaries import NEED_WORDS, Need, count_needs, summarise
from tracker.review.waiting import explain_waits
from tracker.security.access import Ability

issue_router = Router(tags=["Issues"])
triage_router = Router(tags=["Triage"])
ROUTERS = (issue_router, triage_router)

MOST_LABELS = 50
MOST_ISSUES = 500
REVISIONS = ("fixed_from", "fixed_by", "broken_from", "broken_by", "pull_head", "approved_head")


class UpstreamOut(Schema):
    repository: str = Field(alias="upstream_repository")
    number: int = Field(alias="upstream_number")
    url: str = Field(alias="upstream_url")
    state: str = Field(alias="upstream_state", description="Empty until it has been read.")
    named: bool = Field(alias="upstream_is_named", description="By a maintainer. If not, nothing is written there.")
    is_pull_request: bool
    head: str | None = Field(None, validation_alias=AliasPath("pull_head", "name"))
    approved_head: str | None = Field(None, validation_alias=AliasPath("approved_head", "name"))


class Span(Schema):
    """The revision behind a change. First and last differ when untestable revisions hide which one it was."""

    first: str
    last: str


class BisectionOut(Schema):
    sought: Sought
    trying: str
    range: list[str] | None = Field(description="The first and the last suspect, once both are known.")
    suspects: int | None
    builds_left: int | None = Field(description="At most.")


class IssueOut(Schema):
    id: int
    project: str
    number: int
    title: Redacted
    url: str = Field(description="The path of its page.")
    state: Issue.State
    resolution: Issue.Resolution | None
    duplicate_of: int | None
    held: bool
    reopened_by_person: bool = Field(description="It then closes on evidence only after it is re-armed.")
    priority: Priority
    assignee: str | None
    labels: list[str]
    upstream: UpstreamOut | None
    fixed: Span | None
    fixed_in: str | None = Field(description="The first release tag that holds the fix, in a git project.")
    broken: Span | None
    bisections: list[BisectionOut] = Field(description="Those under way.")
    cases: int = Field(description="Not counting waived ones.")
    passing: int
    failing: int
    flaky: bool
    diagnosis: str | None = Field(description="Of the gravest failure; `looks like rounding` from printed figures.")
    mismatch_percent: Figure = Field(description="The worst over the cases' newest runs.")
    max_abs_diff: Figure
    cosine: Figure
    snr_db: Figure
    created_at: datetime
    closed_at: datetime | None
    evidence_at: datetime | None


class IssueChange(Input):
    title: str | None = None
    title_was: str | None = Field(None, description="The change is refused if the title is no longer this.")
    priority: Priority | None = None
    assignee: str | None = Field(None, description="A person's name, or null for nobody.")
    held: bool | None = None
    add_labels: list[str] = Field([], max_length=MOST_LABELS)
    remove_labels: list[str] = Field([], max_length=MOST_LABELS)


class BlockerOut(Schema):
    reason: str
    case: int | None = Field(alias="case_id")
    environment: str | None = Field(None, validation_alias=AliasPath("environment", "name"))
    text: Sentence
    action: Redacted = Field(description="What clears it.")


class NeedOut(Schema):
    need: Need
    title: str
    issues: int


class LabelOut(Schema):
    name: str
    issues: int = Field(alias="uses")


class NewIssue(Input):
    title: str


class Reason(Input):
    reason: str = Field(default="", max_length=triage.LONGEST_NOTE)


NO_REASON = Reason()


class Closing(Reason):
    resolution: Annotated[Issue.Resolution, BY_VALUE]
    duplicate_of: Number | None = None


class Link(Input):
    repository: str = Field(min_length=1, description="OWNER/REPO")
    number: Number


class Head(Input):
    commit: str = Field(description="The full id of the commit that you read.")


class Queued(Schema):
    runs: int


class NewBulkChange(Input):
    issues: list[Id] = Field(min_length=1, max_length=MOST_ISSUES, description="Their `id`s, not their numbers.")
    change: Annotated[triage.Change, BY_VALUE]
    value: str = Field("", description="The person, priority, label or resolution.")


class BulkChangeOut(Schema):
    id: int
    changed: list[int] = Field(description="The issues that were not so already.")


class Undone(Schema):
    restored: int


@issue_router.get("issues", auth=READ, response=Page[IssueOut])
def list_issues(request: Request, query: Query[IssueQuery], paging: Query[Paging]) -> Paged:
    """Takes the same filters and sorting as the triage list's URL."""
    return page_of_issues(request, paging, query.issues(request.auth.reader))


@issue_router.get(ISSUE, auth=READ, response=IssueOut)
def get_issue(request: Request, project: str, number: int) -> dict[str, Any]:
    return describe_one(issue_at(project, number))


@issue_router.patch(ISSUE, auth=TRIAGE, response=IssueOut)
def change_issue(request: Request, project: str, number: int, body: IssueChange) -> dict[str, Any]:
    """Only the keys that are given change: all of them, or none."""
    issue, actor = issue_at(project, number), request.auth.name
    with transaction.atomic():
        if body.title is not None:
            masked_edits.retitle(issue, body.title, body.title_was, request.auth.redactor, actor)
        if body.priority:
            triage.prioritise(issue, triage.find_priority(body.priority), actor)
        if "assignee" in body.model_fields_set:
            triage.assign(issue, find_person(body.assignee) if body.assignee else None, actor)
        if body.held is not None:
            actions.hold(issue, actor, body.held)
        for name in body.remove_labels:
            triage.label(issue, name, actor, labelled=False)
        for name in body.add_labels:
            triage.label(issue, name, actor)
    return describe_one(issue)


@issue_router.get(ISSUE + "/blockers", auth=READ, response=Page[BlockerOut])
def list_blockers(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """Why it is not closing."""
    issue = issue_at(project, number)
    page = paging.by_key(request, issue.blockers.select_related("environment"))
    explain_waits(issue.project, page["items"])
    return page


@issue_router.get("needs", auth=READ, response=Page[NeedOut])
def list_needs(request: Request, paging: Query[Paging]) -> Paged:
    """How many issues need a person, and why. `issues?needs=` lists them."""
    counts = count_needs()
    needs = [{"need": need, "title": NEED_WORDS[need][0], "issues": counts[need]} for need in Need]
    return paging.by_offset(request, needs)


@issue_router.get("labels", auth=READ, response=Page[LabelOut])
def list_labels(request: Request, paging: Query[Paging]) -> Paged:
    """Those in use."""
    return paging.by_offset(request, Label.objects.annotate(uses=Count("issues")).filter(uses__gt=0).order_by("name"))


@triage_router.post(PROJECT + "/issues", auth=TRIAGE, response={201: IssueOut})
def open_issue(request: Request, project: str, body: NewIssue) -> dict[str, Any]:
    """With the next free number, and no cases yet."""
    return describe_one(actions.open_issue(project_at(project), None, body.title, request.auth.name))


@triage_router.post(ISSUE + "/close", auth=TRIAGE, response=IssueOut)
def close_issue(request: Request, project: str, number: int, body: Closing) -> dict[str, Any]:
    """It closes as `fixed` only if its cases all pass."""
    issue = issue_at(project, number)
    original = actions.find_issue(issue.project, body.duplicate_of) if body.duplicate_of else None
    actions.close(issue, body.resolution, request.auth.name, body.reason, original)
    return describe_one(issue)


@triage_router.post(ISSUE + "/reopen", auth=TRIAGE, response=IssueOut)
def reopen_issue(request: Request, project: str, number: int, body: Reason = NO_REASON) -> dict[str, Any]:
    """It then stays open until a person re-arms or closes it."""
    issue = issue_at(project, number)
    actions.reopen(issue, request.auth.name, body.reason)
    return describe_one(issue)


@triage_router.post(ISSUE + "/rearm", auth=TRIAGE, response=IssueOut)
def rearm_issue(request: Request, project: str, number: int) -> dict[str, Any]:
    """Let an issue that a person reopened close on evidence again."""
    issue = issue_at(project, number)
    actions.rearm(issue, request.auth.name)
    return describe_one(issue)


@triage_router.post(ISSUE + "/recheck", auth=TRIAGE, response={202: Queued})
def recheck_issue(request: Request, project: str, number: int) -> dict[str, int]:
    """Run its cases again on the newest revision."""
    return {"runs": cases.recheck(issue_at(project, number), request.auth.name)}


@triage_router.put(ISSUE + "/upstream", auth=TRIAGE, response=IssueOut)
def link_upstream(request: Request, project: str, number: int, body: Link) -> dict[str, Any]:
    """Outside the project's own repository, only a maintainer's link gets comments and closes."""
    issue = issue_at(project, number)
    actions.link_upstream(
        issue, body.repository, body.number, request.auth.name, named=request.auth.may(Ability.CONFIGURE)
    )
    return describe_one(issue)


@triage_router.post(ISSUE + "/approve-head", auth=APPROVE, response=IssueOut)
def approve_head(request: Request, project: str, number: int, body: Head) -> dict[str, Any]:
    """Let a pull request's cases run on its head."""
    issue = issue_at(project, number)
    actions.approve_head(issue, body.commit, request.auth.name)
    return describe_one(issue)


@triage_router.post("bulk-changes", auth=TRIAGE, response={201: BulkChangeOut})
def change_many(request: Request, body: NewBulkChange) -> dict[str, object]:
    """All of the issues, or none."""
    issues = Issue.objects.only("pk").in_bulk(body.issues)
    if missing := set(body.issues) - issues.keys():
        raise UserError(f"No issue has the id {min(missing)}.")
    bulk = triage.change_many(issues.values(), triage.Change(body.change), body.value, request.auth.name)
    return {"id": bulk.pk, "changed": [issue for issue, *_ in bulk.steps]}


@triage_router.post("bulk-changes/{change}/undo", auth=TRIAGE, response=Undone)
def undo_bulk_change(request: Request, change: int) -> dict[str, int]:
    """Within a day. An issue on which someone has changed the same thing since is left alone."""
    return {"restored": triage.undo(one(BulkChange.objects.all(), pk=change), request.auth.name)}


def describe_one(issue: Issue) -> dict[str, Any]:
    return _describe_all([issue])[0]


def page_of_issues(request: Request, paging: Paging, issues: QuerySet[Issue]) -> Paged:
    page = paging.by_offset(request, issues)
    return page | {"items": _describe_all(page["items"])}


def _describe_all(issues: Sequence[Issue]) -> list[dict[str, Any]]:
    bisections = Prefetch("bisections", Bisection.objects.to_show())
    prefetch_related_objects(issues, "project", "assignee", "duplicate_of", "labels", bisections)
    prefetch_revisions(issues, *REVISIONS)
    return [_describe(summary.issue, summary) for summary in summarise(issues)]


def _describe(issue: Issue, summary: Summary) -> dict[str, Any]:
    return {
        **vars(issue),
        **vars(summary),
        "diagnosis": summary.diagnosis or None,
        "fixed": _span(issue.fixed_from, issue.fixed_by),
        "fixed_in": issue.fixed_in or None,
        "broken": _span(issue.broken_from, issue.broken_by),
        "bisections": [each.as_data() for each in issue.bisections.all()],
        "project": issue.project.name,
        "url": issue.get_absolute_url(),
        "resolution": issue.resolution or None,
        "duplicate_of": issue.duplicate_of and issue.duplicate_of.number,
        "priority": Issue.Priority(issue.priority).name.lower(),
        "assignee": issue.assignee and issue.assignee.username,
        "labels": [label.name for label in issue.labels.all()],
        "upstream": issue if issue.upstream_number else None,
    }


def _span(first: Revision | None, last: Revision | None) -> dict[str, str] | None:
    return {"first": (first or last).name, "last": last.name} if last else None
