"""What keeps each environment's programs away from the machine that runs them."""

from collections.abc import Iterator

from django.conf import settings

from tracker.doctor.findings import Finding, Level
from tracker.models import Environment
from tracker.scheduling import fleet
from workers.confinement.launcher import kernel_confinement
from workers.protocol import NO_SANDBOX, Confinement


def check() -> Iterator[Finding]:
    for queue in fleet.queues():
        subject = f"confinement of {queue.environment.project}/{queue.environment}"
        if not settings.REDIS_URL:
            yield _judge(subject, queue.environment, kernel_confinement())
            continue
        for runner in (offer.runner for offer in queue.offers if offer.runner.confinement):
            yield _judge(f"{subject} on {runner}", queue.environment, Confinement(**runner.confinement))


def _judge(subject: str, environment: Environment, kernel: Confinement) -> Finding:
    change = f"`allclose env set {environment.project} {environment} --sandbox"
    text = f"{fleet.in_force(environment, kernel)}."
    if environment.sandbox.strip() == NO_SANDBOX:
        return Finding(Level.WARNING, subject, text, f"{change} ''` turns it on." if kernel.method else "")
    if kernel.method:
        return Finding(Level.OK, subject, text)
    remedy = "Allow user namespaces, or use Linux 6.2 or newer with Landlock and libseccomp."
    if environment.sandbox.strip():
        return Finding(Level.WARNING, subject, text, remedy)
    return Finding(Level.BROKEN, subject, f"{text} ({kernel.problem})", f"{remedy} Or run {change} none`.")
