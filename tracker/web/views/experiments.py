"""What can be done with a minimal model."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from tracker.experiments.tracking import track_minimal
from tracker.models import Experiment
from tracker.web.inputs import actor_of
from tracker.web.replies import go_to
from tracker.web.reproducing import as_download


def minimal(request: HttpRequest, experiment: int) -> HttpResponse:
    found = get_object_or_404(Experiment, pk=experiment)
    return as_download(request, found.case, found.minimal, prefix="minimal")


def track(request: HttpRequest, experiment: int) -> HttpResponse:
    issue = track_minimal(get_object_or_404(Experiment, pk=experiment), actor_of(request)).issue
    return go_to(request, issue.get_absolute_url(), f"The minimal model is tracked as issue {issue.number}.")
