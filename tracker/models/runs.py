"""A run, which is the stored result of one job."""

import math
import re
from typing import Any

from django.db import models
from django.utils import timezone

from tracker.base.text import figure
from tracker.models.fields import STORED_NAN, FigureField, choices
from tracker.policy import evidence
from tracker.policy.checks import basis_text
from tracker.policy.types import Purpose
from workers.harness.summary import COSINE, FIGURE_NAMES, MISPLACED, NON_FINITE, SNR, UNMET, figure_text
from workers.protocol import FAILURES, Figures, Outcome

FIGURES = tuple(Figures.model_fields)
# What a comparison of two revisions reads of their runs. The index spares it their wide rows.
COMPARED = ("environment", "epoch", "voided", "purpose", "crossed", "outcome", "mismatch_percent", "max_abs_diff")
NAMES_CRITERIA = re.compile(rf"(?:{UNMET})(?:, (?:{UNMET})){{0,2}}")
PRUNABLE = (models.Q(redundant=True) | models.Q(purpose=Purpose.REPORTED.value)) & models.Q(cited=False, pruned=False)


def worst_diff(run: str = "") -> models.Case:
    """`Run.worst_diff` in SQL. `run` leads to the run, as "run__" does."""
    non_finite = models.When(**{f"{run}diagnosis": NON_FINITE}, then=models.Value(STORED_NAN))
    return models.Case(non_finite, default=f"{run}max_abs_diff", output_field=FigureField())


def basis_of(outcome: str, checks: dict[str, Any] | None) -> str:
    """What a script's pass or failure rests on. Empty for any other run."""
    return (checks or {}).get("basis", "") if outcome == Outcome.PASS or outcome in FAILURES else ""


