"""Delivers one message exactly once.

GitHub has no idempotency key. So each write is marked as in doubt before it is made, and one that is still in doubt is
looked for upstream, and given time to land, before it is made again.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TypeVar

from django.db import transaction
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.integrations.github import transport
from tracker.integrations.github.client import Client
from tracker.integrations.github.conditions import (
    DELETED,
    reason_to_drop,
    reason_to_wait,
    reason_unreachable,
)
from tracker.integrations.github.errors import (
    Faulted,
    GitHubError,
    Moved,
    RateLimited,
    Refused,
    Unanswered,
    Unavailable,
    Unnamed,
)
from tracker.integrations.github.payloads import Comment, UpstreamIssue
from tracker.integrations.github.reading import Snapshot, read_comments
from tracker.integrations.github.sync import editing_thread, record_own_change, sync_issue
from tracker.issues.actions import link_upstream
from tracker.models import Issue, Outgoing
from tracker.models.addresses import Address
from tracker.review.comments import compose, is_outdated
from tracker.review.lifecycle import note
from tracker.security.masking import for_outsiders

SECONDS_TO_LAND = 15.0  # for a write that got no answer; GitHub gives up on one after 10
SECONDS_TO_SHOW = 5.0  # for one that got a 5xx
FIRST_BACKOFF_SECONDS = 2.0
LONGEST_BACKOFF_SECONDS = 1800.0
SECONDS_BETWEEN_LOOKS = 5.0  # at a message that waits for something here

Posted = TypeVar("Posted", Comment, UpstreamIssue)
CLOCK_SKEW = timedelta(hours=1)


class Unsettled(Unavailable):
    """A write in doubt has not shown, but still may."""

    def __init__(self, cause: str, until: datetime) -> None:
        super().__init__(cause or "A write may still be on its way.")
        self.until = until


class Delivery:
    """The caller holds the lock on writing."""

    def __init__(self, client: Client, message: Outgoing) -> None:
        self.client, self.message = client, message

    def attempt(self) -> None:
        """Raises Unavailable if it is worth another try at the message's `due_at`."""
        try:
            while self._step():
                pass
        except Unnamed as error:
            self._end(Outgoing.State.DROPPED, str(error))
        except Refused as error:
            self._end(Outgoing.State.FAILED, str(error))
        except Unavailable as error:
            self._back_off(error)
            raise

    def _step(self) -> bool:
        """At most one write. True if more may follow."""
        raise NotImplementedError

    def _await_settling(self, read_at: datetime) -> None:
        message = self.message
        if message.settles_at and message.settles_at > read_at:
            raise Unsettled(message.error, message.settles_at)
        self._set(in_doubt="")

    @contextmanager
    def _in_doubt(self, write: Outgoing.Write) -> Iterator[None]:
        self._set(in_doubt=write, settles_at=_after(SECONDS_TO_LAND))
        try:
            yield
        except Faulted as fault:
            seconds = SECONDS_TO_LAND if isinstance(fault, Unanswered) else SECONDS_TO_SHOW
            self._set(settles_at=_after(seconds))
            raise
        except GitHubError:
            self._set(in_doubt="")
            raise

    def _back_off(self, error: Unavailable) -> None:
        message = self.message
        if isinstance(error, RateLimited | Unsettled):
            due_at, setbacks = error.until, max(message.setbacks, 1)
        else:
            due_at = _after(min(FIRST_BACKOFF_SECONDS * 2 ** min(message.setbacks, 20), LONGEST_BACKOFF_SECONDS))
            setbacks = message.setbacks + 1
        self._set(error=clean(str(error)), due_at=due_at, setbacks=setbacks)

    def _end(self, state: Outgoing.State, reason: str = "") -> bool:
        self._set(state=state, error=clean(reason))
        return False

    def _set(self, **values: object) -> None:
        Outgoing.objects.filter(pk=self.message.pk).update(**values)
        vars(self.message).update(values)


