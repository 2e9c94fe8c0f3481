"""Opening, closing and the other things that are done to an issue."""

from typing import Annotated, Any

from ninja import Router, Schema
from pydantic import Field

from tracker.access import Ability
from tracker.actions import evidence, issues, triage
from tracker.api.auth import APPROVE, TRIAGE, Request
from tracker.api.fields import BY_VALUE, Input, Number
from tracker.api.finding import ISSUE, PROJECT, issue_at, project_at
from tracker.api.issues import IssueOut, describe_one
from tracker.models import Issue

router = Router(tags=["Triage"])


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


@router.post(PROJECT + "/issues", auth=TRIAGE, response={201: IssueOut})
def open_issue(request: Request, project: str, body: NewIssue) -> dict[str, Any]:
    """With the next free number, and no cases yet."""
    return describe_one(issues.open_issue(project_at(project), None, body.title, request.auth.name))


@router.post(ISSUE + "/close", auth=TRIAGE, response=IssueOut)
def close_issue(request: Request, project: str, number: int, body: Closing) -> dict[str, Any]:
    """It closes as `fixed` only if its cases all pass."""
    issue = issue_at(project, number)
    original = issues.find_issue(issue.project, body.duplicate_of) if body.duplicate_of else None
    issues.close(issue, body.resolution, request.auth.name, body.reason, original)
    return describe_one(issue)


@router.post(ISSUE + "/reopen", auth=TRIAGE, response=IssueOut)
def reopen_issue(request: Request, project: str, number: int, body: Reason = NO_REASON) -> dict[str, Any]:
    """It then stays open until a person re-arms or closes it."""
    issue = issue_at(project, number)
    issues.reopen(issue, request.auth.name, body.reason)
    return describe_one(issue)


@router.post(ISSUE + "/rearm", auth=TRIAGE, response=IssueOut)
def rearm_issue(request: Request, project: str, number: int) -> dict[str, Any]:
    """Let an issue that a person reopened close on evidence again."""
    issue = issue_at(project, number)
    issues.rearm(issue, request.auth.name)
    return describe_one(issue)


@router.post(ISSUE + "/recheck", auth=TRIAGE, response={202: Queued})
def recheck_issue(request: Request, project: str, number: int) -> dict[str, int]:
    """Run its cases again on the newest revision."""
    return {"runs": evidence.recheck(issue_at(project, number), request.auth.name)}


@router.put(ISSUE + "/upstream", auth=TRIAGE, response=IssueOut)
def link_upstream(request: Request, project: str, number: int, body: Link) -> dict[str, Any]:
    """Outside the project's own repository, only a maintainer's link gets comments and closes."""
    issue = issue_at(project, number)
    issues.link_upstream(
        issue, body.repository, body.number, request.auth.name, named=request.auth.may(Ability.CONFIGURE)
    )
    return describe_one(issue)


@router.post(ISSUE + "/approve-head", auth=APPROVE, response=IssueOut)
def approve_head(request: Request, project: str, number: int, body: Head) -> dict[str, Any]:
    """Let a pull request's cases run on its head."""
    issue = issue_at(project, number)
    issues.approve_head(issue, body.commit, request.auth.name)
    return describe_one(issue)
