"""Cases, their reproducers, and the minimal models that experiments make of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from django.db import transaction
from django.db.models import prefetch_related_objects
from django.http import Http404, HttpResponseBase
from ninja import File, Query, Router, Schema, UploadedFile
from pydantic import AliasPath, Field

from tracker.api.auth import APPROVE, READ, READ_LOGS, TRIAGE, Request
from tracker.api.fields import LOGGED, REDACTED, Input, Logged, Name, Number, ReadFailure, Redacted, ShownCriteria, Text
from tracker.api.issues import Queued
from tracker.api.lookups import CASE, ISSUE, RUN, Page, Paged, Paging, case_at, issue_at, one, run_at
from tracker.base.criteria import given_criteria
from tracker.base.errors import UserError
from tracker.investigations.experiments import track_minimal
from tracker.issues import cases, downloads, masked_edits, reproducers
from tracker.issues.actions import find_issue
from tracker.issues.model_setup import setup_from_uploads
from tracker.issues.projects import find_environments
from tracker.issues.uploaded import read_uploads
from tracker.jobs.revisions import find_revision
from tracker.models import Attachment, Case, Experiment, Project, Reproducer
from tracker.policy.types import Status
from tracker.review.findings import concluded, findings_of, with_concluded
from tracker.security.access import Ability
from tracker.security.masking import without_secrets
from workers.protocol import SUFFIXES, Attribute, Criteria, OutputTolerance, ReproducerKind

case_router = Router(tags=["Cases"])
reproducer_router = Router(tags=["Reproducers"])
experiment_router = Router(tags=["Experiments"])
ROUTERS = (case_router, reproducer_router, experiment_router)

MINIMAL = "experiments/{experiment}/minimal"
BYTES = "application/octet-stream"
DOWNLOAD = {"responses": {200: {"content": {BYTES: {"schema": {"type": "string", "format": "binary"}}}}}}


class ReproducerOut(Schema):
    kind: ReproducerKind
    digest: str = Field(alias="blob_id", description="The SHA-256 of its content.")
    size: int
    command: Logged
    operators: list[str]
    origin: Logged
    against: Annotated[str | None, LOGGED] = Field(
        alias="against_text",
        description="What makes a model's expected outputs, as `--against` names it. Null for its own, or onnx's.",
    )
    needs_reference: bool = Field(description="A model whose expected outputs a runner has yet to make.")
    network: bool = Field(alias="by_maintainer", description="Only what a maintainer added has it.")

    @staticmethod
    def resolve_operators(reproducer: Reproducer) -> list[str]:
        return reproducer.operators.split()


class CaseStatusOut(Schema):
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    status: Status
    required: bool
    flaky: bool
    run: int | None = Field(alias="run_id", description="The telling one on the newest revision.")


class ExperimentOut(Schema):
    id: int
    run: int = Field(description="That showed the failure.")
    revision: str
    environment: str
    label: str = Field(description="`optimizer`, `ignored-attribute`, `faulty-node`, `rounding` or `unexplained`.")
    text: Redacted
    optimizer: bool | None = Field(description="Whether it passes with graph optimisations off.")
    attributes: list[Attribute] = Field(description="Without any one, the reference gives the backend's output.")
    nodes: int | None
    first_diverging: Annotated[dict[str, Any] | None, REDACTED] = Field(description="Its index, operator and name.")
    first_bad: Annotated[dict[str, Any] | None, REDACTED] = Field(
        description="The first layer whose own error is more than its type explains."
    )
    rounding: bool = Field(description="Whether every layer was studied, and none is to blame.")
    layers: Annotated[list[dict[str, Any]], LOGGED] = Field(description="The total and the own error of each.")
    minimal_nodes: int | None
    has_minimal_model: bool
    tracked_as: int | None = Field(description="The case that was made of the minimal model.")
    obstacle: Annotated[str | None, LOGGED] = Field(description="What kept some experiments from being made.")


class CaseOut(Schema):
    id: int
    project: str = Field(validation_alias=AliasPath("issue", "project", "name"))
    issue: int = Field(validation_alias=AliasPath("issue", "number"))
    name: Redacted
    reported: ReadFailure = Field(description="The failure as `allclose parse --json` gives it.")
    reproducer: ReproducerOut | None
    approved: bool
    waived: bool
    rtol: float | None
    atol: float | None
    criteria: ShownCriteria = Field(description="What a model's outputs must meet besides. Null if nothing.")
    timeout: float
    expect: Logged
    known_bad: str | None = Field(None, validation_alias=AliasPath("known_bad", "name"))
    required_environments: list[str] = Field(description="None means wherever it has failed.")
    epoch: int = Field(description="Only runs of this epoch are evidence.")
    standings: list[CaseStatusOut] = Field(validation_alias="statuses", description="Its status on each environment.")
    experiments: list[ExperimentOut]

    @staticmethod
    def resolve_experiments(case: Case) -> list[dict[str, Any]]:
        experiments = case.concluded if hasattr(case, "concluded") else concluded().filter(case=case)
        return [finding.as_data() for finding in findings_of(experiments)]

    @staticmethod
    def resolve_required_environments(case: Case) -> list[str]:
        return [environment.name for environment in case.required_environments.all()]


class Code(Input):
    """Just one of these. A model is uploaded as a file instead."""

    command: str | None = Field(None, description="A shell line.")
    script: str | None = Field(None, description="Python source.")
    conformance: Name | None = Field(None, description="The name of one of ONNX's own tests.")

    def to_reproducer(self, project: Project) -> reproducers.NewReproducer:
        match self.command, self.script, self.conformance:
            case str(command), None, None:
                return reproducers.from_command(command)
            case None, str(script), None:
                return reproducers.from_script(script.encode())
            case None, None, str(test):
                return reproducers.from_conformance(reproducers.conformance_suite(project), test)
        raise UserError("Give one of command, script and conformance.")


class CaseSettings(Input):
    timeout: float | None = None
    expect: str | None = Field(None, description="A regular expression that the output of a pass holds.")
    known_bad: Name | None = Field(None, description="A revision on which it fails. Null or empty clears it.")

    def options(self, project: Project) -> cases.CaseOptions:
        known_bad = find_revision(project, self.known_bad) if self.known_bad else None
        cleared = "known_bad" in self.model_fields_set and not self.known_bad
        return cases.CaseOptions(None, None, self.timeout, self.expect, known_bad, clear_known_bad=cleared)


class Limits(Input):
    rtol: float | None = None
    atol: float | None = None
    min_cosine: float | None = Field(None, description="For a model. Without rtol or atol, it replaces them.")
    min_snr: float | None = Field(None, description="Likewise, in decibels.")


class CaseLimits(Limits):
    outputs: dict[Name, Limits] | None = Field(None, max_length=1000, description="Their own limits, by name.")
    mask: Name | None = Field(None, description="An input whose zeros mark padding. Empty for none.")

    def criteria(self) -> Criteria:
        own = {name: OutputTolerance(**limits.given()) for name, limits in (self.outputs or {}).items()}
        outputs = None if self.outputs is None else own
        return given_criteria(self.rtol, self.atol, self.min_cosine, self.min_snr, outputs, self.mask)


class NewCase(CaseSettings, CaseLimits):
    name: str
    reproducer: Code | None = None


class CaseChange(CaseSettings):
    waived: bool | None = None
    required_environments: list[str] | None = Field(None, max_length=100)
    issue: Number | None = Field(None, description="Moves it there, with its runs.")


class Tolerance(CaseLimits):
    reason: str


class Approval(Input):
    digest: str


@case_router.get(ISSUE + "/cases", auth=READ, response=Page[CaseOut])
def list_cases(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    page = paging.by_key(request, issue_at(project, number).cases.all())
    return page | {"items": with_details(page["items"])}


@case_router.post(ISSUE + "/cases", auth=TRIAGE, response={201: CaseOut})
def add_case(request: Request, project: str, number: int, body: NewCase) -> Case:
    """A triager's reproducer waits for approval."""
    issue, name = issue_at(project, number), without_secrets(body.name).strip()
    reproducer = body.reproducer.to_reproducer(issue.project) if body.reproducer else None
    options = replace(body.options(issue.project), rtol=body.rtol, atol=body.atol, criteria=body.criteria())
    approved = request.auth.may(Ability.APPROVE)
    cases.check_name_is_free(issue, name)  # or its tolerance could change with no reason given
    cases.add_cases(issue.project, number, {name: reproducer}, options, request.auth.name, approved=approved)
    return issue.cases.get(name=name)


