"""A project's backlog: importing it from GitHub, approving its reproducers, and reading the result."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from django.http import HttpResponse
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import APPROVE, READ, READ_LOGS, TRIAGE, Request
from tracker.api.fields import REDACTED, Id, Input, Redacted, Text
from tracker.api.lookups import PROJECT, Page, Paged, Paging, one, project_at
from tracker.base.errors import UserError
from tracker.integrations.github import bulk
from tracker.issues import backlog_export, cases
from tracker.issues.backlog import Group, Why, sort_backlog, waiting_cases
from tracker.issues.reproducers import header_of
from tracker.models import Blob, BulkImport, Case, Project
from workers.protocol import ReproducerKind
from workers.shared.imports import packages_imported
from workers.shared.scripts import Header

router = Router(tags=["Backlog"])
ROUTERS = (router,)

BACKLOG = PROJECT + "/backlog"
IMPORT = "backlog-imports/{import_id}"
MARKDOWN = "text/markdown; charset=utf-8"
MOST_APPROVALS = 500


class BacklogRow(Schema):
    number: int
    title: str
    upstream: str | None = Field(description="As OWNER/REPO#N.")
    upstream_url: str | None
    group: Group
    why: Why | None = Field(description="Why it could not be reproduced.")
    text: str = Field(description="What is known of it, in a sentence.")
    fixed_from: str | None = Field(description="The fix lies from this revision to `fixed_by`.")
    fixed_by: str | None = Field(description="Null unless the fix is proven.")
    broken_from: str | None
    broken_by: str | None
    run: int | None = Field(description="That `text` is about.")
    waiting: int = Field(description="Reproducers that wait for approval.")


class BacklogOut(Schema):
    project: str
    label: str | None
    counts: dict[str, int] = Field(description="For each group.")
    issues: list[BacklogRow]


class WaitingOut(Schema):
    case: int = Field(description="`cases/ID/reproducer` has its code.")
    issue: int
    name: Redacted
    kind: ReproducerKind
    digest: str
    packages: Annotated[list[str], REDACTED] = Field(description="An environment's `packages` are added to these.")
    as_of: date | None = Field(description="The day whose versions of the packages it gets.")
    files: Annotated[list[str], REDACTED]
    adjustments: Annotated[list[str], REDACTED] = Field(description="How the code differs from what was posted.")


class ReadCase(Input):
    case: Id
    digest: str


class Approvals(Input):
    cases: list[ReadCase] = Field(min_length=1, max_length=MOST_APPROVALS)


class Approved(Schema):
    approved: int


class NewBulkImport(Input):
    source: str = Field(description="OWNER/REPO, or the URL of a list of its issues, of a label or of a search.")
    labels: list[str] = Field(default=[], description="An issue must have them all.")
    search: str = Field("", description="In GitHub's search syntax.")
    again: bool = Field(False, description="Read the issues that are here already, too.")


class BulkImportOut(Schema):
    id: int
    project: str = Field(validation_alias=AliasPath("project", "name"))
    repository: str
    labels: Annotated[list[str], REDACTED]
    search: Redacted
    actor: str
    created_at: datetime
    state: Literal["running", "done", "stopped", "failed"]
    progress: str
    total: int = Field(description="Issues listed so far.")
    done: int = Field(description="Of those: imported, known or failed.")
    imported: int
    known: int = Field(description="That were here already.")
    failures: Annotated[list[str], REDACTED]
    error: Redacted = Field(description="Why it waits until `due_at`, or why it failed.")
    due_at: datetime


@router.get(BACKLOG, auth=READ, response=BacklogOut)
def get_backlog(request: Request, project: str, label: Text = "") -> dict[str, Any]:
    """Every issue but pull requests, by group."""
    return backlog_export.as_json(sort_backlog(project_at(project), request.auth.redactor, label))


@router.get(BACKLOG + "/markdown", auth=READ, openapi_extra={"responses": {200: {"content": {MARKDOWN: {}}}}})
def export_backlog(request: Request, project: str, label: Text = "") -> HttpResponse:
    backlog = sort_backlog(project_at(project), request.auth.redactor, label)
    return HttpResponse(backlog_export.as_markdown(backlog), content_type=MARKDOWN)


@router.get(BACKLOG + "/approvals", auth=READ_LOGS, response=Page[WaitingOut])
def list_waiting(request: Request, project: str, paging: Query[Paging], label: Text = "") -> Paged:
    """The reproducers that wait for approval."""
    page = paging.by_key(request, waiting_cases(project_at(project), label))
    scripts = Case.objects.filter(pk__in=[case.pk for case in page["items"]], reproducer__kind=ReproducerKind.SCRIPT)
    sources = {blob.digest: blob.read() for blob in Blob.objects.filter(pk__in=scripts.values("reproducer__blob"))}
    return page | {"items": [_waiting(case, sources) for case in page["items"]]}


@router.post(BACKLOG + "/approvals", auth=APPROVE, response=Approved)
def approve_many(request: Request, project: str, body: Approvals) -> dict[str, int]:
    """All of them or none. Each `digest` names the reproducer that you read."""
    ours = Case.objects.filter(issue__project=project_at(project)).select_related("issue")
    cases.approve_all([(one(ours, pk=each.case), each.digest) for each in body.cases], request.auth.name)
    return {"approved": len({each.case for each in body.cases})}


@router.get(BACKLOG + "/imports", auth=TRIAGE, response=Page[BulkImportOut])
def list_backlog_imports(request: Request, project: str, paging: Query[Paging]) -> Paged:
    return paging.by_key(request, project_at(project).bulk_imports.all(), "-pk")


@router.post(BACKLOG + "/imports", auth=TRIAGE, response={202: BulkImportOut})
def import_backlog(request: Request, project: str, body: NewBulkImport) -> BulkImport:
    """The server does it in the background, and approves nothing. If the same import is unfinished, that goes on."""
    return bulk.start(project_at(project), body.source, request.auth.name, body.labels, body.search, again=body.again)


@router.get(IMPORT, auth=TRIAGE, response=BulkImportOut)
def get_backlog_import(request: Request, import_id: int) -> BulkImport:
    return one(BulkImport.objects.all(), pk=import_id)


@router.post(IMPORT + "/stop", auth=TRIAGE, response=BulkImportOut)
def stop_backlog_import(request: Request, import_id: int) -> BulkImport:
    """What it has imported stays."""
    found = one(BulkImport.objects.all(), pk=import_id)
    bulk.stop(found)
    return found


def _waiting(case: Case, sources: dict[str, bytes]) -> dict[str, Any]:
    reproducer = case.reproducer
    assert reproducer is not None
    source, is_release = sources.get(reproducer.blob_id, b""), case.issue.project.kind == Project.Kind.PYPI
    imported = packages_imported(source.decode(errors="replace")) if is_release else []
    try:
        header = header_of(source) or Header(packages=imported)
    except UserError:  # it was stored before headers were checked, and cannot run
        header = Header()
    about = {"case": case.pk, "issue": case.issue.number, "name": case.name, "kind": reproducer.kind}
    return about | header.model_dump() | {"digest": reproducer.blob_id, "files": list(header.files)}
