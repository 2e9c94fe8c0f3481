"""Decides when to read from GitHub and when to send: in `serve`'s loops, and once for a command such as `verify`."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from django.db.models import F, Q
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.integrations.github.changes import pass_over_unchanged
from tracker.integrations.github.client import Client, can_write, is_configured
from tracker.integrations.github.errors import Faulted, RateLimited, Unavailable, Unreachable, is_outage
from tracker.integrations.github.importing import import_address
from tracker.integrations.github.payloads import UpstreamIssue
from tracker.integrations.github.pulls.following import sync_pulls
from tracker.integrations.github.sending import next_in_line, pending, send_due
from tracker.integrations.github.sync import address_of, sync_issue
from tracker.integrations.github.transport import TIMEOUT_SECONDS
from tracker.jobs.problems import Work, cause_of, without_any_secret
from tracker.models import Issue, Outgoing, Problem, Project, PullList, Thread
from tracker.models.addresses import Address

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
        for project in Project.objects.all() if is_configured() else []:
            if time.monotonic() < self._resting.get(project.pk, 0):
                continue
            self._client.patience = 5
            not_since = timezone.now() - timedelta(seconds=project.poll_seconds)
            if problems := sync_project(self._client, project, not_since=not_since):
                log.warning("%s: %s", project, _unsynced(problems))
                self._resting[project.pk] = time.monotonic() + min(SECONDS_AFTER_PROBLEM, project.poll_seconds)


def pulls_step(client: Client) -> None:
    """Apart from the `Poller`, since it runs git, which may be slow."""
    for project in Project.objects.all() if is_configured() else []:
        client.patience = 5
        sync_pulls(client, project, not_since=timezone.now() - timedelta(seconds=project.poll_seconds))


def forget_errors_if_off() -> None:
    """With no credentials nothing is read, so no success would ever clear them."""
    if not is_configured():
        Thread.objects.exclude(error="").update(error="")
        PullList.objects.exclude(error="").update(error="")
        Problem.objects.filter(kind=Problem.Kind.LABEL).delete()


def send_step(client: Client) -> None:
    if not can_write():
        pending().exclude(error=NO_CREDENTIALS, setbacks=1).update(error=NO_CREDENTIALS, setbacks=1)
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
        if is_configured():
            self._problems = sync_project(self._client, self._project, in_full=in_full)
            if problem := sync_pulls(self._client, self._project, in_full=in_full):
                self._problems = list(dict.fromkeys([*self._problems, problem]))

    def send(self, has_work: Callable[[], bool] = lambda: False) -> bool:
        """Send what is due. True if it stopped because runs or reviews come first."""
        messages = pending(self._project)
        if not can_write():
            messages.update(error=NO_CREDENTIALS, setbacks=1)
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
            if first is None:
                return False
            if not self._client.wait((first.due_at - now).total_seconds() if alone else SECONDS_BETWEEN_STEPS):
                return False

    def trouble(self) -> str:
        """In one line, what was not read and what was not sent."""
        unsent = pending(self._project)
        failed = Outgoing.objects.of(self._project).filter(state=Outgoing.State.FAILED)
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


def sync_project(
    client: Client, project: Project, *, not_since: datetime | None = None, in_full: bool = False
) -> list[str]:
    """Read what has not been read since a time, or everything. Gives what went wrong."""
    problems, faults = [], 0
    for error, subject in _read_due(client, project, not_since or timezone.now(), in_full):
        faults += isinstance(error, Faulted)
        if is_outage(error, faults):
            return [str(error)]
        problems.append(f"{subject}: {error}")
    return problems


def _read_due(client: Client, project: Project, before: datetime, in_full: bool) -> Iterator[tuple[UserError, str]]:
    issues = project.issues.exclude(upstream_number=None)
    same_link = Q(thread__repository=F("upstream_repository"), thread__number=F("upstream_number"))
    fresh = Q(thread__polled_at__gt=before)
    if not in_full:
        fresh |= Q(upstream_state__in=[Issue.UpstreamState.DELETED, Issue.UpstreamState.MERGED])
        fresh &= ~Q(pk__in=pass_over_unchanged(client, project, before))
    due = issues.exclude(pk__in=issues.filter(same_link & fresh))
    for issue in due.order_by(F("thread__polled_at").asc(nulls_first=True)):
        try:
            sync_issue(client, issue, in_full=in_full)
        except Exception as raised:
            yield _explained(raised), str(address_of(issue))
    if project.sync_label and project.github_repository and (project.label_polled_at or before) <= before:
        work, failed = Work.label(project), False
        for error, subject in _import_labelled(client, project):
            if not failed:
                work.failed(without_any_secret(f"Reading {subject}: {error}"))
            failed = True
            yield error, subject
        if not failed:
            project.problems.filter(kind=Problem.Kind.LABEL).delete()


def _explained(error: Exception) -> UserError:
    """Whatever one issue raises, the others are read."""
    if isinstance(error, UserError):
        return error
    log.error("A sync with GitHub failed.", exc_info=error)
    return UserError(cause_of(error))


def _import_labelled(client: Client, project: Project) -> Iterator[tuple[UserError, str]]:
    Project.objects.filter(pk=project.pk).update(label_polled_at=timezone.now())
    repository, label = project.github_repository, project.sync_label
    try:
        listed = list(
            client.read_all(UpstreamIssue, repository, f"/repos/{repository}/issues", labels=label, state="all")
        )
    except Exception as error:
        yield _explained(error), f"the label {label}"
        return
    links = project.issues.exclude(upstream_number=None).values_list("upstream_repository", "upstream_number")
    known = {(name.lower(), number) for name, number in links}
    for upstream in sorted(listed, key=lambda upstream: upstream.number):
        # After a rename, the links hold the new name and the project may hold the old one.
        names = {repository.lower(), upstream.address.repository.lower() if upstream.address else ""}
        if upstream.number and upstream.pull_request is None and known.isdisjoint((n, upstream.number) for n in names):
            address = Address(repository, upstream.number)
            try:
                import_address(client, project, address, f"label {label}", by_person=False)
            except Exception as error:
                yield _explained(error), str(address)
