"""Runs. They are listed only by case, issue or revision, so that no filter scans them all."""

from datetime import datetime
from typing import Annotated, Any

from django.db.models import F, QuerySet
from ninja import Query, Router, Schema
from pydantic import AfterValidator, AliasPath, BaseModel, Field, ValidationInfo

from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.cases import ExperimentOut
from tracker.api.fields import LOGGED, REDACTED, Figure, Logged, OrNull, Redacted, Text, caller_of
from tracker.api.issues import NO_REASON, Reason
from tracker.api.lookups import CASE, ISSUE, REVISION, RUN, Page, Paged, Paging, case_at, issue_at, revision_at, run_at
from tracker.issues import cases
from tracker.models import Run
from tracker.policy.types import Purpose
from tracker.review.findings import diagnosis_of, findings_about, with_concluded
from workers.protocol import Outcome

router = Router(tags=["Runs"])
ROUTERS = (router,)


def _output(output: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """An assertion is named after its place in the reproducer, which only those who see logs may read."""
    return output if caller_of(info).redactor.sees_logs else output | {"name": "", "place": ""}


Output = Annotated[dict[str, Any], AfterValidator(_output), REDACTED]


class RunOut(Schema):
    id: int
    case: int = Field(alias="case_id")
    revision: str = Field(validation_alias=AliasPath("revision", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    tests_from: str | None = Field(description="The revision whose tests ran, if they were not this one's own.")
    outcome: Outcome
    reason: Logged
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
    diagnosis: OrNull = Field(description="Why it fails: a cause found by experiment, or else the symptom.")
    diagnosis_text: Annotated[OrNull, REDACTED] = Field(description="One sentence of evidence for the label.")
    symptom: OrNull = Field(description="The label from the two tensors alone.")
    basis: OrNull = Field(description="What a script's verdict rests on, such as `assertions` or `comparison`.")
    basis_text: OrNull = Field(description="The same in a sentence.")
    rtol: float | None
    atol: float | None
    criteria: Annotated[dict[str, Any] | None, REDACTED] = Field(description="What a model had to meet besides.")
    purpose: Purpose
    reported: bool = Field(description="CI reported it. It did not run here, and is never evidence.")
    upload: int | None = Field(alias="upload_id", description="The log that reported it.")
    epoch: int
    seed: int | None
    voided: bool
    seconds: float
    created_at: datetime

    @staticmethod
    def resolve_diagnosis(run: Run) -> str:
        return diagnosis_of(vars(run), run.case.experiments.all())["diagnosis"] or ""

    @staticmethod
    def resolve_diagnosis_text(run: Run) -> str:
        return diagnosis_of(vars(run), run.case.experiments.all())["diagnosis_text"] or ""

    @staticmethod
    def resolve_tests_from(run: Run) -> str | None:
        return run.tests_from.name if run.crossed and run.tests_from else None

    @staticmethod
    def resolve_symptom(run: Run) -> str:
        return run.diagnosis


class RunDetail(RunOut):
    error_type: str
    exit_status: int | None
    fresh: bool = Field(description="Whether it had a process to itself.")
    pruned: bool = Field(description="Its log and outputs were dropped with age.")
    runner: Logged = Field(alias="runner_name")
    fingerprint: Annotated[dict[str, Any], LOGGED]
    outputs: list[Output] = Field(description="The figures and the worst elements of each.")
    experiment: ExperimentOut | None = Field(description="What was found by experiment about this failure.")
    log: Logged
    changed_tests: list[Redacted] = Field(description="The first few files in which the tests that ran differ.")
    test_diff: Logged = Field(description="From the tests that ran to the revision's own. Not kept for a pass.")

    @staticmethod
    def resolve_experiment(run: Run) -> dict[str, Any] | None:
        return next((finding.as_data() for finding in reversed(findings_about(run))), None)

    @staticmethod
    def resolve_log(run: Run, context: dict[str, Request]) -> str:
        return context["request"].auth.redactor.log(run)


class RunQuery(BaseModel):
    environment: Text = ""
    outcome: Outcome | None = None

    def page(self, request: Request, paging: Paging, runs: QuerySet[Run]) -> Paged:
        if self.environment:
            runs = runs.filter(environment__name=self.environment)
        if self.outcome:
            runs = runs.filter(outcome=self.outcome)
        # Sorted by the id itself, PostgreSQL walks back through every newer run to find an old issue's.
        runs = runs.annotate(key=F("pk") + 0).defer(*Run.BULKY)
        runs = runs.prefetch_related("revision", "tests_from", "environment", with_concluded("case__experiments"))
        return paging.by_key(request, runs, "-key")


@router.get(CASE + "/runs", auth=READ, response=Page[RunOut])
def list_case_runs(request: Request, case: int, query: Query[RunQuery], paging: Query[Paging]) -> Paged:
    """Newest first."""
    return query.page(request, paging, Run.with_reported.filter(case=case_at(case)))


@router.get(ISSUE + "/runs", auth=READ, response=Page[RunOut])
def list_issue_runs(
    request: Request, project: str, number: int, query: Query[RunQuery], paging: Query[Paging]
) -> Paged:
    """Newest first."""
    ids = list(issue_at(project, number).cases.values_list("pk", flat=True))  # a join can be planned as a full scan
    return query.page(request, paging, Run.with_reported.filter(case__in=ids))


@router.get(REVISION + "/runs", auth=READ, response=Page[RunOut])
def list_revision_runs(
    request: Request, project: str, revision: str, query: Query[RunQuery], paging: Query[Paging]
) -> Paged:
    """Newest first."""
    return query.page(request, paging, Run.with_reported.filter(revision=revision_at(project, revision)))


@router.get(RUN, auth=READ, response=RunDetail)
def get_run(request: Request, run: int) -> Run:
    return run_at(run)


@router.post(RUN + "/void", auth=TRIAGE, response=RunOut)
def void_run(request: Request, run: int, body: Reason = NO_REASON) -> Run:
    """Make it count for nothing."""
    found = run_at(run)
    cases.void_run(found, body.reason, request.auth.name)
    return found


@router.post(RUN + "/restore", auth=TRIAGE, response=RunOut)
def restore_run(request: Request, run: int, body: Reason = NO_REASON) -> Run:
    """Make a voided run count again."""
    found = run_at(run)
    cases.void_run(found, body.reason, request.auth.name, voided=False)
    return found


@router.post(RUN + "/accept", auth=TRIAGE, response=RunOut)
def accept_failure(request: Request, run: int) -> Run:
    """Call the way in which it failed its case's bug, though the report tells of another."""
    found = run_at(run)
    cases.accept_failure(found, request.auth.name)
    return found
