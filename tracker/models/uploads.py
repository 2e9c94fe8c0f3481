"""Logs that CI has sent, their results for unmerged commits, and the inbox of failures that belong to no case."""

from django.db import models
from django.utils import timezone

from tracker.models.fields import FigureField
from workers.protocol import FAILURES


class Upload(models.Model):
    """A log or JUnit XML that CI sent, for one revision and environment."""

    # What was tested. For an unmerged commit, the branch's head at the time, with which it is compared.
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="uploads")
    # The commit that was tested instead, or the pull request's head if CI merged it. It stays so once that is merged.
    unmerged = models.CharField(max_length=100, blank=True, default="", db_index=True)
    pull = models.PositiveIntegerField(null=True)
    base = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")  # the newest that it holds
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="uploads")
    digest = models.CharField(max_length=64)  # of the text, however it was saved
    source = models.CharField(max_length=300)  # the file's name
    actor = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["revision", "environment", "digest"], condition=models.Q(unmerged=""), name="one_upload_per_log"
            )
        ]

    def __str__(self) -> str:
        return self.source


class UploadText(models.Model):
    """The original text, for a better parser to read again. Apart from its upload, so that no join drags it along."""

    upload = models.OneToOneField(Upload, models.CASCADE, primary_key=True, related_name="text")
    gzipped = models.BinaryField()


class UnmergedResult(models.Model):
    """How a test went in CI on an unmerged commit, against the branch. It is no run, so nothing can rest on it."""

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="results")
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="+")
    test = models.CharField(max_length=500)
    outcome = models.CharField(max_length=12)
    mismatch_percent = FigureField(null=True)
    max_abs_diff = FigureField(null=True)
    log = models.TextField(blank=True)

    before_outcome = models.CharField(max_length=12, blank=True)  # empty if the branch has no result of the case
    before_percent = FigureField(null=True)
    before_diff = FigureField(null=True)
    change = models.CharField(max_length=12)
    caveat = models.CharField(max_length=200, blank=True)

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.case.name if self.case else self.test

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES


class InboxGroup(models.Model):
    """Like failures from CI that no case knows. It goes once a person has put them in an issue."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="inbox")
    family = models.CharField(max_length=200)
    operator = models.CharField(max_length=40, blank=True)
    kind = models.CharField(max_length=12)
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()
    dismissed_by = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "family", "operator", "kind"], name="one_group_per_likeness")
        ]

    def __str__(self) -> str:
        where = "" if self.operator in self.family.lower().replace("_", "") else f" ({self.operator})"
        return f"{self.family}{where}: {self.kind}"


class InboxTest(models.Model):
    group = models.ForeignKey(InboxGroup, models.CASCADE, related_name="tests")
    name = models.CharField(max_length=500)
    uploads = models.ManyToManyField(Upload, related_name="+")  # each in which it failed
    latest = models.ForeignKey("Upload", models.CASCADE, related_name="+")
    failure = models.JSONField()  # in the latest, as `allclose parse` gives it
    passed_at = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")  # there, since the latest

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name
