from django.db import models
from django.utils import timezone

from tracker.models.project import Project


class Outgoing(models.Model):
    """What Allclose tells upstream of one event. For a close or reopen: a comment, and perhaps a change of state."""

    class Action(models.TextChoices):
        COMMENT = "comment", "comment"
        CLOSE = "close", "comment and close"
        REOPEN = "reopen", "comment and reopen"
        FILE = "file", "file an issue"  # that a sweep drafted; its number is 0 until then
        REPLY = "reply", "reply"  # with the result of a trial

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

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="outgoing")
    event = models.OneToOneField("Event", models.CASCADE, related_name="outgoing")
    # The link and the mode that it was made under.
    repository = models.CharField(max_length=200)
    number = models.PositiveIntegerField()
    mode = models.CharField(max_length=8, choices=Project.Mode)
    action = models.CharField(max_length=8, choices=Action)
    body = models.TextField()
    marker = models.CharField(max_length=64)  # the body's hidden last line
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

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.get_action_display()} on {self.place}"

    @property
    def place(self) -> str:
        return f"{self.repository}#{self.number}" if self.number else self.repository

    def goes_to_named_place(self) -> bool:
        """As things stand now. A reply goes to a pull request, which may be another issue's link."""
        project = Project.objects.get(issues=self.issue_id)
        links = project.issues.filter(upstream_repository__iexact=self.repository, upstream_number=self.number)
        return project.is_at(self.repository) or links.filter(linked_by_maintainer=True).exists()
