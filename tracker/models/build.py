from django.db import models


class Build(models.Model):
    """The latest attempt to build or install a revision for an environment."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="builds")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="builds")
    succeeded = models.BooleanField()
    for_probe = models.BooleanField(default=False)  # these count against the project's daily budget
    log = models.TextField(blank=True)
    seconds = models.FloatField(default=0)
    finished_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["revision", "environment"], name="one_build_per_environment")]
        indexes = [models.Index(fields=["environment"], condition=models.Q(succeeded=False), name="failed_builds")]
