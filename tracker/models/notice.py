from django.db import models
from django.utils import timezone


class Notice(models.Model):
    """A close or reopen that a project's webhook has yet to hear of. Sending it, or giving up, deletes it."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="notices")
    text = models.TextField()  # in Slack's markup
    created_at = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
