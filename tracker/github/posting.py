"""Messages that are one write and no decision: a new issue, or the answer to a comment. Exactly once, too."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from tracker.actions.issues import link_upstream
from tracker.errors import UserError
from tracker.github import pacing
from tracker.github.addresses import Address
from tracker.github.client import Client
from tracker.github.delivery import Delivery
from tracker.github.errors import Moved, Refused
from tracker.github.history import note
from tracker.github.payloads import Comment, UpstreamIssue
from tracker.masking.known import for_outsiders
from tracker.models import Issue, Outgoing
from tracker.text import clean

CLOCK_SKEW = timedelta(hours=1)


class Posting(Delivery):
    def _step(self) -> bool:
        message = self.message
        read_at = timezone.now()
        if message.in_doubt:
            if self._has_landed():
                return self._end(Outgoing.State.SENT)
            self._await_settling(read_at)
        if message.commented_at:
            return self._end(Outgoing.State.SENT)
        issue = Issue.objects.select_related("project").get(pk=message.issue_id)
        if issue.project.mode != message.mode:
            return self._end(Outgoing.State.DROPPED, f"The project's mode changed to {issue.project.mode}.")
        pacing.await_turn_to_write()
        try:
            return self._post(issue)
        except Moved as error:  # no reading comes first here, so another try would go the same way
            raise Refused(str(error)) from error

    def _has_landed(self) -> bool:
        raise NotImplementedError

    def _post(self, issue: Issue) -> bool:
        raise NotImplementedError


class Reply(Posting):
    def _has_landed(self) -> bool:
        address = Address(self.message.repository, self.message.number)
        comments = self.client.read_all(Comment, address.repository, f"{address.path}/comments")
        if comment := self._own_post(list(comments)):
            self._record_comment(comment)
        return comment is not None

    def _post(self, issue: Issue) -> bool:
        self._post_comment()
        return True


class Filing(Posting):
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
        issue = Issue.objects.select_for_update(no_key=True).get(pk=message.issue_id)
        note(issue, f"Filed as {message.repository}#{filed.number}")
        try:
            if not issue.upstream_number:
                link_upstream(issue, message.repository, filed.number, "")
        except UserError as error:
            note(issue, f"Not linked: {error}")


def delivery_of(client: Client, message: Outgoing) -> Delivery:
    kinds: dict[str, type[Delivery]] = {Outgoing.Action.FILE: Filing, Outgoing.Action.REPLY: Reply}
    return kinds.get(message.action, Delivery)(client, message)
