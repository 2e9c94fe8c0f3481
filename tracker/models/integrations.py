"""What is to be sent to GitHub and to webhooks, and what was last read from GitHub."""

from typing import Self

from django.db import models
from django.utils import timezone

from tracker.base.text import count
from tracker.models.addresses import Address
from tracker.models.projects import Project

ETAG_LENGTH = 200
DUPLICATE = "duplicate"  # a reason for a close


class OutgoingQuerySet(models.QuerySet["Outgoing"]):
    def of(self, project: Project) -> Self:
        return self.filter(models.Q(issue__project=project) | models.Q(pull__project=project))


class Outgoing(models.Model):
    """What Allclose tells upstream of one event of an issue, or of one step in the check of a pull request.

    For a close or reopen, that is a comment and perhaps a change of state.
    """

    class Action(models.TextChoices):
        COMMENT = "comment", "comment"
        CLOSE = "close", "comment and close"
        REOPEN = "reopen", "comment and reopen"
        FILE = "file", "file an issue"  # that a sweep drafted; its number is 0 until then
        REPLY = "reply", "reply"  # with the result of a try
        REPORT = "report", "comment or edit"  # a pull request's one comment
        STATUS = "status", "status"  # of a commit; the body is its description

    class State(models.TextChoices):
        DRY_RUN = "dry-run", "dry run"  # never sent
        PENDING = "pending", "pending"
        SENT = "sent", "sent"
        DROPPED = "dropped", "dropped"  # no longer true or wanted
        FAILED = "failed", "failed"  # GitHub refused it

    class Write(models.TextChoices):
        COMMENT = "comment"
        STATE = "state"
        ISSUE = "issue"
        EDIT = "edit"
        STATUS = "status"

    # It has either an issue and an event, or a pull request.
    issue = models.ForeignKey("Issue", models.CASCADE, null=True, related_name="outgoing")
    event = models.OneToOneField("Event", models.CASCADE, null=True, related_name="outgoing")
    pull = models.ForeignKey("PullRequest", models.CASCADE, null=True, related_name="outgoing")
    # The link and the mode that it was made under.
    repository = models.CharField(max_length=200)
    number = models.PositiveIntegerField()
    mode = models.CharField(max_length=8, choices=Project.Mode)
    action = models.CharField(max_length=8, choices=Action)
    body = models.TextField()
    marker = models.CharField(max_length=64)  # the body's hidden last line
    # For a status.
    commit = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=8, blank=True)  # pending, success, failure or error
    link = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=8, choices=State, db_index=True)
    error = models.TextField(blank=True)  # why it waits, was dropped, failed, or changed no state
    setbacks = models.PositiveIntegerField(default=0)  # from GitHub, in a row
    due_at = models.DateTimeField(default=timezone.now)

    # Stored before each write, and cleared once we know whether it landed. It may land until `settles_at`.
    in_doubt = models.CharField(max_length=8, choices=Write, blank=True)
    settles_at = models.DateTimeField(null=True)
    commented_at = models.DateTimeField(null=True)
    author = models.CharField(max_length=200, blank=True)  # the account that GitHub shows on the comment
    changed_state = models.BooleanField(default=False)

    objects = OutgoingQuerySet.as_manager()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        if self.commit:
            return f"status {self.status} for {self.commit[:10]} on {self.place}"
        return f"{self.get_action_display()} on {self.place}"

    @property
    def place(self) -> str:
        return f"{self.repository}#{self.number}" if self.number else self.repository

    def current_project(self) -> Project:
        whose = models.Q(pull_requests=self.pull_id) if self.pull_id else models.Q(issues=self.issue_id)
        return Project.objects.get(whose)

    def versions(self) -> OutgoingQuerySet:
        """The messages that set the same comment of a pull request, or the status of the same commit."""
        same = Outgoing.objects.filter(marker=self.marker, commit=self.commit, repository=self.repository)
        return same.filter(pull__project__pull_requests=self.pull_id)

    def goes_to_named_place(self) -> bool:
        """As things stand now. A reply goes to a pull request, which may be another issue's link."""
        project = self.current_project()
        links = project.issues.filter(upstream_repository__iexact=self.repository, upstream_number=self.number)
        return project.is_at(self.repository) or links.filter(linked_by_maintainer=True).exists()


class Thread(models.Model):
    """What was last read of an issue's upstream, so that each change there is acted on once."""

    issue = models.OneToOneField("Issue", models.CASCADE, related_name="thread")
    repository = models.CharField(max_length=200)
    number = models.PositiveIntegerField()
    imported = models.BooleanField(default=False)  # a mere link makes no cases

    # Raised by every change, so that a slow reading is never stored over a newer one.
    version = models.PositiveIntegerField(default=0)
    polled_at = models.DateTimeField(null=True)  # None makes a poll due at once
    asked_at = models.DateTimeField(null=True)  # when a poll last asked for it alone, and not for a list of changes
    etag = models.CharField(max_length=ETAG_LENGTH, blank=True)
    pull_etag = models.CharField(max_length=ETAG_LENGTH, blank=True)
    error = models.TextField(blank=True)

    title = models.CharField(max_length=300, blank=True)
    digests = models.JSONField(default=dict)  # of the description and of each comment
    turns = models.PositiveIntegerField(default=0)  # closes and reopens
    state_reason = models.CharField(max_length=40, blank=True)
    duplicate_of = models.CharField(max_length=220, blank=True)  # as OWNER/REPO#N, if whoever closed it said
    closed_by_us = models.BooleanField(default=False)

    @property
    def is_unread(self) -> bool:
        return not self.digests

    @property
    def is_duplicate(self) -> bool:
        return self.state_reason == DUPLICATE


