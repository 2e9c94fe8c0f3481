"""Bisections that are under way."""

from django.db import models

from tracker.base.text import count
from tracker.models.fields import across, choices
from tracker.models.projects import Revision
from tracker.policy.progress import Sought

GOALS = {Sought.FIX: "the fix", Sought.BREAK: "what broke it", Sought.FAILURE: "a revision that fails"}


class BisectionQuerySet(models.QuerySet["Bisection"]):
    def to_show(self) -> "BisectionQuerySet":
        revisions = ("trying", "first", "last")
        return self.select_related("issue__project", *revisions).defer(*across(revisions, Revision.BULKY))


class Bisection(models.Model):
    """Where an issue's search of the branch stands. Cases that are at the same point share one."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="bisections")
    sought = models.CharField(max_length=8, choices=choices(Sought))
    trying = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    # The revisions that are still suspected, once both ends are known.
    first = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")
    last = models.ForeignKey("Revision", models.CASCADE, null=True, related_name="+")
    suspects = models.PositiveIntegerField(null=True)
    builds_left = models.PositiveIntegerField(null=True)  # at most; None if unknown, or if the project has no build

    objects = BisectionQuerySet.as_manager()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        among = f" among the {self.suspects:,} revisions from {self.first} to {self.last}" if self.suspects else ""
        return f"Looking for {self.goal}{among}: now at {self.trying}{self.rest}."

    def as_data(self) -> dict[str, object]:
        """For `status --json` and the API."""
        span = [self.first.name, self.last.name] if self.first and self.last else None
        counts = {"suspects": self.suspects, "builds_left": self.builds_left}
        return {"sought": self.sought, "trying": self.trying.name, "range": span, **counts}

    @property
    def goal(self) -> str:
        return GOALS[Sought(self.sought)]

    @property
    def rest(self) -> str:
        if self.builds_left is None:
            return ""
        builds = f"up to {count(self.builds_left, 'build')}" if self.builds_left else "no build"
        return f", with {builds} after it"
