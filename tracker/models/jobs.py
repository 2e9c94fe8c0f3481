"""The queue: runners, their leases, jobs and ad hoc runs, and background work that has failed."""

import uuid
from datetime import timedelta
from typing import TYPE_CHECKING

from django.db import models
from django.utils import timezone

from tracker.models.cases import DEFAULT_TIMEOUT
from tracker.models.fields import choices
from tracker.models.runs import Run
from tracker.policy.evidence import NUMERICAL
from tracker.policy.types import Purpose
from workers.protocol import HEARTBEAT_SECONDS, Outcome, Result

if TYPE_CHECKING:
    from tracker.models import Case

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
    builds = models.JSONField(default=list)  # the names of the revisions that the runner has built for it

    class Meta:
        constraints = [models.UniqueConstraint(fields=["runner", "environment"], name="one_offer_per_environment")]


class AdhocRun(models.Model):
    """A reproducer run once for some other end than closing. It shares the queue, but its result is never evidence."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="adhoc_runs")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="adhoc_runs")
    reproducer = models.ForeignKey("Reproducer", models.PROTECT, related_name="adhoc_runs")
    rtol = models.FloatField(null=True)
    atol = models.FloatField(null=True)
    criteria = models.JSONField(null=True)  # as protocol.Criteria
    timeout = models.FloatField(default=DEFAULT_TIMEOUT)
    expect = models.TextField(blank=True)
    is_experiment = models.BooleanField(default=False)
    checks_reference = models.BooleanField(default=False)  # as in protocol.Job
    # Only for a case's run on a runtime that its project follows. The other two tell when it has gone stale.
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="runs_elsewhere")
    epoch = models.PositiveIntegerField(null=True)
    queued_at = models.DateTimeField(null=True)
    # Only for a trial.
    tried = models.ForeignKey("TriedCase", models.CASCADE, null=True, related_name="runs")
    side = models.CharField(max_length=16, blank=True)  # a policy.sides.Side

    outcome = models.CharField(max_length=12, blank=True)  # empty until it has run
    result = models.JSONField(null=True)  # as protocol.Result
    checks = models.JSONField(null=True)  # as a run's
    runner_name = models.CharField(max_length=200, blank=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["environment", "revision", "case"], name="one_run_elsewhere_per_revision")
        ]

    def as_run(self) -> Run:
        """Its result as a run to show, and never to save. Call it only once its job is gone."""
        if not self.outcome:
            return Run(revision_id=self.revision_id, outcome=Outcome.INCONCLUSIVE, reason="It was cancelled.")
        result = Result.model_validate(self.result)
        diagnosis = result.diagnosis if result.outcome in NUMERICAL else None
        return Run(
            revision_id=self.revision_id,
            outcome=self.outcome,
            reason=result.reason,
            error_type=result.error_type,
            exit_status=result.exit_status,
            checks=self.checks,
            criteria=self.criteria,
            tests_digest=result.tests_digest,
            seconds=result.seconds,
            diagnosis=diagnosis.label if diagnosis else "",
            diagnosis_text=diagnosis.evidence if diagnosis else "",
            log=result.log,
            **(result.figures.model_dump() if result.figures else {}),
        )


class Lease(models.Model):
    """A runner's hold on a batch of jobs. It lapses unless the runner keeps reporting."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    runner = models.ForeignKey("Runner", models.CASCADE, related_name="leases")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="leases")
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()
    running = models.BigIntegerField(null=True)  # the last job that the runner said it was starting
    making = models.CharField(max_length=201, blank=True)  # the revision's name, until the runner has built it


class Job(models.Model):
    """A run of a case, or an ad hoc run, that is due. Storing its result deletes it."""

    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="jobs")
    adhoc_run = models.OneToOneField("AdhocRun", models.CASCADE, null=True, related_name="job")
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="jobs")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="jobs")
    tests_from = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # if not its own
    original = models.ForeignKey("Run", models.CASCADE, null=True, related_name="+")  # whose earlier test it repeats
    built_after = models.DateTimeField(null=True)  # an older build will not do
    fresh = models.BooleanField(default=False, db_default=False)  # in a process of its own, whatever its purpose
    only_on = models.CharField(max_length=200, blank=True, default="", db_default="")  # the runner that must take it
    purpose = models.CharField(max_length=12, choices=choices(Purpose))
    seed = models.BigIntegerField()
    likely_seconds = models.FloatField()
    rank = models.DateTimeField()  # earliest first: the time it was queued, put back by how little it matters
    lease = models.ForeignKey(Lease, models.SET_NULL, null=True, related_name="jobs")
    lost_lease = models.UUIDField(null=True)  # the last one; from then on a runner says when it starts this job
    leases_lost = models.PositiveIntegerField(default=0)  # while no job was known to run
    runners_lost = models.PositiveIntegerField(default=0, db_default=0)  # while this one ran
    held_since = models.DateTimeField(null=True)  # since when it is kept for a runner that has its build
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["environment", "rank"]), models.Index(fields=["purpose"])]

    @property
    def subject(self) -> "Case | AdhocRun":
        """What holds the reproducer, the tolerance and the time limit."""
        subject = self.adhoc_run if self.adhoc_run_id else self.case
        assert subject is not None
        return subject


class Problem(models.Model):
    """Work in the background that failed when it was last tried. Success deletes it."""

    class Kind(models.TextChoices):
        LOOP = "loop"
        REVIEW = "review"
        SWEEP = "sweep"
        TRIAL = "trial"
        LABEL = "label"  # importing the issues that have it
        WEBHOOK = "webhook"  # ours, going out
        DELIVERY = "delivery"  # GitHub's, coming in

    kind = models.CharField(max_length=8, choices=Kind)
    # Which of its kind: an id, a name, or a digest of the setting that failed.
    subject = models.CharField(max_length=64)
    project = models.ForeignKey("Project", models.CASCADE, null=True, related_name="problems")
    issue = models.ForeignKey("Issue", models.CASCADE, null=True, related_name="problems")
    cause = models.TextField()
    failures = models.PositiveIntegerField(default=1)  # in a row
    failed_at = models.DateTimeField(default=timezone.now)
    retry_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "subject"], name="one_problem_per_subject")]
