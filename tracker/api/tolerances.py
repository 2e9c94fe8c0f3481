"""Advice on a case's tolerance, and the cases whose error is creeping toward it."""

from typing import Any

from ninja import Query, Router, Schema
from pydantic import Field

from tracker.api.auth import READ, Request
from tracker.api.fields import Logged, Redacted, ShownCriteria
from tracker.api.lookups import CASE, PROJECT, Page, Paged, Paging, case_at, project_at
from tracker.issues.tolerances.advice import advice_for
from tracker.issues.tolerances.creeping import survey
from tracker.policy.advice import Verdict

router = Router(tags=["Tolerances"])
ROUTERS = (router,)


class TallyOut(Schema):
    passes: int
    fails: int
    unknown: int = Field(description="Runs whose figures prove neither.")


class ToleranceOptionOut(Schema):
    rtol: float | None
    atol: float | None
    criteria: ShownCriteria
    healthy: TallyOut = Field(description="How the healthy runs would end at this tolerance.")
    bug: TallyOut = Field(description="Likewise for the runs of code that has the bug. A failure catches it.")


class SampleOut(Schema):
    runs: int
    seeds: int
    environments: int
    revisions: int
    failed_by_rounding: int


class CreepingOut(Schema):
    issue: int
    case: int
    name: Redacted
    environment: str
    used_before: float = Field(description="The median share of its tolerance, where that was lowest.")
    used_now: float
    since: str = Field(description="The newest revision with `used_before`.")
    step_from: str = Field(description="The revision before the largest rise.")
    step_to: str = Field(description="The revision after it.")
    sharp: bool = Field(description="If not, seeds blur the rise, which may lie a few revisions away.")
    gradual: bool = Field(description="That rise is under two thirds of the growth.")
    test_changed: bool = Field(description="The tests changed there too.")


class CreepingPage(Page[CreepingOut]):
    unexamined: int = Field(description="Cases near their limit that showed least growth, if there were too many.")


class AdviceOut(Schema):
    verdict: str = Field(description=f"One of {', '.join(f'`{each}`' for each in Verdict)}.")
    summary: str
    present: ToleranceOptionOut
    tightest: ToleranceOptionOut | None = Field(description="Of those that are sure to pass the healthy runs.")
    advised: ToleranceOptionOut | None = Field(description="Only with `loosen` and `tighten`.")
    healthy: SampleOut
    bug: SampleOut
    left_out: dict[str, int] = Field(description="Runs that are neither, by reason: `loosened`, `lucky` or `other`.")
    notes: list[str]
    closing: str = Field(description="What following the advice would mean for the issue.")
    command: Logged = Field(description="That follows the advice.")
    creeping: list[CreepingOut]


@router.get(CASE + "/advice", auth=READ, response=AdviceOut)
def get_tolerance_advice(request: Request, case: int) -> dict[str, Any]:
    """What tolerance would have passed every healthy run, and whether it would have caught the bug."""
    return advice_for(case_at(case)).as_data()


@router.get(PROJECT + "/creeping", auth=READ, response=CreepingPage)
def list_creeping_cases(request: Request, project: str, paging: Query[Paging]) -> Paged:
    """Passing cases that use more of their tolerance than they did, the nearest to its limit first."""
    found, unexamined = survey(project_at(project))
    return paging.by_offset(request, [each.as_data() for each in found]) | {"unexamined": unexamined}
