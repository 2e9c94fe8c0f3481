"""Who serves each environment, and how its queue is doing."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Count, Min, Q
from django.utils import timezone

from tracker.errors import UserError
from tracker.masking.known import without_secrets
from tracker.models import Environment, Job, Offer, Project, Runner, Token
from tracker.text import clean, to_json
from workers.protocol import Assignment, Heartbeat

MOST_SLOTS = 10_000


@dataclass(frozen=True)
class Queue:
    environment: Environment
    waiting: int
    running: int
    oldest_waiting: datetime | None
    offers: list[Offer]  # of live runners

    @property
    def slots(self) -> int:
        return sum(offer.runner.slots for offer in self.offers if not offer.out_of_service)

    @property
    def trouble(self) -> str:
        """Why nothing can run here, if nothing can."""
        if self.slots:
            return ""
        if not self.offers:
            return "no live runner"
        return "; ".join(f"{offer.runner} is out of service: {offer.out_of_service}" for offer in self.offers)


@transaction.atomic
def take_heartbeat(heartbeat: Heartbeat, token: Token) -> Assignment:
    ids = {name: _environment_id(name, token) for name in heartbeat.environments}
    offered = {"slots": min(max(heartbeat.slots, 0), MOST_SLOTS), "devices": to_json(heartbeat.devices)}
    runner, _ = Runner.objects.update_or_create(
        name=clean(heartbeat.runner, 200), defaults={"seen_at": timezone.now(), **offered}
    )
    # A project's `verify` shares its machine's name with the server's own runner, and speaks only for that project.
    own = runner.offers.filter(environment__project=token.project_id) if token.project_id else runner.offers.all()
    own.exclude(environment__in=ids.values()).delete()
    troubles = {pk: clean(without_secrets(why), 1000) for pk, why in heartbeat.out_of_service.items()}
    offers = [Offer(runner=runner, environment_id=pk, out_of_service=troubles.get(pk, "")) for pk in ids.values()]
    Offer.objects.bulk_create(
        offers, update_conflicts=True, unique_fields=["runner", "environment"], update_fields=["out_of_service"]
    )
    return Assignment(environments=ids)


def queues(project: Project | None = None) -> list[Queue]:
    environments = Environment.objects.filter(retired=False).select_related("project").order_by("project__name", "pk")
    if project:
        environments = environments.filter(project=project)
    unleased = Q(lease=None)
    jobs = Job.objects.filter(environment__in=environments).values_list("environment").order_by()
    depths = {
        pk: depth
        for pk, *depth in jobs.annotate(
            waiting=Count("pk", filter=unleased), running=Count("lease"), oldest=Min("created_at", filter=unleased)
        )
    }
    live = defaultdict(list)
    for offer in Offer.objects.filter(environment__in=environments).select_related("runner").order_by("runner__name"):
        if offer.runner.is_live:
            live[offer.environment_id].append(offer)
    found = []
    for environment in environments:
        waiting, running, oldest = depths.get(environment.pk, (0, 0, None))
        found.append(Queue(environment, waiting, running, oldest, live[environment.pk]))
    return found


def unserved_environments(project: Project) -> set[int]:
    offers = Offer.objects.filter(environment__project=project, out_of_service="").select_related("runner")
    served = {offer.environment_id for offer in offers if offer.runner.is_live and offer.runner.slots}
    return set(project.environments.values_list("pk", flat=True)) - served


def _environment_id(name: str, token: Token) -> int:
    project, _, environment = clean(name).partition("/")
    found = Environment.objects.filter(project__name=project, name=environment).first()
    if found is None or token.project_id not in (None, found.project_id):
        raise UserError(f"There is no environment {name!r}. Name each as PROJECT/ENVIRONMENT.")
    return found.pk
