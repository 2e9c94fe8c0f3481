"""A case, its reproducer, and its status on each environment."""

from datetime import datetime
from typing import TYPE_CHECKING

from django.db import models

from tracker.base.model_setup import written_against
from tracker.models.blobs import Blob
from tracker.models.fields import choices
from tracker.models.projects import Environment
from tracker.policy.evidence import WRONG_VALUES, signatures
from tracker.policy.types import PASSING, Status
from workers.protocol import Against, ReproducerKind

if TYPE_CHECKING:
    from tracker.models import Revision

DEFAULT_TIMEOUT = 600.0


class Reproducer(models.Model):
    kind = models.CharField(max_length=8, choices=choices(ReproducerKind))
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="+")
    size = models.BigIntegerField()
    command = models.TextField(blank=True)  # the content, when it is a command
    operators = models.TextField(blank=True)  # of a model, as " Add Relu ", so that one can be searched for
    origin = models.CharField(max_length=300, blank=True)  # where the expected outputs came from
    against = models.JSONField(null=True, blank=True)  # as protocol.Against; None for its own outputs or onnx's
    by_maintainer = models.BooleanField(default=False)  # any other, approved or not, runs with no network

    # A model with no expected outputs never runs. A runner makes it whole, and that one comes with tolerances.
    needs_reference = models.BooleanField(default=False)
    completed = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    rtol = models.FloatField(null=True, blank=True)
    atol = models.FloatField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "blob"], name="one_reproducer_per_content")]

    @property
    def whole_size(self) -> int:
        """With a model's large files, which its bundle only names."""
        large = self.attachments.all() if self.kind == ReproducerKind.ONNX else ()
        return self.size + sum(file.size for file in large)

    @property
    def against_text(self) -> str | None:
        """As `--against` names it."""
        return written_against(Against.model_validate(self.against)) if self.against else None


class Attachment(models.Model):
    """A file that lies beside a script when it runs, or a large one of a model. The reproducer names it by digest."""

    reproducer = models.ForeignKey(Reproducer, models.CASCADE, related_name="attachments")
    path = models.TextField()
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="+")
    size = models.BigIntegerField()

    class Meta:
        ordering = ["id"]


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
    # The digest of the script or model that was found in a report. It stays if a person edits the reproducer.
    found = models.CharField(max_length=64, blank=True)
    timeout = models.FloatField(default=DEFAULT_TIMEOUT)
    expect = models.TextField(blank=True)
    # None lets each assertion of a script keep its own.
    rtol = models.FloatField(null=True, blank=True)
    atol = models.FloatField(null=True, blank=True)
    criteria = models.JSONField(null=True, blank=True)  # as protocol.Criteria
    first_tolerance = models.JSONField(null=True, blank=True)  # a policy Tolerance, before a person changed it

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
    def reported_bug(self) -> frozenset[str]:
        """The signatures that its report gives the bug. Empty if it has to be presumed from the runs."""
        bug = signatures(self.reported.get("kind") or "", self.reported.get("error_type") or "")
        # A stranger's script fails in many ways that are not what they reported.
        return WRONG_VALUES if self.found and (not bug or bug & WRONG_VALUES) else bug

    @property
    def against(self) -> Against | None:
        """What made its expected outputs, unless it brought them or has those of onnx's evaluator."""
        stored = self.reproducer and self.reproducer.against
        return Against.model_validate(stored) if stored else None

    @property
    def is_whole_model(self) -> bool:
        """Whether it is judged as models are, and not as single operators."""
        return bool(self.criteria or (self.reproducer and self.reproducer.against))

    @property
    def awaits_reference(self) -> bool:
        return self.approved and self.reproducer is not None and self.reproducer.needs_reference

    @property
    def is_runnable(self) -> bool:
        return self.approved and self.reproducer is not None and not self.reproducer.needs_reference


class CaseStatus(models.Model):
    """What a case's runs on one environment add up to, as of its issue's last review."""

    case = models.ForeignKey("Case", models.CASCADE, related_name="statuses")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="statuses")
    status = models.CharField(max_length=20, choices=choices(Status), default=Status.UNTESTED)
    required = models.BooleanField(default=True)
    flaky = models.BooleanField(default=False)
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")  # the one shown for the head
    outcome = models.CharField(max_length=12, blank=True)  # of `run`, so that a filter need not visit millions
    # The revision that gave no evidence though some is needed from it, to be tried again later.
    stalled_on = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    fixed_from = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    fixed_by = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    broken_by = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    reproduced = models.BooleanField(default=False, db_default=False)  # some revision has shown the bug
    # How many more results like the head's must come before such a run is redundant.
    repeats_to_keep = models.PositiveIntegerField(default=0, db_default=0)

    # What the history last said, so that each change gets one event.
    told_status = models.CharField(max_length=20, blank=True)
    told_run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["case", "environment"], name="one_status_per_environment")]

    @property
    def proven_fix(self) -> "Revision | None":
        """While the status is `unproven`, `fixed_by` is only where the passes begin."""
        return self.fixed_by if self.status == Status.FIXED else None

    @property
    def passes(self) -> bool:
        return self.status in PASSING
