"""The routes that runners call. workers/protocol.py describes them."""

import io
import zipfile
from itertools import product
from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from ninja import NinjaAPI
from ninja.security import HttpBearer

from tracker.base.errors import UserError
from tracker.issues.reproducers import store_reference
from tracker.jobs import claims, fleet, leases
from tracker.jobs.queue import wakeup
from tracker.models import Blob, Job, Token
from workers import protocol


class RunnerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Token | None:
        return Token.find(Token.Kind.RUNNER, token)


class RunnerRequest(HttpRequest):
    auth: Token


api = NinjaAPI(urls_namespace="runner", auth=RunnerToken(), docs_url=None, openapi_url=None)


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
    blobs = Blob.objects.filter(pk__in=query.digests)
    if request.auth.project_id:
        jobs = Job.objects.filter(environment__project=request.auth.project_id).exclude(lease=None)
        needed = Q()
        for owner, content_of in product(("case", "original", "adhoc_run"), ("blob", "attachments__blob")):
            needed |= Q(pk__in=jobs.values(f"{owner}__reproducer__{content_of}"))
        blobs = blobs.filter(needed)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for blob in blobs.iterator():
            archive.writestr(blob.digest, blob.read())
    return HttpResponse(content.getvalue(), content_type="application/zip")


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
        store_reference(held.adhoc_run.reproducer, request.read(), origin)  # `body` has a limit below a model's
    except UserError as error:
        return JsonResponse({"detail": str(error)}, status=422)
    return HttpResponse(status=204)


urlpatterns = [path(protocol.RUNNER_API, api.urls)]
