"""Reproducers as people download them."""

import re

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404

from tracker.investigations.experiments import track_minimal
from tracker.issues import downloads
from tracker.models import Attachment, Case, Experiment, Reproducer
from tracker.security.redaction import redactor_for
from tracker.web.forms import actor_of, go_to
from workers.protocol import SUFFIXES, ReproducerKind


def download_minimal_model(request: HttpRequest, experiment: int) -> HttpResponseBase:
    found = get_object_or_404(Experiment, pk=experiment)
    return as_download(request, found.case, found.minimal, prefix="minimal")


def track_minimal_model(request: HttpRequest, experiment: int) -> HttpResponse:
    issue = track_minimal(get_object_or_404(Experiment, pk=experiment), actor_of(request)).issue
    return go_to(request, issue.get_absolute_url(), f"The minimal model is tracked as issue {issue.number}.")


def download_attachment(request: HttpRequest, attachment: int) -> HttpResponseBase:
    return downloads.download_attachment(get_object_or_404(Attachment, pk=attachment), redactor_for(request))


def content_for(request: HttpRequest, reproducer: Reproducer) -> bytes:
    return downloads.masked_content(reproducer, redactor_for(request))


def as_download(
    request: HttpRequest, case: Case, reproducer: Reproducer | None, prefix: str = "repro"
) -> HttpResponseBase:
    if reproducer is None:
        raise Http404
    stem = re.sub(r"[^A-Za-z0-9]+", "_", redactor_for(request).text(case.name)).strip("_")[:60]
    name = f"{prefix}_{stem}{SUFFIXES[ReproducerKind(reproducer.kind)]}"
    return downloads.download_reproducer(reproducer, name, redactor_for(request))
