"""What `serve` does in its loops, and `verify` before it ends."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.utils import timezone

from tracker.github import auth
from tracker.github.client import Client
from tracker.github.errors import RateLimited, Unavailable, Unreachable
from tracker.github.polling import sync_project
from tracker.github.sending import next_in_line, pending, send_due
from tracker.github.transport import TIMEOUT_SECONDS
from tracker.models import Outgoing, Project
from tracker.text import count

log = logging.getLogger(__name__)

SECONDS_BETWEEN_STEPS = 0.5
SECONDS_AFTER_PROBLEM = 30
PATIENCE_SECONDS = 70.0  # enough for one rate limit that names no time
NO_CREDENTIALS = "Set ALLCLOSE_GITHUB_TOKEN, or an App's id and key."


class Poller:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._resting: dict[int, float] = {}

    def step(self) -> None:
        for project in Project.objects.all() if auth.is_configured() else []:
            if time.monotonic() < self._resting.get(project.pk, 0):
                continue
            self._client.patience = 5
            not_since = timezone.now() - timedelta(seconds=project.poll_seconds)
            if problems := sync_project(self._client, project, not_since=not_since):
                log.warning("%s: %s", project, _unsynced(problems))
                self._resting[project.pk] = time.monotonic() + min(SECONDS_AFTER_PROBLEM, project.poll_seconds)


def send_step(client: Client) -> None:
    if not auth.can_write():
        pending().exclude(error=NO_CREDENTIALS).update(error=NO_CREDENTIALS)
        return
    with suppress(Unavailable):  # the message keeps the reason
        send_due(client)


class Visit:
    """One command's dealings with GitHub for one project. It waits out short setbacks, and raises none."""

    def __init__(self, client: Client, project: Project) -> None:
        self._client, self._project = client, project
        self._client.patience = PATIENCE_SECONDS
        self._problems: list[str] = []
        self._began = timezone.now()
        pending(project).update(due_at=self._began, setbacks=0)  # a person asks, so old back-offs end

    def sync(self, *, in_full: bool = False) -> None:
        if auth.is_configured():
            self._problems = sync_project(self._client, self._project, in_full=in_full)

    def send(self, has_work: Callable[[], bool] = lambda: False) -> bool:
        """Send what is due. True if it stopped because runs or reviews come first."""
        messages = pending(self._project)
        if not auth.can_write():
            messages.update(error=NO_CREDENTIALS)
            return False
        while True:
            # What waited for runs or a review, and not for GitHub, may be free to go.
            messages.filter(setbacks=0).update(due_at=timezone.now())
            started, alone = time.monotonic(), True
            try:
                alone = send_due(self._client, self._project)
            except Unreachable:
                return False
            except RateLimited as limit:
                messages.filter(due_at__lt=limit.until).update(due_at=limit.until, error=str(limit), setbacks=1)
            except Unavailable:
                self._client.patience -= min(time.monotonic() - started, TIMEOUT_SECONDS)
            if has_work():
                return True
            now = timezone.now()
            first = next_in_line(self._project).exclude(setbacks=0, due_at__gt=now).first()
            if not first or not self._client.wait(
                (first.due_at - now).total_seconds() if alone else SECONDS_BETWEEN_STEPS
            ):
                return False

    def trouble(self) -> str:
        """In one line, what was not read and what was not sent."""
        unsent = pending(self._project)
        failed = Outgoing.objects.filter(issue__project=self._project, state=Outgoing.State.FAILED)
        sentences = [_unsynced(self._problems)] if self._problems else []
        for messages, verdict in ((unsent, "still pending"), (failed.filter(due_at__gte=self._began), "refused")):
            if first := messages.first():
                reason = "" if first.error in self._problems else first.error or "Another process is sending."
                sentences.append(f"{count(messages.count(), 'message')} to GitHub {verdict}. {reason}".strip())
        return " ".join(sentences)


def _unsynced(problems: list[str]) -> str:
    more = f" And {count(len(problems) - 1, 'other problem')}." if len(problems) > 1 else ""
    return f"Not synced: {problems[0]}{more}"


@contextmanager
def visiting(project: Project) -> Iterator[Visit]:
    with Client() as client:
        visit = Visit(client, project)
        yield visit
    if trouble := visit.trouble():
        log.warning("%s: %s", project, trouble)
