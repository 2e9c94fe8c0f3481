from django.db import models
from django.utils import timezone


class Trial(models.Model):
    """An issue's cases, run on one unmerged commit and on the branch's head. Never evidence."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="trials")
    ref = models.CharField(max_length=255)  # as it was asked for
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="trials")
    asked_by = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)
    # The pull request whose comment asked for it, and which is told the result.
    pull_repository = models.CharField(max_length=200, blank=True)
    pull_number = models.PositiveIntegerField(null=True)

    approved_by = models.CharField(max_length=200, blank=True)
    base = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # the head when it was approved
    finished_at = models.DateTimeField(null=True)
    summary = models.CharField(max_length=300, blank=True)

    def __str__(self) -> str:
        return str(self.revision) if self.revision.name.startswith(self.ref) else f"{self.ref} at {self.revision}"

    @property
    def state(self) -> str:
        return "finished" if self.finished_at else "running" if self.base_id else "waiting"


class TriedCase(models.Model):
    """One case of a trial, on the environment of its two errands."""

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="tried")
    case = models.ForeignKey("Case", models.CASCADE, related_name="+")
    before = models.OneToOneField("Errand", models.CASCADE, related_name="tried_before")
    after = models.OneToOneField("Errand", models.CASCADE, related_name="tried_after")
