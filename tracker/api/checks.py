"""Checks of a ref before it merges, and tries of one as the fix of an issue. The routes of a check take a try too."""

from typing import Literal

from django.db.models import QuerySet
from ninja import Query, Router
from pydantic import Field

from tracker.api.auth import APPROVE, READ, TRIAGE, Request
from tracker.api.fields import Input, Name
from tracker.api.issues import Head
from tracker.api.lookups import ISSUE, PROJECT, Page, Paged, Paging, issue_at, one, project_at
from tracker.investigations import trials
from tracker.investigations.check_answers import Check, CheckedCase, CheckInDetail
from tracker.investigations.trial_lines import in_order, lines_of
from tracker.models import Project, Trial
from tracker.ops.checks import TRIALS, Telling, ask_for_check, lines_in

router = Router(tags=["Checks"])
try_router = Router(tags=["Trying a fix"])
ROUTERS = (router, try_router)

CHECK = "checks/{trial}"


class NewCheck(Input):
    ref: Name = Field(description="A branch, a tag, a commit or refs/pull/N/head.")


class TrialInFull(CheckInDetail):
    cases: list[CheckedCase]


class LongPaging(Paging):
    limit: int = Field(2000, ge=1, le=2000)


@router.get(PROJECT + "/checks", auth=READ, response=Page[Check])
def list_checks(
    request: Request,
    project: str,
    paging: Query[Paging],
    state: Literal["waiting", "running", "finished"] | None = None,
) -> Paged:
    """Newest first, without tries."""
    checks = TRIALS.filter(project=(found := project_at(project)), issue=None)
    if state:
        checks = checks.filter(finished_at__isnull=state != "finished")
        checks = checks if state == "finished" else checks.filter(base__isnull=state == "waiting")
    return _newest_first(request, found, checks, paging)


@router.post(PROJECT + "/checks", auth=TRIAGE, response={201: CheckInDetail})
def start_check(request: Request, project: str, body: NewCheck) -> CheckInDetail:
    """Fetches the ref and pins its commit, or joins the unfinished check of that commit.

    It starts at once if one of the repository's branches holds the commit, and either a maintainer asks or the project
    checks pull requests. Otherwise it waits for approval.
    """
    return _in_detail(request, ask_for_check(project_at(project), body.ref, request.auth.person))


@router.get(CHECK, auth=READ, response=CheckInDetail)
def get_check(request: Request, trial: int) -> CheckInDetail:
    return _in_detail(request, one(TRIALS, pk=trial))


@router.get(CHECK + "/cases", auth=READ, response=Page[CheckedCase])
def list_checked_cases(request: Request, trial: int, paging: Query[LongPaging]) -> Paged:
    """The most important changes first. The pages may shift until the check has finished."""
    found = one(TRIALS, pk=trial)
    page, telling = (
        paging.by_offset(request, in_order(found.tried.all())),
        Telling(found.project, request.auth.redactor),
    )
    return page | {"items": list(map(telling.case, lines_in(page["items"])))}


@router.post(CHECK + "/approve", auth=APPROVE, response=CheckInDetail)
def approve_check(request: Request, trial: int, body: Head) -> CheckInDetail:
    trials.approve(found := one(TRIALS, pk=trial), body.commit, request.auth.name)
    return _in_detail(request, found)


@router.post(CHECK + "/cancel", auth=TRIAGE, response=CheckInDetail)
def cancel_check(request: Request, trial: int) -> CheckInDetail:
    """One that has finished stays as it is."""
    trials.cancel(found := one(TRIALS, pk=trial), f"{request.auth.name} cancelled it.")
    return _in_detail(request, found)


@router.post(CHECK + "/withdraw", auth=TRIAGE, response=CheckInDetail)
def withdraw_from_check(request: Request, trial: int) -> CheckInDetail:
    """Takes back one request for it, and cancels it if that was the last."""
    trials.withdraw(found := one(TRIALS, pk=trial), f"{request.auth.name} stopped waiting for it.")
    return _in_detail(request, found)


@try_router.get(ISSUE + "/trials", auth=READ, response=Page[Check])
def list_trials(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """Newest first."""
    issue = issue_at(project, number)
    return _newest_first(request, issue.project, TRIALS.filter(issue=issue), paging)


@try_router.post(ISSUE + "/trials", auth=TRIAGE, response={201: CheckInDetail})
def ask_for_trial(request: Request, project: str, number: int, body: NewCheck) -> CheckInDetail:
    """Fetches the ref and pins its commit. Nothing runs until a maintainer approves that."""
    issue = issue_at(project, number)
    return _in_detail(request, trials.ask_for_ref(issue.project, body.ref, request.auth.name, issue))


@try_router.get("trials/{trial}", auth=READ, response=TrialInFull)
def get_trial(request: Request, trial: int) -> TrialInFull:
    found = one(TRIALS, pk=trial)
    telling = Telling(found.project, request.auth.redactor)
    return TrialInFull(**dict(telling.in_detail(found)), cases=list(map(telling.case, lines_of(found))))


@try_router.post("trials/{trial}/approve", auth=APPROVE, response=CheckInDetail)
def approve_trial(request: Request, trial: int, body: Head) -> CheckInDetail:
    return approve_check(request, trial, body)


def _newest_first(request: Request, project: Project, listed: QuerySet[Trial], paging: Paging) -> Paged:
    page, telling = paging.by_key(request, listed, "-pk"), Telling(project, request.auth.redactor)
    return page | {"items": list(map(telling.check, page["items"]))}


def _in_detail(request: Request, trial: Trial) -> CheckInDetail:
    return Telling(trial.project, request.auth.redactor).in_detail(trial)
