from typing import TYPE_CHECKING

from django.db import models

from tracker.models.fields import choices
from tracker.policy.terms import PASSING, Status

if TYPE_CHECKING:
    from tracker.models import Revision


class Standing(models.Model):
    """Where a case stands on an environment, as of its issue's last review."""

    case = models.ForeignKey("Case", models.CASCADE, related_name="standings")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="standings")
    status = models.CharField(max_length=20, choices=choices(Status), default=Status.UNTESTED)
    required = models.BooleanField(default=True)
    flaky = models.BooleanField(default=False)
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")  # the telling one at the head
    outcome = models.CharField(max_length=12, blank=True)  # of `run`, so that a filter need not visit millions
    # The revision that gave no evidence though some is needed from it, to be tried again later.
    stalled_on = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    fixed_from = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    fixed_by = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    broken_by = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")

    # What the history last said, so that it tells of each change once.
    told_status = models.CharField(max_length=20, blank=True)
    told_run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["case", "environment"], name="one_standing_per_environment")]

    @property
    def proven_fix(self) -> "Revision | None":
        """While the status is `unproven`, `fixed_by` is only where the passes begin."""
        return self.fixed_by if self.status == Status.FIXED else None

    @property
    def passes(self) -> bool:
        return self.status in PASSING
