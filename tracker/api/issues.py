from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Count, QuerySet, prefetch_related_objects
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.actions import masked_edits, triage
from tracker.actions.issues import hold
from tracker.actions.people import find_person
from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.fields import Figure, Input, Priority, Redacted, Sentence
from tracker.api.finding import ISSUE, issue_at
from tracker.api.paging import Page, Paged, Paging
from tracker.listing.needs import WORDS, Need, count_needs
from tracker.listing.query import IssueQuery
from tracker.listing.related import attach_revisions, labels_of
from tracker.listing.summaries import summarise
from tracker.models import Issue, Label, Revision, Summary

router = Router(tags=["Issues"])

MOST_LABELS = 50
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
    broken: Span | None
    cases: int = Field(description="Not counting waived ones.")
    passing: int
    failing: int
    flaky: bool
    diagnosis: str | None = Field(description="Of the gravest failure; `looks like rounding` from printed figures.")
    mismatch_percent: Figure = Field(description="The worst over the cases' newest runs.")
    max_abs_diff: Figure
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


def describe(issues: Sequence[Issue]) -> list[dict[str, Any]]:
    prefetch_related_objects(issues, "project", "assignee", "duplicate_of")
    attach_revisions(issues, *REVISIONS)
    labels = labels_of(issues)
    return [_describe(summary) | {"labels": labels[summary.issue_id]} for summary in summarise(issues)]


def describe_one(issue: Issue) -> dict[str, Any]:
    return describe([issue])[0]


def page_of_issues(request: Request, paging: Paging, issues: QuerySet[Issue]) -> Paged:
    page = paging.by_offset(request, issues)
    return page | {"items": describe(page["items"])}


def _describe(summary: Summary) -> dict[str, Any]:
    issue = summary.issue
    return {
        **vars(issue),
        **vars(summary),
        "diagnosis": summary.diagnosis or None,
        "fixed": _span(issue.fixed_from, issue.fixed_by),
        "broken": _span(issue.broken_from, issue.broken_by),
        "project": issue.project.name,
        "url": issue.get_absolute_url(),
        "resolution": issue.resolution or None,
        "duplicate_of": issue.duplicate_of and issue.duplicate_of.number,
        "priority": Issue.Priority(issue.priority).name.lower(),
        "assignee": issue.assignee and issue.assignee.username,
        "upstream": issue if issue.upstream_number else None,
    }


def _span(first: Revision | None, last: Revision | None) -> dict[str, str] | None:
    return {"first": (first or last).name, "last": last.name} if last else None


@router.get("issues", auth=READ, response=Page[IssueOut])
def list_issues(request: Request, query: Query[IssueQuery], paging: Query[Paging]) -> Paged:
    """Takes the same filters and sorting as the triage list's URL."""
    return page_of_issues(request, paging, query.issues(request.auth.reader))


@router.get(ISSUE, auth=READ, response=IssueOut)
def get_issue(request: Request, project: str, number: int) -> dict[str, Any]:
    return describe_one(issue_at(project, number))


@router.patch(ISSUE, auth=TRIAGE, response=IssueOut)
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
            hold(issue, actor, body.held)
        for name in body.remove_labels:
            triage.label(issue, name, actor, labelled=False)
        for name in body.add_labels:
            triage.label(issue, name, actor)
    return describe_one(issue)


@router.get(ISSUE + "/blockers", auth=READ, response=Page[BlockerOut])
def list_blockers(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """Why it is not closing."""
    return paging.by_key(request, issue_at(project, number).blockers.select_related("environment"))


@router.get("needs", auth=READ, response=Page[NeedOut])
def list_needs(request: Request, paging: Query[Paging]) -> Paged:
    """How many issues need a person, and why. `issues?needs=` lists them."""
    counts = count_needs()
    needs = [{"need": need, "title": WORDS[need][0], "issues": counts[need]} for need in Need]
    return paging.by_offset(request, needs)


@router.get("labels", auth=READ, response=Page[LabelOut])
def list_labels(request: Request, paging: Query[Paging]) -> Paged:
    """Those in use."""
    return paging.by_offset(request, Label.objects.annotate(uses=Count("issues")).filter(uses__gt=0).order_by("name"))
