from datetime import timedelta

from django.db import models
from django.utils import timezone

from workers.protocol import HEARTBEAT_SECONDS

SILENCE = timedelta(seconds=3 * HEARTBEAT_SECONDS)  # after which a runner is taken for dead


class Runner(models.Model):
    """A process that claims and runs jobs."""

    name = models.CharField(max_length=200, unique=True)
    slots = models.PositiveIntegerField(default=1)
    devices = models.JSONField(default=list)
    confinement = models.JSONField(default=dict)  # as protocol.Confinement; empty if it has not said
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name

    @property
    def is_live(self) -> bool:
        return timezone.now() - self.seen_at < SILENCE


class Offer(models.Model):
    """A runner serves an environment."""

    runner = models.ForeignKey(Runner, models.CASCADE, related_name="offers")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="offers")
    out_of_service = models.TextField(blank=True)  # why, while its probe fails

    class Meta:
        constraints = [models.UniqueConstraint(fields=["runner", "environment"], name="one_offer_per_environment")]
