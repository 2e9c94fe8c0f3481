"""Uploading CI's logs, and deciding about the unknown failures that they put in the inbox."""

from datetime import datetime
from typing import IO, Annotated, Any, cast

from django.http import Http404, HttpResponse
from ninja import Query, Router, Schema
from pydantic import BaseModel, BeforeValidator, Field

from tracker.api.auth import CONFIGURE, READ, TRIAGE, Request
from tracker.api.cases import BYTES, DOWNLOAD
from tracker.api.fields import Input, Name, Number, ReadFailure, Redacted, Text
from tracker.api.issues import IssueOut, describe_one
from tracker.api.lookups import PROJECT, Page, Paged, Paging, one, project_at
from tracker.base.errors import UserError
from tracker.issues.downloads import download
from tracker.issues.uploads import inbox, logs, receiving
from tracker.issues.uploads.ci import Tested
from tracker.issues.uploads.places import find_place
from tracker.issues.uploads.receipts import Receipt
from tracker.models import InboxGroup, Upload, UploadText
from tracker.security.rewriting import masked, masked_gzip

router = Router(tags=["From CI"])
ROUTERS = (router,)

GROUP = "inbox/{group}"
FORM = "multipart/form-data"
FILE = {"type": "string", "format": "binary"}
FILES = {"type": "object", "properties": {"file": {"type": "array", "items": FILE}}}
LOGS = {"requestBody": {"required": True, "content": {FORM: {"schema": FILES}, BYTES: {"schema": FILE}}}}


class Origin(BaseModel):
    revision: Name = Field(description="A commit, branch, tag or release of the project, or a ref.")
    # A workflow that runs for pushes too sends it empty.
    pull: Annotated[Number | None, BeforeValidator(lambda number: number or None)] = Field(
        None, description="The pull request that was tested. Its results never count for the branch."
    )
    parents: Text = Field("", max_length=1000, description="Of a merge that the repository may lack: ids and commas.")
    environment: Text = Field("", description="Needed if the project has more than one.")
    name: Text = Field("log", description="What to call a log that is the whole body.")


class Receipts(Schema):
    uploads: list[Receipt]


class InboxTestOut(Schema):
    name: Redacted
    times: int
    revision: str = Field(description="Where it last failed.")
    environment: str
    failure: ReadFailure = Field(description="The last, as `allclose parse --json` gives it.")
    passed_at: str | None = Field(description="The revision where it has since passed, on that environment.")


class LikelyDuplicate(Schema):
    number: int
    title: Redacted
    state: str
    reason: str


class InboxGroupOut(Schema):
    id: int
    title: Redacted = Field(description="What its issue would be called.")
    family: Redacted
    operator: str | None
    kind: str
    first_seen: datetime
    last_seen: datetime
    dismissed_by: str | None
    test_count: int
    times: int = Field(description="How often any of its tests failed.")
    tests: list[InboxTestOut] = Field(description=f"The {inbox.TESTS_SHOWN} seen last.")
    duplicates: list[LikelyDuplicate] = Field(description="Issues that it may belong to.")


class Acceptance(Input):
    issue: Number | None = Field(None, description="The issue to add its tests to. By default, a new one.")
    title: str = Field("", description="For a new issue.")


AS_NEW_ISSUE = Acceptance.model_validate({})


@router.post(PROJECT + "/uploads", auth=TRIAGE, response=Receipts, openapi_extra=LOGS)
def upload_logs(request: Request, project: str, origin: Query[Origin]) -> dict[str, Any]:
    """Logs or JUnit XML, plain, gzip or zip: as the files of a form, or one as the body. A repeat adds nothing."""
    found, length = project_at(project), request.headers.get("Content-Length", "")
    logs.refuse_if_too_large_to_send(int(length) if length.isdecimal() else 0)
    tested = Tested(origin.revision, origin.pull, tuple(origin.parents.replace(",", " ").split()))
    place = find_place(found, tested, origin.environment)
    read = _read_logs(request, origin.name)  # all of them, so that a refusal changes nothing
    receipts = [receiving.receive(log, place, request.auth.name).model_dump() for log in read]
    return {"uploads": masked(receipts, request.auth.redactor.text)}


def _read_logs(request: Request, name: str) -> list[logs.Log]:
    if request.content_type == FORM:
        files = [file for field in request.FILES for file in request.FILES.getlist(field)]
        if files:
            return [logs.read_log(cast(IO[bytes], file.file), file.name or name) for file in files]
    else:
        with logs.seekable(request) as body:
            if body.read(1):
                return [logs.read_log(body, name)]
    raise UserError("Send a log, as with `curl -F file=@test.log`.")


@router.get("uploads/{upload}/text", auth=CONFIGURE, openapi_extra=DOWNLOAD)
def download_upload(request: Request, upload: int) -> HttpResponse:
    """The whole log, as gzip. Only secrets are masked in it."""
    text = UploadText.objects.filter(upload=one(Upload.objects.all(), pk=upload)).first()
    if text is None:
        raise Http404(f"The text of upload {upload} was too large to keep, or was pruned with age.")
    packed = bytes(text.gzipped)
    return download(masked_gzip(packed, request.auth.redactor.text) or packed, f"upload-{upload}.log.gz")


@router.get(PROJECT + "/inbox", auth=READ, response=Page[InboxGroupOut])
def list_inbox(request: Request, project: str, paging: Query[Paging], dismissed: bool = False) -> Paged:
    """Failures from CI that no case knows, those seen last first."""
    page = paging.by_offset(request, inbox.groups_in(project_at(project).inbox.all(), dismissed))
    return page | {"items": [entry.as_json() for entry in inbox.describe(page["items"])]}


@router.post(GROUP + "/accept", auth=TRIAGE, response=IssueOut)
def accept_group(request: Request, group: int, body: Acceptance = AS_NEW_ISSUE) -> Any:
    """Make its tests cases. A command from a log waits for approval, whoever accepts it."""
    return describe_one(inbox.accept(_group_at(group), request.auth.name, number=body.issue, title=body.title))


@router.post(GROUP + "/dismiss", auth=TRIAGE, response={204: None})
def dismiss_group(request: Request, group: int) -> None:
    """Hide it until a test that is new to it fails."""
    inbox.dismiss(_group_at(group), request.auth.name)


@router.post(GROUP + "/restore", auth=TRIAGE, response={204: None})
def restore_group(request: Request, group: int) -> None:
    inbox.dismiss(_group_at(group), request.auth.name, dismissed=False)


def _group_at(pk: int) -> InboxGroup:
    return one(InboxGroup.objects.select_related("project"), pk=pk)
