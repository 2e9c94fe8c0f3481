from datetime import datetime
from typing import Literal

from django.db.models import QuerySet
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import APPROVE, READ, TRIAGE, Request
from tracker.api.fields import Figure, Input, Logged, Name, OrNull, Redacted
from tracker.api.finding import ISSUE, issue_at, one
from tracker.api.paging import Page, Paged, Paging
from tracker.api.triage import Head
from tracker.models import Trial
from tracker.policy.trend import CHANGES
from tracker.trials import asking
from tracker.trials.results import Line, lines_of
from workers.protocol import Outcome

router = Router(tags=["Trying a fix"])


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


def _trials() -> QuerySet[Trial]:
    return Trial.objects.select_related("revision", "base")


@router.get(ISSUE + "/trials", auth=READ, response=Page[TrialOut])
def list_trials(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """Newest first."""
    return paging.by_key(request, _trials().filter(issue=issue_at(project, number)), "-pk")


@router.post(ISSUE + "/trials", auth=TRIAGE, response={201: TrialOut})
def ask_for_trial(request: Request, project: str, number: int, body: NewTrial) -> Trial:
    """Fetches the ref and pins its commit. Nothing runs until a maintainer approves that."""
    return asking.ask_for_ref(issue_at(project, number), body.ref, request.auth.name)


@router.get("trials/{trial}", auth=READ, response=TrialInFull)
def get_trial(request: Request, trial: int) -> Trial:
    return one(_trials(), pk=trial)


@router.post("trials/{trial}/approve", auth=APPROVE, response=TrialOut)
def approve_trial(request: Request, trial: int, body: Head) -> Trial:
    asking.approve(found := one(_trials(), pk=trial), body.commit, request.auth.name)
    return found
