"""Sweeps and their drafts, tries, and experiments. None of these is evidence."""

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

    # Each of these holds the counts of investigations.sweeps.Tally.
    total = models.JSONField(default=list)
    operators = models.JSONField(default=dict)
    outcomes = models.JSONField(null=True)  # tests' names by outcome, kept for the latest few sweeps only

    BULKY = ("operators", "outcomes")

    def __str__(self) -> str:
        return f"{self.revision} on {self.environment}"


class SweptTest(models.Model):
    """A test of a sweep that is under way. Finishing the sweep deletes it, with its ad hoc run."""

    sweep = models.ForeignKey(Sweep, models.CASCADE, related_name="tests")
    adhoc_run = models.OneToOneField("AdhocRun", models.CASCADE, related_name="swept")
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
    failures = models.JSONField(default=list)  # as investigations.grouping.Failure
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


class Trial(models.Model):
    """Cases, run on the branch's head and on its merge with one commit: a project's in a check, an issue's in a try."""

    class Verdict(models.TextChoices):
        PASSED = "passed"
        BROKE = "broke"
        ERROR = "error"
        CANCELLED = "cancelled"

    project = models.ForeignKey("Project", models.CASCADE, related_name="trials")
    issue = models.ForeignKey("Issue", models.CASCADE, null=True, related_name="trials")  # None for a check
    ref = models.CharField(max_length=255)  # as it was asked for
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="trials")
    asked_by = models.CharField(max_length=200)
    askers = models.PositiveIntegerField(default=1)  # who still wait for it
    created_at = models.DateTimeField(default=timezone.now)
    # The pull request that is told the result.
    pull_repository = models.CharField(max_length=200, blank=True)
    pull_number = models.PositiveIntegerField(null=True)

    approved_by = models.CharField(max_length=200, blank=True)
    base = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # the head when it was approved
    merge = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # which may be either of those
    started_at = models.DateTimeField(null=True)
    stalled_at = models.DateTimeField(null=True)  # since when all its jobs have lacked a runner
    finished_at = models.DateTimeField(null=True)
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    problem = models.TextField(blank=True)  # behind the verdict `error`; it may quote a log
    summary = models.CharField(max_length=300, blank=True)

    def __str__(self) -> str:
        return str(self.revision) if self.revision.name.startswith(self.ref) else f"{self.ref} at {self.revision}"

    @property
    def state(self) -> str:
        return "finished" if self.finished_at else "running" if self.base_id else "waiting"


class TriedCase(models.Model):
    """One case of a trial, on one environment. Once it has its change, it keeps one ad hoc run of each side."""

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="tried")
    case = models.ForeignKey("Case", models.CASCADE, related_name="+")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="+")
    seed = models.BigIntegerField(default=0)  # of each side's first run; the next ones count up from it
    old_tests = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # the head is held to them

    # As in policy.sides.Finding.
    change = models.CharField(max_length=12, blank=True)
    caveat = models.TextField(blank=True)
    test_changed = models.BooleanField(default=False)


class Experiment(models.Model):
    """The search for the cause of one failure of an ONNX case. It stands for every run that fails in the same way."""

    case = models.ForeignKey("Case", models.CASCADE, related_name="experiments")
    run = models.OneToOneField("Run", models.CASCADE, related_name="+")  # that showed the failure
    failure = models.CharField(max_length=300)  # see review.findings.failure_key
    adhoc_run = models.OneToOneField("AdhocRun", models.CASCADE, related_name="experiment")

    label = models.CharField(max_length=40, blank=True)  # empty until the failure has been reproduced and studied
    findings = models.JSONField(default=dict)  # as protocol.Findings, without the minimal model's bytes
    minimal = models.ForeignKey("Reproducer", models.PROTECT, null=True, related_name="+")
    tracked_as = models.ForeignKey("Case", models.SET_NULL, null=True, related_name="+")  # the minimal model's own case

    class Meta:
        ordering = ["id"]