@case_router.get(CASE, auth=READ, response=CaseOut)
def get_case(request: Request, case: int) -> Case:
    return with_details([case_at(case)])[0]


@case_router.patch(CASE, auth=TRIAGE, response=CaseOut)
def change_case(request: Request, case: int, body: CaseChange) -> Case:
    """Only the keys that are given change: all of them, or none."""
    found, actor = case_at(case), request.auth.name
    project = found.issue.project
    options = body.options(project)
    with transaction.atomic():
        # First, as it locks the two issues in the order that cannot deadlock.
        if body.issue and body.issue != found.issue.number:
            cases.move_case(found, find_issue(project, body.issue), actor)
        masked_edits.change_case(found, None, options, request.auth.redactor, actor, approved=False)
        if body.waived is not None:
            cases.waive(found, actor, body.waived)
        if body.required_environments is not None:
            cases.require_environments(found, find_environments(project, body.required_environments), actor)
    return found


@case_router.put(CASE + "/tolerance", auth=TRIAGE, response=CaseOut)
def change_tolerance(request: Request, case: int, body: Tolerance) -> Case:
    """A pass that depends on the change is never called a fix.

    Of rtol, atol, min_cosine and min_snr, those that are given decide from then on.
    `outputs` and `mask` stay as they are unless they are given.
    """
    found = case_at(case)
    cases.change_tolerance(found, body.rtol, body.atol, body.reason, request.auth.name, body.criteria())
    return found


