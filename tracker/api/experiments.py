from django.http import HttpResponse
from ninja import Router

from tracker.api.auth import READ_LOGS, TRIAGE, Request
from tracker.api.cases import CaseOut, with_details
from tracker.api.finding import one
from tracker.api.reproducers import DOWNLOAD, download
from tracker.experiments.tracking import track_minimal
from tracker.models import Case, Experiment

router = Router(tags=["Experiments"])

MINIMAL = "experiments/{experiment}/minimal"


@router.get(MINIMAL, auth=READ_LOGS, openapi_extra=DOWNLOAD)
def download_minimal_model(request: Request, experiment: int) -> HttpResponse:
    """A zip in ONNX's test-data layout. A case lists its experiments."""
    return download(request, one(Experiment.objects.all(), pk=experiment).minimal)


@router.post(MINIMAL + "/track", auth=TRIAGE, response=CaseOut)
def track_minimal_model(request: Request, experiment: int) -> Case:
    """Make it the case of a new issue, once. The original stays the case that closes its own."""
    return with_details([track_minimal(one(Experiment.objects.all(), pk=experiment), request.auth.name)])[0]
