from django.db import models


class Quota(models.Model):
    """One row, through which all processes keep to GitHub's rate limits."""

    paused_until = models.DateTimeField(null=True)
    pause_seconds = models.FloatField(default=0)
    written_at = models.DateTimeField(null=True)