class WithoutReported(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet["Run"]:
        return super().get_queryset().exclude(purpose=Purpose.REPORTED)


class Run(models.Model):
    """One case, revision and environment, once. Its result never changes, though a person may void it."""

    case = models.ForeignKey("Case", models.CASCADE, related_name="runs", db_index=False)
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="runs", db_index=False)
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="runs")
    job_number = models.BigIntegerField(null=True, unique=True)  # so that a repeated result cannot count twice
    purpose = models.CharField(max_length=12, choices=choices(Purpose))
    upload = models.ForeignKey("Upload", models.CASCADE, null=True, related_name="+")  # that reported it
    epoch = models.PositiveIntegerField()
    reproducer = models.ForeignKey("Reproducer", models.PROTECT, null=True, related_name="+")
    rtol = models.FloatField(null=True)
    atol = models.FloatField(null=True)
    criteria = models.JSONField(null=True)  # as protocol.Criteria
    seed = models.BigIntegerField(null=True)
    fresh = models.BooleanField(default=False)

    tests_from = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+", db_index=False)
    crossed = models.BooleanField(default=False)  # those tests differ from the revision's own
    # The same for runs with the same tests. Empty if it used none of the repository's, and None if that is not known.
    tests_digest = models.CharField(max_length=16, blank=True, null=True, default="")  # noqa: DJ001
    changed_tests = models.JSONField(default=list)  # the first few files that differ
    test_diff = models.TextField(blank=True)  # kept unless it passed

    outcome = models.CharField(max_length=12, choices=choices(Outcome))
    reason = models.CharField(max_length=500, blank=True)
    error_type = models.CharField(max_length=200, blank=True)
    exit_status = models.IntegerField(null=True)
    checks = models.JSONField(null=True)  # for scripts and commands: the fields of policy.checks.Checks

    mismatched = models.BigIntegerField(null=True)
    total = models.BigIntegerField(null=True)
    mismatch_percent = FigureField(null=True)
    max_abs_diff = FigureField(null=True)
    max_rel_diff = FigureField(null=True)
    rms_error = FigureField(null=True)
    nan_count = models.BigIntegerField(null=True)
    inf_count = models.BigIntegerField(null=True)
    tolerance_used = FigureField(null=True)
    cosine = models.FloatField(null=True)  # these are never NaN, and may be negative
    snr_db = models.FloatField(null=True)

    diagnosis = models.CharField(max_length=40, blank=True)  # a label, such as `rounding`
    diagnosis_text = models.CharField(max_length=500, blank=True)  # one sentence of evidence

    seconds = models.FloatField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    voided = models.BooleanField(default=False)
    redundant = models.BooleanField(default=False)  # it only repeats its neighbours: see review.runs
    cited = models.BooleanField(default=False)  # a close or a reopening rests on it, so it is never pruned
    pruned = models.BooleanField(default=False)  # its log and outputs are gone

    runner_name = models.CharField(max_length=200, blank=True)
    fingerprint = models.JSONField(default=dict)
    outputs = models.JSONField(default=list)  # as protocol.Output
    log = models.TextField(blank=True)

    BULKY = ("fingerprint", "outputs", "log", "test_diff")  # for `defer` in lists

    # `Run.objects` and `case.runs` leave out what CI reported, so that no query takes it for evidence by mistake.
    objects = WithoutReported()
    with_reported = models.Manager["Run"]()

    class Meta:
        indexes = [
            models.Index(fields=["case", "id"]),
            models.Index(fields=["revision", "case", *COMPARED], name="runs_by_revision"),
            models.Index(fields=["case"], condition=models.Q(redundant=False), name="runs_that_tell"),
            models.Index(fields=["created_at"], condition=PRUNABLE, name="runs_to_prune"),
            models.Index(fields=["created_at"], condition=models.Q(crossed=True), name="crossed_runs"),
            # Or the database reads every run for each revision that is deleted.
            models.Index(fields=["tests_from"], condition=models.Q(tests_from__isnull=False), name="runs_by_tests"),
        ]

    def __str__(self) -> str:
        return f"run {self.pk}"

    @property
    def reported(self) -> bool:
        return self.purpose == Purpose.REPORTED

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def signatures(self) -> frozenset[str]:
        # Under a least cosine or SNR, elements may mismatch in an output that passes, and none in one that fails.
        wrong = self.mismatched if self.criteria is None else (self.tolerance_used or 0) > 1
        own = evidence.signatures(self.outcome, self.error_type, wrong, self.exit_status)
        return own.union((self.checks or {}).get("also", ()))

    @property
    def basis(self) -> str:
        return basis_of(self.outcome, self.checks)

    @property
    def basis_text(self) -> str:
        return basis_text(self.basis)

    @property
    def may_be_the_bug(self) -> bool:
        return evidence.may_be_the_bug(self.signatures, self.reason)

    @property
    def worst_diff(self) -> float | None:
        """The max diff is of finite pairs only, so it cannot stand for a run with NaN in the wrong places."""
        return math.nan if self.diagnosis == NON_FINITE else self.max_abs_diff

    @property
    def unmet(self) -> str:
        """The criteria that a model failed, with figures and limits. These words hold nothing that is private."""
        return self.reason if self.outcome == Outcome.MISMATCH and NAMES_CRITERIA.fullmatch(self.reason) else ""

    @property
    def is_excused(self) -> bool:
        """It passed by its cosine or SNR, so the elements beyond rtol and atol are no mismatches."""
        return self.outcome == Outcome.PASS and bool(self.mismatched) and self.criteria is not None

    @property
    def similarity(self) -> list[str]:
        figures = {COSINE: self.cosine, SNR: self.snr_db}
        return [f"{FIGURE_NAMES[name]} {figure_text(name, at)}" for name, at in figures.items() if at is not None]

    @property
    def figures_in_words(self) -> list[str]:
        """The main ones. They quote nothing of the log."""
        details = []
        if self.unmet:
            details.append(self.unmet)
        elif self.is_excused:
            details += self.similarity
        elif self.mismatched and self.total:
            details.append(f"{self.mismatched:,} of {self.total:,} elements")
        elif self.mismatch_percent:
            details.append(f"{figure(self.mismatch_percent)}% of elements")
        if self.diagnosis == NON_FINITE:
            details += [] if MISPLACED in self.unmet else [MISPLACED]
        elif self.max_abs_diff:
            details.append(f"max diff {figure(self.max_abs_diff)}")
        return details

    @property
    def summary(self) -> str:
        """The outcome and its main figures in a few words."""
        details = self.figures_in_words
        # The figures of a model with a wrong type, or with criteria that do not fit it, do not say what is amiss.
        is_misshapen = self.outcome == Outcome.SHAPE and (self.criteria or not self.mismatched)
        is_misfit = self.outcome == Outcome.INCONCLUSIVE and self.criteria
        detail = self.reason if self.reason and (is_misshapen or is_misfit) else ", ".join(details) or self.reason
        return f"{self.outcome}: {detail}" if detail else self.outcome
