from django.db import models


class BulkChange(models.Model):
    """One change made to many issues, kept so that it can be undone."""

    kind = models.CharField(max_length=12)  # an actions.triage.Change
    value = models.CharField(max_length=150, blank=True)
    steps = models.JSONField(default=list)  # [issue id, before, after] for each issue that it changed
    actor = models.CharField(max_length=200)
    created_at = models.DateTimeField(auto_now_add=True)
