"""Checks that each environment has runners, that they confine its programs, and that its backend loads."""

from collections.abc import Iterator
from threading import Event

from django.conf import settings
from django.utils.timesince import timesince

from tracker.base.text import count
from tracker.jobs import fleet
from tracker.jobs.checkouts import source_of
from tracker.models import Case, Environment, Project, Run
from tracker.ops.doctor.findings import Finding, Level, quoted
from workers import protocol
from workers.client.health import DeviceProbe, load_backend
from workers.confinement.launcher import kernel_confinement
from workers.machine.interpreters import find_interpreter
from workers.machine.slots import local_slots
from workers.protocol import NO_SANDBOX, Confinement
from workers.shared.errors import InconclusiveError


def check_runners() -> Iterator[Finding]:
    if not settings.REDIS_URL:
        yield Finding(Level.OK, "runners", "`allclose serve` and `verify` bring their own.")
        return
    for queue in fleet.queues():
        name = f"{queue.environment.project}/{queue.environment}"
        subject, waiting = f"runners of {name}", f"{count(queue.waiting, 'job')} waiting"
        if not queue.offers:
            remedy = (
                f"Start `allclose runner --server URL {name}`, "
                f"or run `allclose env set {name.replace('/', ' ')} --retire`."
            )
            yield Finding(Level.BROKEN, subject, f"None is live; {waiting}.", remedy)
        elif queue.slots:
            names = ", ".join(str(offer.runner) for offer in queue.offers if not offer.out_of_service)
            yield Finding(Level.OK, subject, f"{count(queue.slots, 'slot')} on {names}; {waiting}.")
        for offer in queue.offers:
            if offer.out_of_service:
                text = f"{offer.runner} is out of service: {quoted(offer.out_of_service)}"
                remedy = "Mend that machine. The runner comes back by itself once its probe passes."
                yield Finding(Level.WARNING if queue.slots else Level.BROKEN, subject, text, remedy)


def check_confinement() -> Iterator[Finding]:
    for queue in fleet.queues():
        subject = f"confinement of {queue.environment.project}/{queue.environment}"
        if not settings.REDIS_URL:
            yield _judge_confinement(subject, queue.environment, kernel_confinement())
            continue
        for runner in (offer.runner for offer in queue.offers if offer.runner.confinement):
            yield _judge_confinement(f"{subject} on {runner}", queue.environment, Confinement(**runner.confinement))


def _judge_confinement(subject: str, environment: Environment, kernel: Confinement) -> Finding:
    change = f"`allclose env set {environment.project} {environment} --sandbox"
    text = f"{fleet.in_force(environment, kernel)}."
    if environment.sandbox == NO_SANDBOX:
        return Finding(Level.WARNING, subject, text, f"{change} ''` turns it on." if kernel.method else "")
    if kernel.method:
        return Finding(Level.OK, subject, text)
    remedy = "Allow user namespaces, or use Linux 6.2 or newer with Landlock and libseccomp."
    if environment.sandbox:
        return Finding(Level.WARNING, subject, text, remedy)
    return Finding(Level.BROKEN, subject, f"{text} ({kernel.problem})", f"{remedy} Or run {change} none`.")


def check_backends() -> Iterator[Finding]:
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
    project, tip = environment.project, environment.project.tip
    if project.kind == Project.Kind.PYPI or project.compiles or tip is None:
        return _judge_by_runs(environment, subject, "it comes with each revision")
    try:
        versions = load_backend(source_of(tip), order, interpreter, settings.HOME / "runner")
    except InconclusiveError as error:
        remedy = f"Install it for {interpreter.path}, or run {change}` with --backend, --device or --python."
        if Case.objects.filter(issue__project=environment.project, reproducer__kind="onnx").exists():
            return Finding(Level.BROKEN, subject, quoted(error), remedy)
        return Finding(Level.WARNING, subject, f"{quoted(error)} Only ONNX cases need it, and there is none.", remedy)
    found = ", ".join(f"{name} {version}" for name, version in {"Python": interpreter.version, **versions}.items())
    return Finding(Level.OK, subject, f"{order.backend} loads on {order.device or 'its default device'}: {found}.")


def _judge_by_runs(environment: Environment, subject: str, why: str) -> Finding:
    untried, tip = f"{environment.backend} was not tried here, as {why}.", environment.project.tip
    verify = f"`allclose verify {environment.project} --revision {tip} --env {environment}`"
    runs = Run.objects.filter(environment=environment, revision=tip).defer(*Run.BULKY).order_by("-pk")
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
