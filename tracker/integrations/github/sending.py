"""Works through the outbox, with one writer at a time among all processes."""

import logging

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.integrations.github.client import Client
from tracker.integrations.github.delivery import Delivery, Filing, Reply, StateChange
from tracker.integrations.github.errors import Faulted, Unavailable, is_outage
from tracker.integrations.github.pulls.delivery import CommentEdit, StatusPost
from tracker.jobs.problems import LONGEST_BACKOFF, cause_of
from tracker.jobs.turns import turn_at
from tracker.models import Outgoing, Project

log = logging.getLogger(__name__)

DELIVERIES: dict[str, type[Delivery]] = {
    Outgoing.Action.COMMENT: StateChange,
    Outgoing.Action.CLOSE: StateChange,
    Outgoing.Action.REOPEN: StateChange,
    Outgoing.Action.FILE: Filing,
    Outgoing.Action.REPLY: Reply,
    Outgoing.Action.REPORT: CommentEdit,
    Outgoing.Action.STATUS: StatusPost,
}


def pending(project: Project | None = None) -> QuerySet[Outgoing]:
    messages = Outgoing.objects.filter(state=Outgoing.State.PENDING)
    return messages.of(project) if project else messages


def next_in_line(project: Project | None = None) -> QuerySet[Outgoing]:
    """Each issue's messages go in the order in which they were made. So do the `versions` of a status or comment."""
    version = Q(**{name: OuterRef(name) for name in ("pull__project", "marker", "commit")})
    earlier = pending().filter(Q(issue=OuterRef("issue")) | version, pk__lt=OuterRef("pk"))
    return pending(project).filter(~Exists(earlier)).order_by("due_at", "pk")


def send_due(client: Client, project: Project | None = None) -> bool:
    """Try each message that is due, once. False if another process is writing; raises if GitHub takes nothing now."""
    tried: set[int] = set()
    faults = 0

    def due() -> QuerySet[Outgoing]:
        return next_in_line(project).filter(due_at__lte=timezone.now()).exclude(pk__in=tried)

    while due().exists():
        with turn_at("github") as alone:
            if not alone:
                return False
            if message := due().first():  # again, now that nobody else can change it
                tried.add(message.pk)
                try:
                    DELIVERIES[message.action](client, message).attempt()
                except Unavailable as error:
                    faults += isinstance(error, Faulted)
                    if is_outage(error, faults):
                        raise
                except Exception as error:  # whatever one message raises, the others go
                    log.exception("A message to GitHub failed, and will be tried again.")
                    later = {"due_at": timezone.now() + LONGEST_BACKOFF, "setbacks": F("setbacks") + 1}
                    pending().filter(pk=message.pk).update(error=cause_of(error), **later)
    return True


def retry_failed(project: Project) -> int:
    """After a permission has been mended. What is no longer true is dropped as ever."""
    failed = Outgoing.objects.of(project).filter(state=Outgoing.State.FAILED)
    return failed.update(state=Outgoing.State.PENDING, error="", setbacks=0, due_at=timezone.now())