@case_router.post(CASE + "/recheck", auth=TRIAGE, response={202: Queued})
def recheck_case(request: Request, case: int) -> dict[str, int]:
    """Run it again on the newest revision."""
    found = case_at(case)
    return {"runs": cases.recheck(found.issue, request.auth.name, found)}


@reproducer_router.get(CASE + "/reproducer", auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_reproducer(request: Request, case: int) -> HttpResponseBase:
    """A zip in ONNX's test-data layout, a script or a command."""
    return _download(request, case_at(case).reproducer)


@reproducer_router.get(RUN + "/reproducer", auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_run_reproducer(request: Request, run: int) -> HttpResponseBase:
    """The one that this run used, though the case may have another by now."""
    return _download(request, run_at(run).reproducer)


@reproducer_router.get("attachments/{attachment}", auth=APPROVE, openapi_extra=DOWNLOAD)
def download_attachment(request: Request, attachment: int) -> HttpResponseBase:
    """A file that lies beside a script when it runs."""
    return downloads.download_attachment(one(Attachment.objects.all(), pk=attachment), request.auth.redactor)


@reproducer_router.put(CASE + "/reproducer", auth=TRIAGE, response=CaseOut)
def set_reproducer(request: Request, case: int, body: Code) -> Case:
    """A new one restarts the case's evidence. A triager's waits for approval."""
    found = case_at(case)
    return _replace(request, found, body.to_reproducer(found.issue.project))


@reproducer_router.post(CASE + "/reproducer", auth=TRIAGE, response=CaseOut)
def upload_reproducer(
    request: Request,
    case: int,
    kind: Literal["onnx", "script"],
    file: File[list[UploadedFile]],
    reference: File[list[UploadedFile] | None] = None,
    inputs: File[list[UploadedFile] | None] = None,
    against: Text = "",
    shape: Query[list[Text] | None] = None,
) -> Case:
    """A zip in ONNX's test-data layout, a bare model, or a Python script. A triager's waits for approval.

    Repeat `file` for a model with its .pb, .npy or .npz tensors and its external data. `inputs`, or else each `shape`
    such as `input_ids=1x128`, take the place of its own inputs.

    A runner makes the expected outputs with the other model in `reference`, or with `against`: `reference`,
    `unoptimized`, `backend:NAME[:DEVICE]` or `revision:REV`. With neither, a model that has none gets those of onnx's
    reference. `origin` then says how they were made.
    """
    found, files = case_at(case), read_uploads(file)
    uploads = read_uploads(reference or []), read_uploads(inputs or [])
    setup = setup_from_uploads(found.issue.project, against, *uploads, shape or [])
    content, *others = files.values()
    if kind == "onnx":
        return _replace(
            request, found, reproducers.from_onnx(files if others else {"model.onnx": content}, setup=setup)
        )
    if others or setup.is_given:
        raise UserError("A script is one file, with no reference, inputs or shapes.")
    return _replace(request, found, reproducers.from_script(content))


@reproducer_router.post(CASE + "/approve", auth=APPROVE, response=CaseOut)
def approve_reproducer(request: Request, case: int, body: Approval) -> Case:
    """`digest` names the reproducer that you read, so that one swapped in meanwhile is not approved."""
    found = case_at(case)
    cases.approve(found, body.digest, request.auth.name)
    return found


@experiment_router.get(MINIMAL, auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_minimal_model(request: Request, experiment: int) -> HttpResponseBase:
    """A zip in ONNX's test-data layout. A case lists its experiments."""
    return _download(request, one(Experiment.objects.all(), pk=experiment).minimal)


@experiment_router.post(MINIMAL + "/track", auth=TRIAGE, response=CaseOut)
def track_minimal_model(request: Request, experiment: int) -> Case:
    """Make it the case of a new issue, once. The original stays the case that closes its own."""
    return with_details([track_minimal(one(Experiment.objects.all(), pk=experiment), request.auth.name)])[0]


def with_details(found: Sequence[Case]) -> Sequence[Case]:
    related = ("issue__project", "reproducer", "known_bad", "required_environments", "statuses__environment")
    prefetch_related_objects(found, *related, with_concluded(to_attr="concluded"))
    return found


def _replace(request: Request, case: Case, reproducer: reproducers.NewReproducer) -> Case:
    caller, approved = request.auth, request.auth.may(Ability.APPROVE)
    masked_edits.change_case(case, reproducer, cases.CaseOptions(), caller.redactor, caller.name, approved=approved)
    return case


def _download(request: Request, reproducer: Reproducer | None) -> HttpResponseBase:
    if reproducer is None:
        raise Http404("There is no reproducer.")
    name = reproducer.blob_id[:12] + SUFFIXES[ReproducerKind(reproducer.kind)]
    return downloads.download_reproducer(reproducer, name, request.auth.redactor)
