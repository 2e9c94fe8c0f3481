"""Builds that are under way, and the words for them."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from tracker.base.text import duration
from tracker.models.fields import choices
from workers.protocol import BuildEnding, BuildStage

QUIET_SECONDS = 30  # after which a build's silence is mentioned
UNHEARD = timedelta(seconds=10)  # a runner reports on its build about once a second
AWAITED = {
    BuildStage.AWAITS_BUILD: "another slot's build",
    BuildStage.AWAITS_TREE: "the build tree",
    BuildStage.AWAITS_TURN: "its turn",
}


class LiveBuild(models.Model):
    """A build as its runner last described it. It stays a while after its end, for those who follow it."""

    attempt = models.UUIDField(unique=True)
    lease = models.ForeignKey("Lease", models.SET_NULL, null=True, related_name="live_builds")
    runner = models.ForeignKey("Runner", models.CASCADE, related_name="+")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="+")
    revision = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    tests_from = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")  # if not its own
    stage = models.CharField(max_length=16, choices=choices(BuildStage))
    ending = models.CharField(max_length=8, choices=choices(BuildEnding), blank=True)
    seconds = models.FloatField()  # at this stage
    quiet_seconds = models.FloatField()
    log = models.TextField(blank=True)  # its last whole lines, as plain text
    lines = models.BigIntegerField()  # that it has printed in all
    reported_at = models.DateTimeField()

    usual_seconds: float | None = None  # set by jobs.building

    def __str__(self) -> str:
        return f"{self.revision} with the tests of {self.tests_from}" if self.tests_from else str(self.revision)

    @property
    def is_under_way(self) -> bool:
        return not self.ending and self.lease is not None and self.lease.expires_at > timezone.now()

    @property
    def is_waiting(self) -> bool:
        return self.stage != BuildStage.BUILDS

    @property
    def noun(self) -> str:
        project = self.environment.project
        return "build" if project.compiles else "checkout" if project.branch else "installation"

    @property
    def activity(self) -> str:
        if self.is_waiting:
            return f"waiting for {AWAITED[BuildStage(self.stage)]}"
        return {"build": "building", "checkout": "being checked out", "installation": "installing"}[self.noun]

    @property
    def timing(self) -> str:
        usual = f", usually {duration(self.usual_seconds)}" if self.usual_seconds and not self.is_waiting else ""
        return f"{duration(self.seconds)} so far{usual}"

    @property
    def worry(self) -> str:
        """What suggests that it is stuck, if anything does."""
        if (unheard := timezone.now() - self.reported_at) > UNHEARD:
            return f"no word from its runner for {duration(unheard.total_seconds())}"
        is_quiet = self.quiet_seconds >= QUIET_SECONDS and not self.is_waiting
        return f"no output for {duration(self.quiet_seconds)}" if is_quiet else ""

    @property
    def last_line(self) -> str:
        return self.log.rstrip().rpartition("\n")[2]
