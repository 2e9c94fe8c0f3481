"""Bringing one issue in step with its upstream."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from django.db import transaction
from django.utils import timezone

from tracker.actions.editing import editing
from tracker.actions.issues import find_linked
from tracker.github import commands, posts
from tracker.github.addresses import Address
from tracker.github.client import Client
from tracker.github.errors import GitHubError, Refused, Unavailable
from tracker.github.history import note
from tracker.github.pulls import follow_pull
from tracker.github.reading import Snapshot, read_upstream
from tracker.github.turns import follow_turns
from tracker.masking.known import without_secrets
from tracker.models import Issue, Outgoing, Thread
from tracker.text import clean

MOST_READINGS = 5


class Outdated(Exception):
    """Something else stored a change while we read."""


def address_of(issue: Issue) -> Address | None:
    return Address(issue.upstream_repository, issue.upstream_number) if issue.upstream_number else None


def thread_of(issue: Issue) -> Thread:
    """A new link starts from nothing."""
    link = {"repository": issue.upstream_repository, "number": issue.upstream_number}
    if thread := Thread.objects.filter(issue=issue, **link).first():
        return thread
    with editing(issue) as current:
        link = {"repository": current.upstream_repository, "number": current.upstream_number}
        if Thread.objects.filter(issue=current).exclude(**link).delete()[0]:
            current.upstream_state = ""
        return Thread.objects.get_or_create(issue=current, defaults=link)[0]


@contextmanager
def editing_thread(issue: Issue) -> Iterator[tuple[Issue, Thread]]:
    with editing(issue) as current:
        thread = thread_of(current)
        yield current, thread
        thread.version += 1
        thread.save()


def sync_issue(client: Client, issue: Issue, *, in_full: bool) -> Snapshot | None:
    """None if it is deleted or, unless read `in_full`, unchanged."""
    for _ in range(MOST_READINGS):
        issue.refresh_from_db()
        thread = thread_of(issue)
        threads = Thread.objects.filter(pk=thread.pk)
        threads.update(polled_at=timezone.now())  # first, so that a webhook meanwhile makes another poll due
        # A push need not change a pull request's issue. A webhook may tell of a comment's edit, which need not either.
        etag = "" if in_full or issue.is_pull_request or thread.polled_at is None else thread.etag
        try:
            if snapshot := read_upstream(client, Address(thread.repository, thread.number), etag):
                _store(client, issue, thread, snapshot)
        except Outdated:
            continue
        except GitHubError as error:
            if isinstance(error, Refused) and error.status == HTTPStatus.GONE:
                _store_deletion(issue)
                return None
            threads.update(error=clean(str(error)), etag="")
            raise
        threads.update(error="")
        return snapshot
    raise Unavailable(f"{address_of(issue)} keeps changing.")


def follow_state(issue: Issue, thread: Thread, snapshot: Snapshot) -> None:
    """All but cases and commands."""
    upstream = snapshot.issue
    issue.is_pull_request = snapshot.pull is not None
    issue.reported_at = upstream.created_at or issue.reported_at
    title = clean(" ".join(upstream.title.split()), 300)
    if title and title != thread.title and not thread.is_unread:
        issue.title = clean(without_secrets(title), 300)
        note(issue, f"Renamed upstream, from: {without_secrets(thread.title)}")
    thread.title, thread.etag = title, snapshot.etag if len(snapshot.etag) <= 200 else ""
    if issue.is_pull_request:
        follow_pull(issue, snapshot)
    else:
        follow_turns(issue, thread, snapshot)


def _store(client: Client, issue: Issue, known: Thread, snapshot: Snapshot) -> None:
    changed = [] if known.is_unread else posts.changed_posts(known, snapshot)
    parsed = posts.parse_posts(issue.project, changed) if known.imported else []
    orders = commands.new_commands(client, known, snapshot)
    with transaction.atomic():
        with editing_thread(issue) as (current, thread):
            if (thread.pk, thread.version) != (known.pk, known.version):
                raise Outdated
            _follow_move(current, thread, snapshot.address)
            follow_state(current, thread, snapshot)
            thread.digests = posts.digests(snapshot)
        posts.follow_posts(issue, known, changed, parsed)
        for order in orders:
            commands.obey(issue, order)


def _follow_move(issue: Issue, thread: Thread, address: Address) -> None:
    """A transfer, or a renamed repository."""
    if address == address_of(issue):
        return
    if (other := find_linked(issue.project, *address)) and other != issue:
        raise Refused(f"It has moved to {address}, to which issue {other.number} links.")
    unsent = issue.outgoing.filter(state=Outgoing.State.PENDING, repository=thread.repository, number=thread.number)
    unsent.update(repository=address.repository, number=address.number)
    note(issue, f"Moved upstream from {address_of(issue)} to {address}")
    if address.repository.lower() != issue.upstream_repository.lower():
        issue.linked_by_maintainer = False  # GitHub chose the new place
    issue.upstream_repository, issue.upstream_number = thread.repository, thread.number = address


def _store_deletion(issue: Issue) -> None:
    with editing_thread(issue) as (current, thread):
        thread.error = thread.etag = ""
        if current.upstream_state != Issue.UpstreamState.DELETED:
            current.upstream_state = Issue.UpstreamState.DELETED
            note(current, "Deleted upstream. Its cases and history stay here.")
