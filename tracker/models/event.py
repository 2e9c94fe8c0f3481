from django.db import models
from django.utils import timezone


class Event(models.Model):
    """A line of an issue's history."""

    class Kind(models.TextChoices):
        OPENED = "opened"
        CLOSED = "closed"
        REOPENED = "reopened"
        FAILING = "failing"
        FAILING_DIFFERENTLY = "failing_differently"
        REGRESSED = "regressed"
        WORSE = "worse"
        BETTER = "better"
        FIXED = "fixed"  # one case on one environment
        BISECTED = "bisected"
        CHANGED = "changed"  # by a person
        TRIED = "tried"  # an unmerged commit
        NOTE = "note"
        UPSTREAM = "upstream"

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="events")
    kind = models.CharField(max_length=20, choices=Kind)
    text = models.TextField()
    actor = models.CharField(max_length=200, blank=True)  # empty when Allclose itself acted
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="events")
    revision = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="events")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["kind", "created_at"], name="events_by_kind"),
            models.Index(fields=["issue", "created_at"], name="events_by_time"),
        ]

    def __str__(self) -> str:
        return self.text
