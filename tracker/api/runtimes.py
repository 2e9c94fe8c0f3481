"""The runtimes that a project follows, and one case across them."""

from typing import Any

from ninja import Query, Router, Schema
from pydantic import Field

from tracker.api.auth import CONFIGURE, READ, TRIAGE, Request
from tracker.api.fields import Figure, Input, Logged
from tracker.api.issues import IssueOut, describe_one
from tracker.api.lookups import CASE, PROJECT, Page, Paged, Paging, case_at, one, project_at
from tracker.investigations.runtimes import following
from tracker.investigations.runtimes.results import describe_followings, describe_line, lines_of
from tracker.models import Following
from tracker.policy.trend import CHANGES
from tracker.security.access import Ability
from workers.protocol import Outcome

router = Router(tags=["Runtimes"])
ROUTERS = (router,)

RUNTIME = "/runtimes/{runtime}"


class RuntimeOut(Schema):
    runtime: str = Field(description="The name of its project.")
    history: int
    revision: str = Field(description="Its newest.")
    outcomes: dict[str, int] = Field(description="Of this project's model cases on that revision.")
    queued: int


class RuntimeSettings(Input):
    history: int | None = Field(None, description="On how many of its newest revisions each model case runs.")


class RuntimeResultOut(Schema):
    revision: str
    outcome: Outcome
    reason: Logged
    run: int | None = Field(description="Null on another runtime, where results are not evidence.")
    mismatch_percent: Figure
    max_abs_diff: Figure
    cosine: Figure
    snr_db: Figure


class RuntimeChangeOut(Schema):
    change: str = Field(json_schema_extra={"enum": list(CHANGES)})
    revision: str
    before: str = Field(description="The revision with the result before it.")


class RuntimeLineOut(Schema):
    runtime: str
    environment: str
    own: bool = Field(description="Whether the runtime is the case's own project.")
    queued: int
    issue: int | None = Field(description="The runtime's own issue that has this reproducer.")
    newest: RuntimeResultOut | None
    last_change: RuntimeChangeOut | None
    history: list[RuntimeResultOut] = Field(description="Oldest first.")


@router.get(PROJECT + "/runtimes", auth=READ, response=Page[RuntimeOut])
def list_runtimes(request: Request, project: str, paging: Query[Paging]) -> Paged:
    return paging.by_offset(request, describe_followings(project_at(project)))


@router.put(PROJECT + RUNTIME, auth=CONFIGURE, response=RuntimeOut)
def follow_runtime(request: Request, project: str, runtime: str, body: RuntimeSettings) -> dict[str, Any]:
    """A runtime is a project, so add that first. Again, it changes the history."""
    followed = following.follow(project_at(project), project_at(runtime), body.history)
    return next(each for each in describe_followings(followed.project) if each["runtime"] == followed.runtime.name)


@router.delete(PROJECT + RUNTIME, auth=CONFIGURE, response={204: None})
def unfollow_runtime(request: Request, project: str, runtime: str) -> None:
    """Deletes this project's results there. The runtime's project stays."""
    following.unfollow(one(Following.objects.all(), project__name=project, runtime__name=runtime))


@router.get(CASE + "/runtimes", auth=READ, response=Page[RuntimeLineOut])
def list_case_runtimes(request: Request, case: int, paging: Query[Paging]) -> Paged:
    """One item for each environment, with the case's own first. Empty unless it runs on other runtimes."""
    found = case_at(case)
    lines = lines_of(found.issue.project, [found], request.auth.redactor.sees_logs_of)[found.pk]
    return paging.by_offset(request, list(map(describe_line, lines)))


@router.post(CASE + RUNTIME + "/track", auth=TRIAGE, response=IssueOut)
def track_on_runtime(request: Request, case: int, runtime: str) -> dict[str, Any]:
    """Makes an issue of the runtime from the case's failure there. Again, it gives the same issue."""
    found, caller = case_at(case), request.auth
    followed = one(found.issue.project.followings.all(), runtime__name=runtime)
    return describe_one(following.track(found, followed, caller.name, may_publish=caller.may(Ability.CONFIGURE)).issue)
