"""Sweeps of the conformance suite, with the issues that they draft."""

from datetime import datetime
from typing import Any

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.fields import Input, Logged, Name, Redacted, Sentence
from tracker.api.issues import IssueOut, describe_one
from tracker.api.lookups import PROJECT, Page, Paged, Paging, one, project_at
from tracker.investigations import drafts
from tracker.investigations.sweeps import Tally, request_sweeps
from tracker.issues.projects import find_environments
from tracker.jobs.revisions import find_revision
from tracker.models import DraftIssue, Sweep

router = Router(tags=["Sweeps"])
ROUTERS = (router,)

SWEEPS = Sweep.objects.select_related("revision", "environment")


class SweepTally(Schema):
    passed: int
    failed: int
    unsupported: int
    inconclusive: int


class SweepOut(Schema):
    id: int
    revision: str = Field(validation_alias=AliasPath("revision", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    match: str
    onnx_version: str
    created_at: datetime
    finished_at: datetime | None
    problem: Logged
    total: SweepTally

    @staticmethod
    def resolve_total(sweep: Sweep) -> Tally:
        return Tally(*sweep.total)


class SweepInFull(SweepOut):
    operators: dict[str, SweepTally]
    outcomes: dict[str, list[str]] | None = Field(description="Tests by outcome. Only the latest sweeps keep them.")

    @staticmethod
    def resolve_operators(sweep: Sweep) -> dict[str, Tally]:
        return {operator: Tally(*counts) for operator, counts in sweep.operators.items()}


class FailureOut(Schema):
    test: Redacted
    environment: str
    revision: str
    outcome: str
    summary: Sentence
    evidence: Redacted


class DraftOut(Schema):
    id: int
    title: Redacted
    operator: str
    diagnosis: str
    state: DraftIssue.Stage
    issue: int | None = Field(None, validation_alias=AliasPath("issue", "number"))
    failures: list[FailureOut]


class NewSweep(Input):
    revision: Name | None = Field(None, description="By default, the newest.")
    environments: list[str] = Field([], description="By default, all.")
    match: Name = Field("", description="A regular expression for the tests' names.")


class DraftAcceptance(Input):
    file_upstream: bool = False


@router.get(PROJECT + "/sweeps", auth=READ, response=Page[SweepOut])
def list_sweeps(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Newest first."""
    return paging.by_key(request, SWEEPS.filter(environment__project=project_at(project)).defer(*Sweep.BULKY), "-pk")


@router.post(PROJECT + "/sweeps", auth=TRIAGE, response={202: list[SweepOut]})
def start_sweeps(request: Request, project: str, body: NewSweep) -> list[Sweep]:
    """One for each environment."""
    found = project_at(project)
    revision = find_revision(found, body.revision) if body.revision else None
    return request_sweeps(found, request.auth.name, revision, find_environments(found, body.environments), body.match)


@router.get("sweeps/{sweep}", auth=READ, response=SweepInFull)
def get_sweep(request: Request, sweep: int) -> Sweep:
    return one(SWEEPS, pk=sweep)


@router.get(PROJECT + "/drafts", auth=READ, response=Page[DraftOut])
def list_drafts(
    request: Request, project: str, paging: Query[Paging], state: DraftIssue.Stage = DraftIssue.Stage.OPEN
) -> Paged:
    return paging.by_key(request, project_at(project).drafts.filter(state=state).select_related("issue"))


@router.post("drafts/{draft}/accept", auth=TRIAGE, response=IssueOut)
def accept_draft(request: Request, draft: int, body: DraftAcceptance) -> dict[str, Any]:
    """Again, it gives the same issue, and files it if it has not been."""
    found = one(DraftIssue.objects.all(), pk=draft)
    return describe_one(drafts.accept(found, request.auth.name, file_upstream=body.file_upstream))


@router.post("drafts/{draft}/dismiss", auth=TRIAGE, response=DraftOut)
def dismiss_draft(request: Request, draft: int) -> DraftIssue:
    drafts.dismiss(found := one(DraftIssue.objects.all(), pk=draft), request.auth.name)
    return found


@router.post("drafts/{draft}/restore", auth=TRIAGE, response=DraftOut)
def restore_draft(request: Request, draft: int) -> DraftIssue:
    drafts.dismiss(found := one(DraftIssue.objects.all(), pk=draft), request.auth.name, dismissed=False)
    return found