def _after(seconds: float) -> datetime:
    return timezone.now() + timedelta(seconds=seconds)


class AboutIssue(Delivery):
    def __init__(self, client: Client, message: Outgoing) -> None:
        super().__init__(client, message)
        self.issue = Issue.objects.get(outgoing=message)

    def _own_post(self, posts: Sequence[Posted]) -> Posted | None:
        message = self.message
        marked = [post for post in posts if message.marker in post.body]
        login = self.client.credentials.login(message.repository) if marked else ""
        if login:
            return next((post for post in marked if post.user.login in (login, "")), None)
        return next((post for post in marked if post.body.split() == message.body.split()), None)

    def _post_comment(self) -> None:
        message = self.message
        with self._in_doubt(Outgoing.Write.COMMENT):
            comment = self.client.write(
                Comment, "POST", message, f"issues/{message.number}/comments", body=message.body
            )
        self._record_comment(comment)

    @transaction.atomic
    def _record_comment(self, comment: Comment) -> None:
        message = self.message
        self._set(in_doubt="", commented_at=timezone.now(), author=clean(comment.user.login, 200), setbacks=0)
        note(self.issue, f"Commented on {Address(message.repository, message.number)}")

    @transaction.atomic
    def _end(self, state: Outgoing.State, reason: str = "") -> bool:
        message = self.message
        Issue.objects.filter(pk=self.issue.pk).mark_for_review()  # it may now be closed upstream and failing here
        super()._end(state, reason)
        if state != Outgoing.State.SENT:
            undone = message.action if message.commented_at else "comment on" if message.number else "file this in"
            note(self.issue, f"Did not {undone} {message.place}. {reason}")
        return False


class StateChange(AboutIssue):
    """A close or a reopen: a comment, then the change of state."""

    def _step(self) -> bool:
        """It writes straight after reading upstream and checking the decision."""
        message = self.message
        if reason := reason_unreachable(message):
            return self._end(Outgoing.State.DROPPED, reason)
        if not message.in_doubt and not self._may_go_on(fetch=False):
            return False
        transport.wait_before_write()
        read_at = timezone.now()
        snapshot = sync_issue(self.client, self.issue, in_full=True)
        message.refresh_from_db()
        if snapshot is None:
            return self._end(Outgoing.State.DROPPED, DELETED)
        self._resolve_doubt(snapshot, read_at)
        if not self._may_go_on(fetch=True):
            return False
        if message.commented_at is None:
            self._comment()
        elif self._state_is_due():
            self._change_state()
        else:
            return self._end(Outgoing.State.SENT, self._state_left())
        return True

    def _may_go_on(self, fetch: bool) -> bool:
        message = self.message
        if message.commented_at and (message.changed_state or message.action == Outgoing.Action.COMMENT):
            return self._end(Outgoing.State.SENT)
        # In this order, as the review within the first may overtake the message.
        wait = reason_to_wait(message, fetch=fetch)
        if reason := reason_to_drop(message):
            return self._end(Outgoing.State.DROPPED, reason)
        if wait:
            self._set(error=clean(wait), setbacks=0, due_at=_after(SECONDS_BETWEEN_LOOKS))
        return not wait

    def _resolve_doubt(self, snapshot: Snapshot, read_at: datetime) -> None:
        """A change of state that landed has been claimed by the sync."""
        message = self.message
        if message.in_doubt == Outgoing.Write.COMMENT and (comment := self._own_post(snapshot.comments)):
            self._record_comment(comment)
        elif message.in_doubt:
            self._await_settling(read_at)

    def _comment(self) -> None:
        message = self.message
        issue = Issue.objects.get(pk=self.issue.pk)
        if is_outdated(message.body, issue):
            self._set(body=compose(issue, message.action, message.marker))
        self._post_comment()

    def _state_is_due(self) -> bool:
        issue = Issue.objects.select_related("thread").get(pk=self.issue.pk)
        if self.message.action == Outgoing.Action.CLOSE:
            return issue.upstream_state == Issue.UpstreamState.OPEN
        return issue.upstream_state == Issue.UpstreamState.CLOSED and issue.thread.closed_by_us

    def _state_left(self) -> str:
        if self.message.action == Outgoing.Action.CLOSE:
            return "It was closed already."
        is_open = Issue.objects.get(pk=self.issue.pk).upstream_state == Issue.UpstreamState.OPEN
        return "It was open already." if is_open else "Left closed, as a person closed it."

    def _change_state(self) -> None:
        message = self.message
        state, reason = ("closed", "completed") if message.action == Outgoing.Action.CLOSE else ("open", "reopened")
        with self._in_doubt(Outgoing.Write.STATE):
            answer = self.client.write(
                UpstreamIssue, "PATCH", message, f"issues/{message.number}", state=state, state_reason=reason
            )
            if answer.state != state:
                raise Refused(f"GitHub left the issue {answer.state}: our account may lack the permission.")
        with editing_thread(self.issue) as (issue, thread):
            message.refresh_from_db()
            if message.in_doubt:  # unless another process's sync saw it first
                record_own_change(issue, thread, message)
        message.refresh_from_db()


