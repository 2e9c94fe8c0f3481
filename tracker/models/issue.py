import math

from django.conf import settings
from django.db import models, transaction
from django.urls import reverse
from django.utils import timezone

from tracker.github.addresses import site_url
from tracker.models.label import Label
from tracker.models.project import REPOSITORY
from tracker.models.revision import span_text
from tracker.policy.luck import CONFIDENCE, rate_ruled_out


class IssueQuerySet(models.QuerySet["Issue"]):
    @transaction.atomic
    def mark_for_review(self, *, routine: bool = False) -> None:
        """It is `routine` when only the clock has moved, or revisions and their first results have come."""
        # Locked in order, as two updates that lock as they go can deadlock.
        list(self.select_for_update(no_key=True, of=["self"]).order_by("pk").values_list("pk"))
        self.update(needs_review=True, **({} if routine else {"needs_whole_review": True}))


class Issue(models.Model):
    class State(models.TextChoices):
        OPEN = "open"
        CLOSED = "closed"

    class Resolution(models.TextChoices):
        FIXED = "fixed", "fixed"
        TOLERANCE_ACCEPTED = "tolerance_accepted", "tolerance accepted"
        OBSOLETE = "obsolete", "obsolete"
        NOT_REPRODUCIBLE = "not_reproducible", "not reproducible"
        DUPLICATE = "duplicate", "duplicate"

    class UpstreamState(models.TextChoices):
        OPEN = "open", "open"
        CLOSED = "closed", "closed"
        MERGED = "merged", "merged"
        DELETED = "deleted", "deleted"

    class Priority(models.IntegerChoices):
        NONE = 0
        LOW = 1
        MEDIUM = 2
        HIGH = 3
        URGENT = 4

    project = models.ForeignKey("Project", models.CASCADE, related_name="issues")
    number = models.PositiveIntegerField()  # ours, never upstream's
    title = models.CharField(max_length=300)
    reported_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=8, choices=State, default=State.OPEN)
    resolution = models.CharField(max_length=20, choices=Resolution, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)
    duplicate_of = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="duplicates")
    held = models.BooleanField(default=False)
    reopened_by_person = models.BooleanField(default=False)  # disarms closing until a person re-arms it

    priority = models.IntegerField(choices=Priority, default=Priority.NONE)
    assignee = models.ForeignKey("Person", models.SET_NULL, null=True, blank=True, related_name="issues")
    labels = models.ManyToManyField(Label, blank=True, related_name="issues")

    upstream_repository = models.CharField(max_length=200, blank=True, validators=[REPOSITORY])
    upstream_number = models.PositiveIntegerField(null=True, blank=True)
    upstream_state = models.CharField(max_length=8, choices=UpstreamState, blank=True)  # empty until first read
    linked_by_maintainer = models.BooleanField(default=False)  # who gave this repository and number themselves
    is_pull_request = models.BooleanField(default=False)
    # A pull request's cases run on its own head, once a maintainer has approved that very commit.
    pull_head = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")
    approved_head = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")

    # Written by the review. A change lies from `_from` to `_by`: one revision, unless untestable ones hide it.
    fixed_from = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")
    fixed_by = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="fixed_issues")
    broken_from = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")
    broken_by = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="broken_issues")
    streak = models.PositiveIntegerField(null=True, blank=True)  # the fewest passes in a row that its close rests on
    evidence_at = models.DateTimeField(null=True, blank=True)
    needs_review = models.BooleanField(default=True)
    needs_whole_review = models.BooleanField(default=True)  # the next one must read the redundant runs too

    objects = IssueQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="one_issue_per_number"),
            models.UniqueConstraint(
                fields=["project", "upstream_repository", "upstream_number"], name="one_issue_per_upstream"
            ),
        ]
        indexes = [models.Index(fields=["project"], condition=models.Q(needs_review=True), name="issues_to_review")]

    def __str__(self) -> str:
        return f"{self.project} #{self.number}"

    def get_absolute_url(self) -> str:
        # A runner's request to `verify` knows only the runners' routes.
        return reverse("issue", settings.ROOT_URLCONF, args=[self.project.name, self.number])

    @property
    def is_open(self) -> bool:
        return self.state == self.State.OPEN

    @property
    def is_tested(self) -> bool:
        """Closed issues keep being tested, unless a regression could mean nothing."""
        if self.is_open:
            return True
        return not self.is_pull_request and self.resolution not in (self.Resolution.OBSOLETE, self.Resolution.DUPLICATE)

    @property
    def upstream_url(self) -> str:
        if not self.upstream_number:
            return ""
        kind = "pull" if self.is_pull_request else "issues"
        return f"{site_url()}/{self.upstream_repository}/{kind}/{self.upstream_number}"

    @property
    def upstream_is_named(self) -> bool:
        """Whether a maintainer chose its repository, without which nothing is written there."""
        return self.linked_by_maintainer or self.project.is_at(self.upstream_repository)

    @property
    def fixed_text(self) -> str:
        return span_text(self.fixed_from, self.fixed_by)

    @property
    def flake_text(self) -> str:
        """How rare a failure must be to have escaped the runs that closed it."""
        if not self.streak:
            return ""
        percent = math.ceil(1000 * rate_ruled_out(self.streak)) / 10
        passes = f"{self.streak:,} passes in a row"
        return f"{passes} rule out a failure rate of {percent:g}% or more, at {CONFIDENCE:.0%} confidence."

    @property
    def broken_text(self) -> str:
        return span_text(self.broken_from, self.broken_by)
