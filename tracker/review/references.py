"""Has a runner make the expected outputs of models that came without any. The server evaluates no model."""

from collections.abc import Iterable
from datetime import timedelta

from django.utils import timezone

from tracker.models import Case, Environment, Errand, Event, Issue, Project, Reproducer
from tracker.scheduling.queue import send_errands
from workers.protocol import Outcome

RETRY_AFTER = timedelta(minutes=1)


def advance_references(issue: Issue, cases: Iterable[Case]) -> None:
    """Within a review. Nothing has run on such a case, so its whole model simply takes the bare one's place."""
    for case in cases:
        if not (case.approved and (bare := case.reproducer) and bare.needs_reference):
            continue
        if whole := bare.completed:
            case.reproducer = whole
            case.rtol = whole.rtol if case.rtol is None else case.rtol
            case.atol = whole.atol if case.atol is None else case.atol
            case.save()
            issue.events.create(kind=Event.Kind.CHANGED, text=f"The expected outputs of {case} are {whole.origin}")
        elif (last := last_attempt(issue.project, bare)) is None or _may_work_now(last):
            order_reference(issue.project, bare, avoid=last.environment if last else None)


def order_reference(project: Project, bare: Reproducer, avoid: Environment | None = None) -> Errand | None:
    """On an environment with a live runner if there is one. The revision is not built for it."""
    environments = sorted(project.environments.filter(retired=False), key=lambda each: each == avoid)
    served = [each for each in environments if any(offer.runner.is_live for offer in each.offers.all())]
    if not (environment := next(iter(served or environments), None)) or not project.head:
        return None
    send_errands([errand := Errand(revision=project.head, environment=environment, reproducer=bare)], awaited=True)
    return errand


def last_attempt(project: Project, bare: Reproducer) -> Errand | None:
    return bare.errands.filter(environment__project=project).select_related("environment").order_by("pk").last()


def obstacle_to_reference(project: Project, case: Case) -> tuple[str, str]:
    """As a blocker's text and action."""
    assert case.reproducer is not None
    last = last_attempt(project, case.reproducer)
    if last is None or last.result is None:
        return f"{case} waits for a runner to make its expected outputs.", "Keep a runner serving the project."
    reason = last.result["reason"].rstrip(".")
    if last.outcome == Outcome.INCONCLUSIVE:
        return f"The expected outputs of {case} could not be made: {reason}.", "Mend that. It is tried again."
    return f"{case} has no expected outputs, and none can be made: {reason}.", "Attach it with its expected outputs."


def _may_work_now(last: Errand) -> bool:
    if last.finished_at is None:
        return last.environment.retired
    return last.outcome != Outcome.UNSUPPORTED and timezone.now() - last.finished_at > RETRY_AFTER
