from django.db import models

from tracker.models.case import DEFAULT_TIMEOUT


class Errand(models.Model):
    """A reproducer run once for some other end than closing. It shares the queue, but its result is never evidence."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="errands")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="errands")
    reproducer = models.ForeignKey("Reproducer", models.PROTECT, related_name="errands")
    rtol = models.FloatField(null=True)
    atol = models.FloatField(null=True)
    timeout = models.FloatField(default=DEFAULT_TIMEOUT)
    expect = models.TextField(blank=True)
    is_experiment = models.BooleanField(default=False)

    outcome = models.CharField(max_length=12, blank=True)  # empty until it has run
    result = models.JSONField(null=True)  # as protocol.Result
    finished_at = models.DateTimeField(null=True)
