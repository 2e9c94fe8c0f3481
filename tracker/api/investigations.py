"""Trying a fix before it is merged, and sweeps of the conformance suite with the issues that they draft."""

from datetime import datetime
from typing import Any, Literal

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import APPROVE, READ, TRIAGE, Request
from tracker.api.fields import Figure, Input, Logged, Name, OrNull, Redacted, Sentence
from tracker.api.issues import Head, IssueOut, describe_one
from tracker.api.lookups import ISSUE, PROJECT, Page, Paged, Paging, issue_at, one, project_at
from tracker.investigations import drafts, trials
from tracker.investigations.sweeps import Tally, request_sweeps
from tracker.investigations.trial_lines import Line, lines_of
from tracker.issues.projects import find_environments
from tracker.jobs.revisions import find_revision
from tracker.models import DraftIssue, Sweep, Trial
from tracker.policy.trend import CHANGES
from workers.protocol import Outcome

trial_router = Router(tags=["Trying a fix"])
sweep_router = Router(tags=["Sweeps"])
ROUTERS = (trial_router, sweep_router)

TRIALS = Trial.objects.select_related("revision", "base")
SWEEPS = Sweep.objects.select_related("revision", "environment")


class TrialOut(Schema):
    id: int
    ref: Redacted
    commit: str = Field(validation_alias=AliasPath("revision", "name"))
    base: str | None = Field(
        None, validation_alias=AliasPath("base", "name"), description="The branch's head when it was approved."
    )
    state: Literal["waiting", "running", "finished"]
    summary: str
    asked_by: str
    approved_by: OrNull
    created_at: datetime


class SideOut(Schema):
    outcome: Outcome
    reason: Logged
    diagnosis: OrNull
    mismatch_percent: Figure
    max_abs_diff: Figure
    max_rel_diff: Figure
    tolerance_used: Figure
    cosine: Figure
    snr_db: Figure


class TriedOut(Schema):
    case: int = Field(validation_alias=AliasPath("case", "pk"))
    name: Redacted = Field(validation_alias=AliasPath("case", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    change: str = Field(json_schema_extra={"enum": list(CHANGES)})
    caveat: OrNull
    before: SideOut | None
    after: SideOut | None


class TrialInFull(TrialOut):
    cases: list[TriedOut]

    @staticmethod
    def resolve_cases(trial: Trial) -> list[Line]:
        return lines_of(trial)


class NewTrial(Input):
    ref: Name = Field(description="A branch, a tag, a commit or refs/pull/N/head.")


class TallyOut(Schema):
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
    total: TallyOut

    @staticmethod
    def resolve_total(sweep: Sweep) -> Tally:
        return Tally(*sweep.total)


class SweepInFull(SweepOut):
    operators: dict[str, TallyOut]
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


@trial_router.get(ISSUE + "/trials", auth=READ, response=Page[TrialOut])
def list_trials(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """Newest first."""
    return paging.by_key(request, TRIALS.filter(issue=issue_at(project, number)), "-pk")


@trial_router.post(ISSUE + "/trials", auth=TRIAGE, response={201: TrialOut})
def ask_for_trial(request: Request, project: str, number: int, body: NewTrial) -> Trial:
    """Fetches the ref and pins its commit. Nothing runs until a maintainer approves that."""
    issue = issue_at(project, number)
    return trials.ask_for_ref(issue.project, body.ref, request.auth.name, issue)


@trial_router.get("trials/{trial}", auth=READ, response=TrialInFull)
def get_trial(request: Request, trial: int) -> Trial:
    return one(TRIALS, pk=trial)


@trial_router.post("trials/{trial}/approve", auth=APPROVE, response=TrialOut)
def approve_trial(request: Request, trial: int, body: Head) -> Trial:
    trials.approve(found := one(TRIALS, pk=trial), body.commit, request.auth.name)
    return found


@sweep_router.get(PROJECT + "/sweeps", auth=READ, response=Page[SweepOut])
def list_sweeps(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Newest first."""
    return paging.by_key(request, SWEEPS.filter(environment__project=project_at(project)).defer(*Sweep.BULKY), "-pk")


@sweep_router.post(PROJECT + "/sweeps", auth=TRIAGE, response={202: list[SweepOut]})
def start_sweeps(request: Request, project: str, body: NewSweep) -> list[Sweep]:
    """One for each environment."""
    found = project_at(project)
    revision = find_revision(found, body.revision) if body.revision else None
    return request_sweeps(found, request.auth.name, revision, find_environments(found, body.environments), body.match)


@sweep_router.get("sweeps/{sweep}", auth=READ, response=SweepInFull)
def get_sweep(request: Request, sweep: int) -> Sweep:
    return one(SWEEPS, pk=sweep)


@sweep_router.get(PROJECT + "/drafts", auth=READ, response=Page[DraftOut])
def list_drafts(
    request: Request, project: str, paging: Query[Paging], state: DraftIssue.Stage = DraftIssue.Stage.OPEN
) -> Paged:
    return paging.by_key(request, project_at(project).drafts.filter(state=state).select_related("issue"))


@sweep_router.post("drafts/{draft}/accept", auth=TRIAGE, response=IssueOut)
def accept_draft(request: Request, draft: int, body: DraftAcceptance) -> dict[str, Any]:
    """Again, it gives the same issue, and files it if it has not been."""
    found = one(DraftIssue.objects.all(), pk=draft)
    return describe_one(drafts.accept(found, request.auth.name, file_upstream=body.file_upstream))


@sweep_router.post("drafts/{draft}/dismiss", auth=TRIAGE, response=DraftOut)
def dismiss_draft(request: Request, draft: int) -> DraftIssue:
    drafts.dismiss(found := one(DraftIssue.objects.all(), pk=draft), request.auth.name)
    return found


@sweep_router.post("drafts/{draft}/restore", auth=TRIAGE, response=DraftOut)
def restore_draft(request: Request, draft: int) -> DraftIssue:
    drafts.dismiss(found := one(DraftIssue.objects.all(), pk=draft), request.auth.name, dismissed=False)
    return found
