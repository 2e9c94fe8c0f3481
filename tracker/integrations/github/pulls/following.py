"""Reads which pull requests have changed, and the commands in their comments.

One list shows every change, newest first, so a quiet repository costs one request, which its ETag makes free.
"""

import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from http import HTTPStatus
from itertools import islice, takewhile

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.integrations.github.changes import OVERLAP
from tracker.integrations.github.client import Client
from tracker.integrations.github.commands import may_write, own_words
from tracker.integrations.github.errors import Faulted, Refused, is_outage
from tracker.integrations.github.payloads import ListedPull
from tracker.integrations.github.pulls import checks
from tracker.integrations.github.reading import etag_of, read_comments
from tracker.investigations.trials import check_triable
from tracker.jobs.problems import cause_of
from tracker.jobs.turns import waiting_for_turn
from tracker.models import Project, PullList, PullRequest
from tracker.review.comments import MARKER

log = logging.getLogger(__name__)

COMMAND = re.compile(r"(?im)^[ \t]*/allclose[ \t]+(test|approve)(?:[ \t]+(\S*)|$)")
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
SAME_MOMENT = timedelta(seconds=5)  # GitHub's times are whole seconds, so a change this new may hide another
RETRY_AFTER = timedelta(seconds=30)
NEWEST_FIRST = {"sort": "updated", "direction": "desc"}


def sync_pulls(client: Client, project: Project, *, not_since: datetime | None = None, in_full: bool = False) -> str:
    """Follow the project's pull requests, unless they have been read since a time. Gives what went wrong."""
    lists = PullList.objects.filter(project=project)
    if not (project.check_pull_requests and project.github_repository and project.kind == Project.Kind.GIT):
        if lists.exists():
            with waiting_for_turn(f"pulls-{project.pk}"):
                checks.stop(project)
                lists.delete()
        return ""
    settings = {"repository": project.github_repository.lower(), "branch": project.branch}
    is_well = Q(error="") | Q(polled_at__gt=timezone.now() - RETRY_AFTER)
    if not_since and lists.filter(is_well, polled_at__gt=not_since, **settings).exists():
        return ""
    with waiting_for_turn(f"pulls-{project.pk}"):
        if lists.exclude(**settings).delete()[0]:
            checks.stop(project)
        # First, so that a webhook meanwhile makes another poll due.
        listing, _ = lists.update_or_create(project=project, defaults={**settings, "polled_at": timezone.now()})
        try:
            problems = list(_sync(client, listing, in_full))
        except Exception as error:
            problems = [_cause(error)]
        lists.update(error=problems[0] if problems else "")
    return problems[0] if problems else ""


def _sync(client: Client, listing: PullList, in_full: bool) -> Iterator[str]:
    project = listing.project
    try:
        check_triable(project)
    except UserError as error:
        # What piles up meanwhile counts as there from the start.
        PullList.objects.filter(pk=listing.pk).update(read_until=None, etag="")
        raise UserError(f"No pull request is checked. {error}") from error
    _read_list(client, listing, in_full)
    pulls = project.pull_requests.filter(repository=listing.repository).exclude(state=PullRequest.State.CLOSED)
    if in_full:
        pulls.exclude(trial=None).update(has_news=True)
    faults = 0
    for pull in pulls.filter(Q(has_news=True) | ~Q(asked_by="")):
        try:
            if pull.has_news:
                _read_commands(client, pull)
            if pull.asked_by:
                checks.start(pull)
        except Exception as error:  # whatever one raises, the others are checked
            faults += isinstance(error, Faulted)
            if isinstance(error, UserError) and is_outage(error, faults):
                raise
            yield f"{pull}: {_cause(error)}"


def _read_list(client: Client, listing: PullList, in_full: bool) -> None:
    repository, path = listing.repository, f"/repos/{listing.repository}/pulls"
    # Closed ones and those for other branches too, or they would leave the list unseen.
    reply = client.first_page(repository, path, "" if in_full else listing.etag, state="all", **NEWEST_FIRST)
    if reply.status_code == HTTPStatus.NOT_MODIFIED:
        return
    changed = client.read_from(ListedPull, repository, reply)
    if listing.read_until:
        since = listing.read_until - OVERLAP
        newest = list(takewhile(lambda each: each.updated_at >= since, changed))
        for each in reversed(newest):
            checks.follow(listing.project, each)
    else:
        newest = list(islice(changed, 1))
        is_open = client.read_all(ListedPull, repository, path, state="open", base=listing.branch, **NEWEST_FIRST)
        checks.begin(listing.project, list(is_open))
    read_until = newest[0].updated_at if newest else listing.read_until or LONG_AGO
    PullList.objects.filter(pk=listing.pk).update(read_until=read_until, etag=etag_of(reply))


def _read_commands(client: Client, pull: PullRequest) -> None:
    """Editing an old comment gives no command."""
    row = PullRequest.objects.filter(pk=pull.pk)
    # First, so that a webhook meanwhile counts.
    row.update(has_news=bool(pull.updated_at and pull.updated_at > timezone.now() - SAME_MOMENT))
    try:
        new = [each for each in read_comments(client, pull.address) if each.id > pull.last_comment]
        is_allowed = cache(partial(may_write, client, pull.repository))
        given = [
            (verb.lower(), commit.lower(), comment.user.name)
            for comment in new
            for verb, commit in COMMAND.findall(own_words(comment.body))
            if not MARKER.fullmatch(comment.body.rstrip().rpartition("\n")[2]) and is_allowed(comment.user.login)
        ]
        if given:  # they may be about a push that the list does not show yet
            current = client.read(ListedPull, pull.repository, f"/repos/{pull.repository}/pulls/{pull.number}")
            checks.follow(pull.project, current)
            pull.refresh_from_db()
        with transaction.atomic():
            for verb, commit, author in given:
                checks.obey(pull, verb, commit, author)
            row.update(last_comment=max([each.id for each in new], default=pull.last_comment))
    except Exception as error:
        row.update(has_news=True)
        if not (isinstance(error, Refused) and error.is_missing):
            raise
        # GitHub deletes spam, and no list shows that. But one that it only failed to find is still listed.
        checks.close(pull)
        PullList.objects.filter(project=pull.project).update(etag="")


def _cause(error: Exception) -> str:
    if not isinstance(error, UserError):
        log.error("Following pull requests failed.", exc_info=error)
    return cause_of(error)
