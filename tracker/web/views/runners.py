"""The fleet: each environment's queue, and each runner."""

from django.db.models import Count, Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.models import Lease, Offer, Runner
from tracker.scheduling.fleet import in_force, queues
from workers.protocol import Confinement

MOST_RUNNERS = 500


def show(request: HttpRequest) -> HttpResponse:
    runners = Runner.objects.order_by("-seen_at").prefetch_related(
        Prefetch("offers", Offer.objects.select_related("environment__project")),
        Prefetch("leases", Lease.objects.select_related("revision").annotate(jobs_left=Count("jobs"))),
    )
    listed = sorted(runners[:MOST_RUNNERS], key=lambda runner: (not runner.is_live, runner.name))
    return render(request, "runners.html", {"queues": queues(), "runners": [(each, _offers(each)) for each in listed]})


def _offers(runner: Runner) -> list[tuple[Offer, str]]:
    """Each with what confines its programs."""
    kernel = Confinement(**runner.confinement)
    return [(offer, in_force(offer.environment, kernel) if runner.confinement else "") for offer in runner.offers.all()]
