import uuid
from typing import TYPE_CHECKING

from django.db import models

from tracker.models.fields import choices
from tracker.policy.terms import Purpose

if TYPE_CHECKING:
    from tracker.models import Case, Errand


class Lease(models.Model):
    """A runner's hold on a batch of jobs. It lapses unless the runner keeps reporting."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    runner = models.ForeignKey("Runner", models.CASCADE, related_name="leases")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="leases")
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()


class Job(models.Model):
    """A run of a case, or an errand, that is due. Storing its result deletes it."""

    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="jobs")
    errand = models.OneToOneField("Errand", models.CASCADE, null=True, related_name="job")
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="jobs")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="jobs")
    tests_from = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # if not its own
    original = models.ForeignKey("Run", models.CASCADE, null=True, related_name="+")  # whose terms it repeats
    built_after = models.DateTimeField(null=True)  # an older build will not do
    purpose = models.CharField(max_length=12, choices=choices(Purpose))
    seed = models.BigIntegerField()
    likely_seconds = models.FloatField()
    rank = models.DateTimeField()  # earliest first: the time it was queued, put back by how little it matters
    lease = models.ForeignKey(Lease, models.SET_NULL, null=True, related_name="jobs")
    leases_lost = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["environment", "rank"]), models.Index(fields=["purpose"])]

    @property
    def subject(self) -> "Case | Errand":
        """What holds the reproducer and its terms."""
        subject = self.errand if self.errand_id else self.case
        assert subject is not None
        return subject
