"""Sends a commit's status, or the text of a pull request's one comment. Of each, only the newest version is sent.

A version waits until the one before it can no longer land, so an old one never comes to stand over a new one.
"""

from django.db import transaction
from django.utils import timezone

from tracker.base.text import clean
from tracker.integrations.github import transport
from tracker.integrations.github.client import Client
from tracker.integrations.github.delivery import Delivery
from tracker.integrations.github.errors import Moved, Refused, Unnamed
from tracker.integrations.github.payloads import Comment, CommitStatus
from tracker.integrations.github.reading import read_comments
from tracker.models import Outgoing, Project, PullRequest

OPTED_OUT = "The project no longer checks this repository's pull requests."


class AboutPull(Delivery):
    def __init__(self, client: Client, message: Outgoing) -> None:
        super().__init__(client, message)
        self.pull = PullRequest.objects.select_related("project").get(outgoing=message)

    def _step(self) -> bool:
        if self.message.in_doubt:
            self._resolve_doubt()
        if reason := self._reason_to_drop():
            return self._end(Outgoing.State.DROPPED, reason)
        transport.wait_before_write()
        try:
            self._write()
        except Moved as error:  # another try would go the same way
            raise Refused(str(error)) from error
        self._set(in_doubt="", setbacks=0)
        return self._end(Outgoing.State.SENT)

    def _reason_to_drop(self) -> str:
        if self.pull.project.mode == Project.Mode.DRY_RUN:
            return f"The project's mode changed to {Project.Mode.DRY_RUN}."
        if not (self.pull.is_followed or self._corrects_an_earlier_one()):
            return OPTED_OUT
        if self.message.versions().filter(pk__gt=self.message.pk).exists():
            return "Overtaken by a newer one."
        return ""

    def _corrects_an_earlier_one(self) -> bool:
        """One that has landed, or may have. Opting out would otherwise leave a status pending for ever."""
        earlier = self.message.versions().filter(pk__lt=self.message.pk)
        return earlier.exclude(settles_at=None).exclude(state=Outgoing.State.FAILED).exists()

    def _resolve_doubt(self) -> None:
        """To set a status or a text twice does no harm."""
        self._await_settling(timezone.now())

    def _write(self) -> None:
        raise NotImplementedError


class StatusPost(AboutPull):
    def _write(self) -> None:
        message = self.message
        fields = {"state": message.status, "description": message.body, "context": f"allclose/{self.pull.project}"}
        link = {"target_url": message.link} if message.link else {}
        with self._in_doubt(Outgoing.Write.STATUS):
            self.client.write(CommitStatus, "POST", message, f"statuses/{message.commit}", **fields, **link)


class CommentEdit(AboutPull):
    """Edits the comment, or posts it if there is none."""

    def _resolve_doubt(self) -> None:
        read_at = timezone.now()
        if self.message.in_doubt == Outgoing.Write.COMMENT and (comment := self._find()):
            self._record(comment)
        else:
            self._await_settling(read_at)

    def _write(self) -> None:
        if self.pull.comment_id:
            try:
                return self._edit(self.pull.comment_id)
            except Refused as error:
                if not error.is_missing:
                    raise
            transport.wait_before_write()
        # It was deleted, or never made, or made after the backup that this database came from.
        if comment := self._find():
            self._remember(comment)
            return self._edit(comment.id)
        if not self.pull.is_followed:
            raise Unnamed(OPTED_OUT)
        message = self.message
        with self._in_doubt(Outgoing.Write.COMMENT):
            posted = self.client.write(Comment, "POST", message, f"issues/{message.number}/comments", body=message.body)
        return self._record(posted)

    def _edit(self, comment_id: int) -> None:
        with self._in_doubt(Outgoing.Write.EDIT):
            self.client.write(Comment, "PATCH", self.message, f"issues/comments/{comment_id}", body=self.message.body)

    def _find(self) -> Comment | None:
        """Anyone can paste the marker, and the owner of a personal token may quote our comment."""
        message = self.message
        comments = read_comments(self.client, self.pull.address)
        marked = [each for each in comments if each.body.rstrip().endswith(f"\n{message.marker}")]
        if not marked:
            return None
        authors = {self.client.credentials.login(message.repository)} - {""}
        if authors := authors or set(message.versions().exclude(author="").values_list("author", flat=True)):
            return next((each for each in marked if each.user.login in authors), None)
        return next((each for each in marked if each.body.split() == message.body.split()), None)

    @transaction.atomic
    def _record(self, comment: Comment) -> None:
        self._set(in_doubt="", commented_at=timezone.now(), author=clean(comment.user.login, 200))
        self._remember(comment)

    def _remember(self, comment: Comment) -> None:
        self.pull.comment_id = comment.id
        self.pull.save(update_fields=["comment_id"])