class PullList(models.Model):
    """How far the pull requests of a project that checks them have been read."""

    project = models.OneToOneField("Project", models.CASCADE, related_name="pull_list")
    # The settings that it was read under.
    repository = models.CharField(max_length=200)
    branch = models.CharField(max_length=255)

    polled_at = models.DateTimeField(null=True)  # None makes a poll due at once
    read_until = models.DateTimeField(null=True)  # the newest change, by GitHub's clock; None before the first reading
    etag = models.CharField(max_length=ETAG_LENGTH, blank=True)
    error = models.TextField(blank=True)


class PullRequest(models.Model):
    """What was last read of a pull request to the project's branch, and what is still to be done about it."""

    class State(models.TextChoices):
        READY = "ready"
        DRAFT = "draft"
        CLOSED = "closed"  # or merged, or meant for another branch now

    project = models.ForeignKey("Project", models.CASCADE, related_name="pull_requests")
    repository = models.CharField(max_length=200)
    number = models.PositiveIntegerField()

    state = models.CharField(max_length=8, choices=State, default=State.CLOSED)
    head = models.CharField(max_length=64, blank=True)
    from_fork = models.BooleanField(default=True)
    updated_at = models.DateTimeField(null=True)  # by GitHub's clock
    has_news = models.BooleanField(default=False)  # its comments are to be read
    last_comment = models.BigIntegerField(default=0)  # the id of the newest that was read for commands

    # These four are about the head, and a push clears them.
    asked_by = models.CharField(max_length=200, blank=True)  # set while a check is due
    approved_by = models.CharField(max_length=200, blank=True)  # until that check has the approval
    was_misnamed = models.BooleanField(default=False)  # by someone who meant to approve it
    trial = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="pull_requests")

    comment_id = models.BigIntegerField(null=True)  # of our one comment

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "repository", "number"], name="one_row_per_pull")]

    def __str__(self) -> str:
        return str(self.address)

    @property
    def address(self) -> Address:
        return Address(self.repository, self.number)

    @property
    def ref(self) -> str:
        return f"refs/pull/{self.number}/head"

    @property
    def is_followed(self) -> bool:
        return self.project.check_pull_requests and self.project.is_at(self.repository)


class BulkImport(models.Model):
    """The import of a repository's issues. It is stored after each step, so that any process can go on with it."""

    class State(models.TextChoices):
        RUNNING = "running"
        DONE = "done"
        STOPPED = "stopped"  # by a person
        FAILED = "failed"  # GitHub refused the list

    project = models.ForeignKey("Project", models.CASCADE, related_name="bulk_imports")
    repository = models.CharField(max_length=200)
    labels = models.JSONField(default=list)  # an issue must have them all
    search = models.TextField(blank=True)
    again = models.BooleanField(default=False)  # read those that are here already, too
    actor = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=8, choices=State, default=State.RUNNING)
    error = models.TextField(blank=True)  # why it waits, or failed
    setbacks = models.PositiveIntegerField(default=0)  # from GitHub, in a row
    due_at = models.DateTimeField(default=timezone.now)
    held_until = models.DateTimeField(default=timezone.now)  # by the process that is taking a step

    next_page = models.TextField(blank=True)  # of the list; empty once it has all been read
    numbers = models.JSONField(default=list)  # upstream's, as listed so far
    done = models.PositiveIntegerField(default=0)  # how many of them, from the first
    known = models.PositiveIntegerField(default=0)  # of those, how many were here already
    failures = models.JSONField(default=list)  # a sentence for each that could not be imported

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return " ".join([self.repository, *(f'label:"{label}"' for label in self.labels), self.search]).strip()

    @property
    def is_running(self) -> bool:
        return self.state == self.State.RUNNING

    @property
    def total(self) -> int:
        return len(self.numbers)

    @property
    def imported(self) -> int:
        return self.done - self.known - len(self.failures)

    @property
    def progress(self) -> str:
        """In a sentence, which leaves out `error` and `failures`."""
        if self.next_page:
            return f"{count(self.total, 'issue')} listed{' so far' if self.is_running else ', and none imported'}."
        if not self.total:
            return "No issue matches."
        others = {"already here": self.known, "failed": len(self.failures), "to go": self.total - self.done}
        rest = "".join(f", {number:,} {words}" for words, number in others.items() if number)
        return f"{self.imported:,} of {count(self.total, 'issue')} imported{rest}."


class Quota(models.Model):
    """One row, through which all processes keep to GitHub's rate limits."""

    paused_until = models.DateTimeField(null=True)
    pause_seconds = models.FloatField(default=0)
    written_at = models.DateTimeField(null=True)


class Notice(models.Model):
    """A close or reopen that a project's webhook has yet to hear of. Sending it, or giving up, deletes it."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="notices")
    text = models.TextField()  # in Slack's markup
    created_at = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
