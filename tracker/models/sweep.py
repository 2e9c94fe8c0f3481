from django.db import models
from django.utils import timezone


class Sweep(models.Model):
    """ONNX's conformance suite, run once on one revision and environment."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="sweeps")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="sweeps")
    match = models.TextField(blank=True)  # a regular expression that narrows it to some tests
    actor = models.CharField(max_length=200, blank=True)  # empty when a new revision brought it on
    onnx_version = models.CharField(max_length=32, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)  # why some tests, or all, gave no evidence

    # Each of these holds the counts of sweeps.tally.Tally.
    total = models.JSONField(default=list)
    operators = models.JSONField(default=dict)
    outcomes = models.JSONField(null=True)  # tests' names by outcome, kept for the latest few sweeps only

    BULKY = ("operators", "outcomes")

    def __str__(self) -> str:
        return f"{self.revision} on {self.environment}"


class SweptTest(models.Model):
    """A test of a sweep that is under way. Finishing the sweep deletes it, with its errand."""

    sweep = models.ForeignKey(Sweep, models.CASCADE, related_name="tests")
    errand = models.OneToOneField("Errand", models.CASCADE, related_name="swept")
    name = models.CharField(max_length=255)
    operator = models.CharField(max_length=255)


class DraftIssue(models.Model):
    """Untracked conformance tests that fail alike, for a person to accept as an issue or to dismiss."""

    class Stage(models.TextChoices):
        OPEN = "open"
        ACCEPTED = "accepted"
        DISMISSED = "dismissed"

    project = models.ForeignKey("Project", models.CASCADE, related_name="drafts")
    operator = models.CharField(max_length=255)
    diagnosis = models.CharField(max_length=40)  # or the outcome, of a failure that has none
    title = models.CharField(max_length=300)
    failures = models.JSONField(default=list)  # as sweeps.grouping.Failure
    state = models.CharField(max_length=10, choices=Stage, default=Stage.OPEN)
    decided_by = models.CharField(max_length=200, blank=True)
    issue = models.ForeignKey("Issue", models.SET_NULL, null=True, related_name="+")
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name = "draft"
        constraints = [
            models.UniqueConstraint(
                fields=["project", "operator", "diagnosis"],
                condition=~models.Q(state="accepted"),
                name="one_draft_per_group",
            )
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def tests(self) -> list[str]:
        return sorted({failure["test"] for failure in self.failures})
