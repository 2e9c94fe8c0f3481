"""A check as plain data: what the API answers, and what the command line prints. CI reads it without Django."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, WithJsonSchema

from tracker.policy.trend import CHANGES
from workers.protocol import FAILURES, Outcome

Figure = Annotated[
    float | None,
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}, {"type": "null"}]}),
]


class CheckedRun(BaseModel):
    outcome: str
    summary: str
    reason: str
    diagnosis: str | None
    mismatched: int | None
    total: int | None
    mismatch_percent: Figure
    max_abs_diff: Figure
    max_rel_diff: Figure
    rms_error: Figure
    nan_count: int | None
    inf_count: int | None
    tolerance_used: Figure
    cosine: Figure
    snr_db: Figure


class CheckedCase(BaseModel):
    issue: int
    case: int
    name: str
    environment: str
    change: str = Field(json_schema_extra={"enum": list(CHANGES)})
    caveat: str | None
    test_changed: bool
    settled: bool = Field(description="False while a run that may alter `change` is still to come.")
    before: CheckedRun | None
    after: CheckedRun | None

    @property
    def note(self) -> str:
        """Its caveat. Without one, what is known of why it is flagged or was not compared."""
        if self.caveat or self.test_changed:
            return self.caveat or "Its test changed."
        if self.change != "not compared" or not self.settled:
            return ""
        sides = {"After the merge": self.after, "Before the merge": self.before}
        blank = {side: run for side, run in sides.items() if run and run.outcome not in (Outcome.PASS, *FAILURES)}
        return next((f"{side}, {run.summary}" for side, run in blank.items()), "It was not run on both sides.")


class FixedIssue(BaseModel):
    number: int
    title: str


class Check(BaseModel):
    id: int
    project: str
    issue: int | None = Field(description="The one issue whose cases a try runs.")
    ref: str
    commit: str
    branch: str
    base: str | None = Field(description="The branch's head that it is compared with.")
    merge: str | None = Field(description="The commit that is run.")
    state: str = Field(json_schema_extra={"enum": ["waiting", "running", "finished"]})
    verdict: str | None = Field(description="Once it has finished: `passed`, `broke`, `error` or `cancelled`.")
    summary: str
    problem: str | None = Field(description="Why the verdict is `error` or `cancelled`, for those who may see logs.")
    asked_by: str
    approved_by: str | None
    created_at: datetime
    finished_at: datetime | None
    url: str = Field(description="The path of its page.")


class CheckInDetail(Check):
    cases_total: int = Field(description="A case counts once for each environment.")
    cases_settled: int
    broken: list[CheckedCase] = Field(description="The first breaks that are confirmed, even while it runs.")
    waits_for: list[str] = Field(description="The builds under way, and queues that no runner serves.")
    would_fix: list[FixedIssue]
