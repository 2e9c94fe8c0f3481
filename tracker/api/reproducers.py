from typing import Literal

from django.http import Http404, HttpResponse
from ninja import File, Router, UploadedFile

from tracker.access import Ability
from tracker.actions import cases, masked_edits, reproducers
from tracker.api.auth import APPROVE, READ_LOGS, TRIAGE, Request
from tracker.api.cases import CaseOut, Code
from tracker.api.fields import Input
from tracker.api.finding import CASE, RUN, case_at, run_at
from tracker.listing import downloads
from tracker.models import Case, Reproducer
from workers.protocol import ReproducerKind

router = Router(tags=["Reproducers"])

SUFFIXES = {ReproducerKind.ONNX: "zip", ReproducerKind.SCRIPT: "py", ReproducerKind.COMMAND: "sh"}
BYTES = "application/octet-stream"
DOWNLOAD = {"responses": {200: {"content": {BYTES: {"schema": {"type": "string", "format": "binary"}}}}}}


class Approval(Input):
    digest: str


@router.get(CASE + "/reproducer", auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_reproducer(request: Request, case: int) -> HttpResponse:
    """A zip in ONNX's test-data layout, a script or a command."""
    return download(request, case_at(case).reproducer)


@router.get(RUN + "/reproducer", auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_run_reproducer(request: Request, run: int) -> HttpResponse:
    """The one that this run used, though the case may have another by now."""
    return download(request, run_at(run).reproducer)


@router.put(CASE + "/reproducer", auth=TRIAGE, response=CaseOut)
def set_reproducer(request: Request, case: int, body: Code) -> Case:
    """A new one restarts the case's evidence. A triager's waits for approval."""
    found = case_at(case)
    return _replace(request, found, body.draft(found.issue.project))


@router.post(CASE + "/reproducer", auth=TRIAGE, response=CaseOut)
def upload_reproducer(request: Request, case: int, kind: Literal["onnx", "script"], file: File[UploadedFile]) -> Case:
    """A zip in ONNX's test-data layout, a bare model, or a Python script. A triager's waits for approval.

    A model with no expected outputs gets those of onnx's reference from a runner, and `origin` then says so.
    """
    found = case_at(case)
    read = reproducers.from_onnx if kind == "onnx" else reproducers.from_script
    return _replace(request, found, read(file.read()))


@router.post(CASE + "/approve", auth=APPROVE, response=CaseOut)
def approve_reproducer(request: Request, case: int, body: Approval) -> Case:
    """`digest` names the reproducer that you read, so that one swapped in meanwhile is not approved."""
    found = case_at(case)
    cases.approve(found, body.digest, request.auth.name)
    return found


def _replace(request: Request, case: Case, draft: reproducers.Draft) -> Case:
    caller, approved = request.auth, request.auth.may(Ability.APPROVE)
    masked_edits.change_case(case, draft, cases.CaseOptions(), caller.redactor, caller.name, approved=approved)
    return case


def download(request: Request, reproducer: Reproducer | None) -> HttpResponse:
    if reproducer is None:
        raise Http404("There is no reproducer.")
    content = bytes(reproducer.blob.content)
    if reproducer.kind != ReproducerKind.ONNX:
        content = request.auth.redactor.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    name = f"{reproducer.blob_id[:12]}.{SUFFIXES[ReproducerKind(reproducer.kind)]}"
    return downloads.download(content, name)
