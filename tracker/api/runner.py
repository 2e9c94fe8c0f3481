"""The routes that runners call. workers/protocol.py describes them."""

import io
import logging
import shutil
import zipfile
from contextlib import suppress
from itertools import accumulate, product
from pathlib import Path
from tempfile import NamedTemporaryFile
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.urls import path
from ninja import NinjaAPI
from ninja.security import HttpBearer

from tracker.base.errors import UserError
from tracker.issues.reproducers import store_reference
from tracker.jobs import claims, fleet, leases
from tracker.jobs.queue import wakeup
from tracker.models import Blob, Job, Token
from tracker.models.store import LostError, StoreError
from workers import protocol

log = logging.getLogger(__name__)


class RunnerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Token | None:
        return Token.find(Token.Kind.RUNNER, token)


class RunnerRequest(HttpRequest):
    auth: Token


api = NinjaAPI(urls_namespace="runner", auth=RunnerToken(), docs_url=None, openapi_url=None)


@api.exception_handler(StoreError)
def explain_store(request: HttpRequest, error: StoreError | type[StoreError]) -> HttpResponse:
    log.error("%s", error)
    return JsonResponse({"detail": str(error)}, status=410 if isinstance(error, LostError) else 503)


@api.post(protocol.HEARTBEAT_ROUTE)
def heartbeat(request: RunnerRequest, heartbeat: protocol.Heartbeat) -> HttpResponse:
    try:
        return JsonResponse(fleet.take_heartbeat(heartbeat, request.auth).model_dump())
    except UserError as error:
        return JsonResponse({"detail": str(error)}, status=404)


@api.post(protocol.CLAIM_ROUTE)
def claim(request: RunnerRequest, claim: protocol.Claim) -> HttpResponse:
    batch = claims.claim(claim, request.auth)
    return HttpResponse(batch.model_dump_json(), content_type="application/json") if batch else HttpResponse(status=204)


@api.post(protocol.REPRODUCERS_ROUTE)
def reproducers(request: RunnerRequest, query: protocol.ReproducerQuery) -> HttpResponse:
    content = io.BytesIO()
    blobs = _blobs_for(request.auth).filter(pk__in=query.digests)
    with zipfile.ZipFile(content, "w") as archive:
        for blob in blobs.filter(pk__in=_as_many_as_fit(blobs)):
            with suppress(LostError):
                archive.writestr(blob.digest, blob.read())
    return HttpResponse(content.getvalue(), content_type="application/zip")


@api.post(protocol.PIECE_ROUTE)
def piece(request: RunnerRequest, query: protocol.PieceQuery) -> HttpResponseBase:
    if (blob := _blobs_for(request.auth).filter(pk=query.digest).only("size").first()) is None:
        return HttpResponse(status=410)
    start = min(query.start, blob.size)
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Length": min(blob.size - start, protocol.PIECE_BYTES),
    }
    return StreamingHttpResponse(blob.piece(start, protocol.PIECE_BYTES), headers=headers)


def _as_many_as_fit(blobs: QuerySet[Blob]) -> list[str]:
    sizes = dict(blobs.order_by("size").values_list("digest", "size"))
    return [
        digest for digest, total in zip(sizes, accumulate(sizes.values()), strict=True) if total <= protocol.PIECE_BYTES
    ]


def _blobs_for(token: Token) -> QuerySet[Blob]:
    """A runner for one project gets only what that project's leased jobs need."""
    if not token.project_id:
        return Blob.objects.all()
    jobs = Job.objects.filter(environment__project=token.project_id).exclude(lease=None)
    needed = Q()
    for owner, content_of in product(("case", "original", "adhoc_run"), ("blob", "attachments__blob")):
        needed |= Q(pk__in=jobs.values(f"{owner}__reproducer__{content_of}"))
    return Blob.objects.filter(needed)


@api.post(protocol.PROGRESS_ROUTE.format(lease="{uuid:lease}"))
def progress(request: RunnerRequest, lease: UUID, progress: protocol.Progress) -> HttpResponse:
    held = leases.report(lease, progress)
    if progress.finished:
        wakeup.set()
    return HttpResponse(status=204 if held else 410)


@api.post(protocol.REFERENCE_ROUTE.format(lease="{uuid:lease}", job="{int:job}"))
def reference(request: RunnerRequest, lease: UUID, job: int, origin: str) -> HttpResponse:
    held = Job.objects.filter(pk=job, lease=lease, adhoc_run__reproducer__needs_reference=True).first()
    if held is None or held.adhoc_run is None:
        return HttpResponse(status=410)
    try:
        with NamedTemporaryFile(suffix=".upload.zip", dir=settings.FILE_UPLOAD_TEMP_DIR) as spooled:
            shutil.copyfileobj(request, spooled)
            spooled.flush()
            store_reference(held.adhoc_run.reproducer, Path(spooled.name), origin)
    except UserError as error:
        if type(error) is StoreError:  # the runner keeps trying
            raise
        return JsonResponse({"detail": str(error)}, status=422)
    return HttpResponse(status=204)


urlpatterns = [path(protocol.RUNNER_API, api.urls)]
