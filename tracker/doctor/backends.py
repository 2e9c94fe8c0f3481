"""Each environment's backend: tried here if it lives here, and otherwise judged by its newest run."""

from collections.abc import Iterator
from threading import Event

from django.conf import settings
from django.utils.timesince import timesince

from tracker.doctor.findings import Finding, Level, quoted
from tracker.models import Case, Environment, Project, Run
from tracker.scheduling.leases import source_of
from workers import protocol
from workers.backend_check import load_backend
from workers.checkup import DeviceProbe
from workers.errors import InconclusiveError
from workers.interpreters import find_interpreter
from workers.slots import local_slots


def check() -> Iterator[Finding]:
    for environment in Environment.objects.filter(retired=False).select_related("project"):
        subject = f"backend of {environment.project}/{environment}"
        if settings.REDIS_URL:
            yield _judge_by_runs(environment, subject, "it lives on the runners")
        else:
            yield _try_here(environment, subject)


def _try_here(environment: Environment, subject: str) -> Finding:
    order = protocol.Environment.model_validate(environment, from_attributes=True)
    change = f"`allclose env set {environment.project} {environment}"
    try:
        interpreter = find_interpreter(order.python)
    except InconclusiveError as error:
        return Finding(Level.BROKEN, subject, quoted(error), f"Install it, or run {change} --python PATH`.")
    probe = DeviceProbe(order, Event())
    for slot in filter(probe.is_needed, local_slots()):
        if problem := probe.run(slot, needs_driver=True):
            return Finding(Level.BROKEN, subject, quoted(problem), f"Mend the driver, or run {change} --device D`.")
    project, head = environment.project, environment.project.head
    if project.kind == Project.Kind.PYPI or project.compiles or head is None:
        return _judge_by_runs(environment, subject, "it comes with each revision")
    try:
        versions = load_backend(source_of(head), order, interpreter, settings.HOME / "runner")
    except InconclusiveError as error:
        remedy = f"Install it for {interpreter.path}, or run {change}` with --backend, --device or --python."
        if Case.objects.filter(issue__project=environment.project, reproducer__kind="onnx").exists():
            return Finding(Level.BROKEN, subject, quoted(error), remedy)
        return Finding(Level.WARNING, subject, f"{quoted(error)} Only ONNX cases need it, and there is none.", remedy)
    found = ", ".join(f"{name} {version}" for name, version in {"Python": interpreter.version, **versions}.items())
    return Finding(Level.OK, subject, f"{order.backend} loads on {order.device or 'its default device'}: {found}.")


def _judge_by_runs(environment: Environment, subject: str, why: str) -> Finding:
    untried, head = f"{environment.backend} was not tried here, as {why}.", environment.project.head
    verify = f"`allclose verify {environment.project} --revision {head} --env {environment}`"
    runs = Run.objects.filter(environment=environment, revision=head).defer(*Run.BULKY).order_by("-pk")
    run = runs.filter(reproducer__kind=protocol.ReproducerKind.ONNX).first() or runs.first()
    if run is None:
        remedy = f"Once the project has a case, {verify} tries it."
        return Finding(Level.UNCHECKED, subject, f"{untried} Nothing has run on the newest revision.", remedy)
    last = f"{timesince(run.created_at, depth=1)} ago on {run.runner_name or 'a runner'}"
    if run.outcome == protocol.Outcome.INCONCLUSIVE:
        remedy = f"`allclose run show {environment.project} {run.pk}` has its log. Mend that, then run {verify}."
        return Finding(Level.BROKEN, subject, f"Its newest run, {last}, gave no evidence: {quoted(run.reason)}", remedy)
    if run.reproducer and run.reproducer.kind == protocol.ReproducerKind.ONNX:
        return Finding(Level.OK, subject, f"{untried} It took a model {last}.")
    return Finding(Level.UNCHECKED, subject, f"{untried} A case ran {last}, but needed no backend.")
