"""What `allclose changes` stores besides its runs."""

from django.db import models
from django.utils import timezone


class Comparison(models.Model):
    """A person's wish that whatever two revisions lack be run. It is deleted when nothing more would help."""

    older = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    newer = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    asked_at = models.DateTimeField(default=timezone.now)
    rounds = models.PositiveIntegerField(default=0)  # of jobs, so that two processes cannot both queue the next

    class Meta:
        constraints = [models.UniqueConstraint(fields=["older", "newer"], name="one_comparison_per_pair")]


class Offshoot(models.Model):
    """A commit off the branch that a maintainer has let run, such as a tag on a release branch."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="offshoots")
    name = models.CharField(max_length=255)  # as it was asked for
    base = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")  # the branch's newest in it
