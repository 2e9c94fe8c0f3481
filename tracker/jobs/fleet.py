"""Which runners serve each environment, as their heartbeats say, and how long its queue is."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import clean, to_json
from tracker.models import Attachment, Environment, Job, Offer, Project, Runner, Token
from tracker.security.masking import without_secrets
from workers.protocol import NO_SANDBOX, Assignment, Confinement, Heartbeat, ReproducerKind
from workers.shared.variables import TOOLCHAIN

SCRIPT = ReproducerKind.SCRIPT
MOST_SLOTS = 10_000
TOO_OLD = "It is too old to confine programs. Upgrade it."
TOO_OLD_FOR_SCRIPTS = "It is too old to run scripts or to install packages. Upgrade it."
TOO_OLD_FOR_BUILDS = "It is too old to give builds their variables. Upgrade it."
TOO_OLD_FOR_NIGHTLIES = "It is too old to install nightlies. Upgrade it."
TOO_OLD_FOR_MODELS = "It is too old for criteria, other references, large models and backends' options. Upgrade it."
TOO_OLD_FOR_MERGES = "It is too old to build the result of a merge. Upgrade it."
# The jobs that run a script: that of their case, of their ad hoc run, or of the run that they repeat.
SCRIPTS = (
    Q(case__reproducer__kind=SCRIPT) | Q(adhoc_run__reproducer__kind=SCRIPT) | Q(original__reproducer__kind=SCRIPT)
)
MERGES = Q(revision__made_by__isnull=False) | Q(tests_from__made_by__isnull=False)  # the jobs that need one
METHODS = {"namespaces": "namespaces", "landlock": "Landlock"}


@transaction.atomic
def take_heartbeat(heartbeat: Heartbeat, token: Token) -> Assignment:
    """Store what a runner offers, and answer with the ids of the environments that it named."""
    offered = {"slots": min(max(heartbeat.slots, 0), MOST_SLOTS), "devices": to_json(heartbeat.devices)}
    offered["confinement"] = to_json(heartbeat.confinement.model_dump()) if heartbeat.confinement else {}
    runner, _ = Runner.objects.update_or_create(
        name=clean(heartbeat.runner, 200), defaults={"seen_at": timezone.now(), **offered}
    )
    environments = _find_environments(heartbeat, token)  # after the runner, which a claim locks first too
    ids = {name: environment.pk for name, environment in environments.items()}
    # A project's `verify` shares its machine's name with the server's own runner, and speaks only for that project.
    own = runner.offers.filter(environment__project=token.project_id) if token.project_id else runner.offers.all()
    own.exclude(environment__in=ids.values()).delete()
    offers = [
        Offer(
            runner=runner,
            environment=each,
            out_of_service=clean(without_secrets(_out_of_service(heartbeat, each)), 1000),
            builds=to_json(heartbeat.builds.get(each.name, [])),
        )
        for each in dict.fromkeys(environments.values())
    ]
    Offer.objects.bulk_create(
        offers,
        update_conflicts=True,
        unique_fields=["runner", "environment"],
        update_fields=["out_of_service", "builds"],
    )
    return Assignment(environments=ids)


def _find_environments(heartbeat: Heartbeat, token: Token) -> dict[str, Environment]:
    """A runner at work keeps one that is renamed, and goes on without one that is deleted if it has another."""
    allowed = Environment.objects.filter(project=token.project_id) if token.project_id else Environment.objects.all()
    found = {}
    for name in heartbeat.environments:
        project, _, environment = clean(name).partition("/")
        named = allowed.filter(project__name=project, name=environment).first()
        if name not in heartbeat.assigned and named is None:
            raise UserError(f"There is no environment {name!r}. Name each as PROJECT/ENVIRONMENT.")
        if each := named or allowed.filter(pk=heartbeat.assigned[name]).first():
            found[name] = each
    if heartbeat.environments and not found:
        raise UserError(f"Nothing is left to serve: {', '.join(heartbeat.environments)} was deleted.")
    # The lock waits for a deletion that is under way.
    kept = list(allowed.select_for_update(no_key=True).filter(pk__in=[each.pk for each in found.values()]))
    return {name: each for name, each in found.items() if each in kept}


def _out_of_service(heartbeat: Heartbeat, environment: Environment) -> str:
    if heartbeat.confinement is None:
        return TOO_OLD
    if heartbeat.confinement.problem and not environment.sandbox:
        return heartbeat.confinement.refusal
    if not heartbeat.installs_packages and (environment.packages or environment.jobs.filter(SCRIPTS).exists()):
        return TOO_OLD_FOR_SCRIPTS
    if not heartbeat.sets_build_variables and has_build_variables(environment):
        return TOO_OLD_FOR_BUILDS
    if not heartbeat.installs_nightlies and environment.project.nightly_index:
        return TOO_OLD_FOR_NIGHTLIES
    if not heartbeat.runs_whole_models and (environment.options or whole_model_jobs(environment).exists()):
        return TOO_OLD_FOR_MODELS
    if not heartbeat.builds_merges and environment.jobs.filter(MERGES).exists():
        return TOO_OLD_FOR_MERGES
    return heartbeat.out_of_service.get(environment.pk, "")


def whole_model_jobs(environment: Environment) -> QuerySet[Job]:
    """Those that a runner without `runs_whole_models` would get wrong."""
    if environment.options:
        return environment.jobs.all()
    large = Attachment.objects.filter(reproducer__kind=ReproducerKind.ONNX).values("reproducer")
    unfit = Q()
    for owner in ("case", "adhoc_run", "original"):
        unfit |= Q(**{f"{owner}__criteria__isnull": False}) | Q(**{f"{owner}__reproducer__against__isnull": False})
        unfit |= Q(**{f"{owner}__reproducer__in": large})
    return environment.jobs.filter(unfit)


def has_build_variables(environment: Environment) -> bool:
    is_set = environment.build_variables or any(map(TOOLCHAIN.fullmatch, environment.variables))
    return bool(is_set) and environment.project.compiles


def is_too_old(runner: Runner, environment: Environment) -> bool:
    """Whether the runner would run everything unconfined, and not say so."""
    return not runner.confinement and runner.offers.filter(environment=environment, out_of_service=TOO_OLD).exists()


def in_force(environment: Environment, kernel: Confinement) -> str:
    """What confines the environment's programs on a runner with that kernel."""
    method = METHODS.get(kernel.method, kernel.method)
    if environment.sandbox == NO_SANDBOX:
        return "Not confined, by --sandbox none"
    if environment.sandbox:
        return f"Its own sandbox line; builds are {f'confined by {method}' if method else 'not confined'}"
    return f"Confined by {method}" if method else "Nothing runs, since the kernel cannot confine"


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


def runners_of(project: Project) -> defaultdict[int, list[str]]:
    """The names of those that are live and in service, by environment."""
    runners = defaultdict(list)
    for queue in queues(project):
        able = (offer.runner for offer in queue.offers if not offer.out_of_service)
        runners[queue.environment.pk] = [runner.name for runner in able if runner.slots]
    return runners


def unserved_environments(project: Project) -> set[int]:
    offers = Offer.objects.filter(environment__project=project, out_of_service="").select_related("runner")
    served = {offer.environment_id for offer in offers if offer.runner.is_live and offer.runner.slots}
    return set(project.environments.values_list("pk", flat=True)) - served