class SingleWrite(AboutIssue):
    """A message that is one write and rests on no verdict: the answer to a comment, or a new issue."""

    def _step(self) -> bool:
        message = self.message
        read_at = timezone.now()
        if message.in_doubt:
            if self._has_landed():
                return self._end(Outgoing.State.SENT)
            self._await_settling(read_at)
        if message.commented_at:
            return self._end(Outgoing.State.SENT)
        issue = Issue.objects.select_related("project").get(pk=self.issue.pk)
        if issue.project.mode != message.mode:
            return self._end(Outgoing.State.DROPPED, f"The project's mode changed to {issue.project.mode}.")
        transport.wait_before_write()
        try:
            return self._post(issue)
        except Moved as error:  # no reading comes first here, so another try would go the same way
            raise Refused(str(error)) from error

    def _has_landed(self) -> bool:
        raise NotImplementedError

    def _post(self, issue: Issue) -> bool:
        raise NotImplementedError


class Reply(SingleWrite):
    def _has_landed(self) -> bool:
        address = Address(self.message.repository, self.message.number)
        if comment := self._own_post(read_comments(self.client, address)):
            self._record_comment(comment)
        return comment is not None

    def _post(self, issue: Issue) -> bool:
        self._post_comment()
        return True


class Filing(SingleWrite):
    def _has_landed(self) -> bool:
        repository, since = self.message.repository, f"{self.message.created_at - CLOCK_SKEW:%FT%TZ}"
        recent = self.client.read_all(
            UpstreamIssue, repository, f"/repos/{repository}/issues", state="all", since=since
        )
        if filed := self._own_post(sorted(recent, key=lambda upstream: upstream.number)):
            self._record_issue(filed)
        return filed is not None

    def _post(self, issue: Issue) -> bool:
        if issue.upstream_number or not issue.is_open:
            return self._end(Outgoing.State.DROPPED, "The issue was linked or closed meanwhile.")
        fields = {"title": for_outsiders(issue.title)[:256], "body": self.message.body}
        with self._in_doubt(Outgoing.Write.ISSUE):
            filed = self.client.write(UpstreamIssue, "POST", self.message, "issues", **fields)
        self._record_issue(filed)
        return True

    @transaction.atomic
    def _record_issue(self, filed: UpstreamIssue) -> None:
        message = self.message
        self._set(in_doubt="", number=filed.number, commented_at=timezone.now(), author=clean(filed.user.login, 200))
        issue = Issue.objects.select_for_update(no_key=True).get(pk=self.issue.pk)
        note(issue, f"Filed as {message.repository}#{filed.number}")
        try:
            if not issue.upstream_number:
                link_upstream(issue, message.repository, filed.number, "")
        except UserError as error:
            note(issue, f"Not linked: {error}")
