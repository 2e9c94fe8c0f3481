"""The run page and its forms."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.actions import evidence
from tracker.experiments.failures import failure_key
from tracker.experiments.reading import findings_shown
from tracker.listing.redaction import redactor_for
from tracker.models import Run
from tracker.policy.terms import Status
from tracker.web.charts.diagnosis import pictures_of
from tracker.web.inputs import actor_of, posted
from tracker.web.reproducing import as_download, by_hand, verify_command


def show(request: HttpRequest, run: Run) -> HttpResponse:
    context = {
        "run": run,
        "case": run.case,
        "issue": run.case.issue,
        "log": redactor_for(request).log(run),
        "fingerprint": list(run.fingerprint.items()),
        "findings": findings_shown(case=run.case, failure=failure_key(run)) if run.failed else [],
        "pictures": pictures_of(run),
        "verify": verify_command(run),
        "by_hand": run.reproducer and by_hand(run, redactor_for(request)),
        "fails_differently": run.may_be_the_bug
        and run.case.standings.filter(run=run, status=Status.FAILING_DIFFERENTLY).exists(),
    }
    return render(request, "run.html", context)


def reproducer(request: HttpRequest, run: Run) -> HttpResponse:
    """The one that this run used, which the case may no longer have."""
    return as_download(request, run.case, run.reproducer)


def void(request: HttpRequest, run: Run) -> str:
    evidence.void_run(run, posted(request, "reason"), actor_of(request), voided=not posted(request, "undo"))
    return "The run counts for nothing now." if run.voided else "The run counts again."


def accept(request: HttpRequest, run: Run) -> str:
    evidence.accept_failure(run, actor_of(request))
    return "Accepted as the bug."
