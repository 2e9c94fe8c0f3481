from datetime import datetime

from django.db import models

from tracker.models.environment import Environment

DEFAULT_TIMEOUT = 600.0


class Case(models.Model):
    """A failing test of an issue."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="cases")
    name = models.CharField(max_length=500)
    reported = models.JSONField(default=dict, blank=True)  # the failure as `allclose parse` gives it
    accepted_failures = models.JSONField(default=list, blank=True)  # other ways of failing that a person calls the bug
    known_bad = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")
    required_environments = models.ManyToManyField(Environment, blank=True)  # none means where it failed
    waived = models.BooleanField(default=False)

    reproducer = models.ForeignKey("Reproducer", models.PROTECT, null=True, blank=True, related_name="cases")
    approved = models.BooleanField(default=False)
    timeout = models.FloatField(default=DEFAULT_TIMEOUT)
    expect = models.TextField(blank=True)
    # None lets each assertion of a script keep its own.
    rtol = models.FloatField(null=True, blank=True)
    atol = models.FloatField(null=True, blank=True)
    first_tolerance = models.JSONField(null=True, blank=True)  # [rtol, atol] before a person first changed it

    # Only runs of the current epoch are evidence. A new reproducer or tolerance starts the next.
    epoch = models.PositiveIntegerField(default=0)
    # What was inconclusive or over budget before this time gets another chance.
    rechecked_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    moved_at = models.DateTimeField(null=True, blank=True)  # from another issue

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["issue", "name"], name="one_case_per_name")]
        indexes = [models.Index(fields=["epoch"], name="cases_by_epoch")]

    def __str__(self) -> str:
        return self.name

    @property
    def added_at(self) -> datetime:
        return self.moved_at or self.created_at

    @property
    def is_runnable(self) -> bool:
        return self.approved and self.reproducer is not None and not self.reproducer.needs_reference
