from django.db import models


class Thread(models.Model):
    """What was last read of an issue's upstream, so that each change there is acted on once."""

    issue = models.OneToOneField("Issue", models.CASCADE, related_name="thread")
    repository = models.CharField(max_length=200)
    number = models.PositiveIntegerField()
    imported = models.BooleanField(default=False)  # a mere link makes no cases

    # Raised by every change, so that a slow reading is never stored over a newer one.
    version = models.PositiveIntegerField(default=0)
    polled_at = models.DateTimeField(null=True)  # None makes a poll due at once
    etag = models.CharField(max_length=200, blank=True)
    error = models.TextField(blank=True)

    title = models.CharField(max_length=300, blank=True)
    digests = models.JSONField(default=dict)  # of the description and of each comment
    turns = models.PositiveIntegerField(default=0)  # closes and reopens
    state_reason = models.CharField(max_length=40, blank=True)
    closed_by_us = models.BooleanField(default=False)

    @property
    def is_unread(self) -> bool:
        return not self.digests
