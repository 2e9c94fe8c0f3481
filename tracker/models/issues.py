"""An issue, with its reports, its history, its blockers and its summary."""

import math

from django.conf import settings
from django.db import models, transaction
from django.urls import reverse
from django.utils import timezone

from tracker.models.addresses import site_url
from tracker.models.fields import FigureField
from tracker.models.projects import LONGEST_TAG, REPOSITORY, span_text
from tracker.policy.luck import CONFIDENCE, rate_ruled_out


class Label(models.Model):
    name = models.CharField(max_length=50, unique=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class IssueQuerySet(models.QuerySet["Issue"]):
    def tested_on_the_branch(self) -> "IssueQuerySet":
        """As `Issue.is_tested`, but without pull requests, whose cases are for their own heads."""
        untested = (Issue.Resolution.OBSOLETE, Issue.Resolution.DUPLICATE)
        return self.filter(is_pull_request=False).exclude(state=Issue.State.CLOSED, resolution__in=untested)

    @transaction.atomic
    def mark_for_review(self, *, routine: bool = False) -> None:
        """It is `routine` when only the clock has moved, or revisions and their first results have come."""
        # Locked in order, as two updates that lock as they go can deadlock.
        list(self.select_for_update(no_key=True, of=["self"]).order_by("pk").values_list("pk"))
        self.update(needs_review=True, **({} if routine else {"needs_whole_review": True}))


class Issue(models.Model):
    """One bug, with its cases and its history."""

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
    fixed_in = models.CharField(max_length=LONGEST_TAG, blank=True, default="", db_default="")  # see jobs.tags
    broken_from = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="+")
    broken_by = models.ForeignKey("Revision", models.SET_NULL, null=True, blank=True, related_name="broken_issues")
    streak = models.PositiveIntegerField(null=True, blank=True)  # the fewest passes in a row that its close rests on
    evidence_at = models.DateTimeField(null=True, blank=True)
    needs_review = models.BooleanField(default=True)
    needs_whole_review = models.BooleanField(default=True)  # the next one must read the redundant runs too
    # See review.settled. The first is a checksum of the rules that found it settled, and empty unless it is.
    settled_under = models.CharField(max_length=8, blank=True, default="", db_default="")
    settled_at_run = models.BigIntegerField(default=0, db_default=0)  # runs with higher ids are yet to be taken in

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


class Report(models.Model):
    """The text that an issue's cases were read from, kept whole so that a better parser can read it again."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="reports")
    text = models.TextField()
    digest = models.CharField(max_length=64, db_index=True)
    source = models.CharField(max_length=1000, blank=True)  # a file name or a URL
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["issue", "digest"], name="one_report_per_text")]


class Event(models.Model):
    """A line of an issue's history."""

    class Kind(models.TextChoices):
        OPENED = "opened"
        CLOSED = "closed"
        REOPENED = "reopened"
        FAILING = "failing"
        FAILING_DIFFERENTLY = "failing_differently"
        REGRESSED = "regressed"
        WORSE = "worse"
        BETTER = "better"
        FIXED = "fixed"  # one case on one environment
        BISECTED = "bisected"
        CHANGED = "changed"  # by a person
        TRIED = "tried"  # an unmerged commit
        NOTE = "note"
        UPSTREAM = "upstream"

    CLOSING_UNDONE = "Reopened: the closing was undone"  # the text of a reopening that cancels the last close

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="events")
    kind = models.CharField(max_length=20, choices=Kind)
    text = models.TextField()
    actor = models.CharField(max_length=200, blank=True)  # empty when Allclose itself acted
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="events")
    revision = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="events")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["kind", "created_at"], name="events_by_kind"),
            models.Index(fields=["issue", "created_at"], name="events_by_time"),
        ]

    def __str__(self) -> str:
        return self.text


class Blocker(models.Model):
    """One reason why an open issue is not closing, in plain words."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="blockers")
    reason = models.CharField(max_length=24, db_index=True)  # a policy.closing.Reason or policy.types.Status
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="blockers")
    environment = models.ForeignKey("Environment", models.CASCADE, null=True, related_name="+")
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")  # that shows how the test changed
    text = models.TextField()
    action = models.TextField()  # what clears it

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.text} {self.action}"


class Summary(models.Model):
    """What lists show of an issue and sort it by. Each review and edit works it out anew from the other tables."""

    issue = models.OneToOneField("Issue", models.CASCADE, primary_key=True, related_name="summary")
    cases = models.PositiveIntegerField(default=0)  # that count: waived ones do not
    passing = models.PositiveIntegerField(default=0)  # on every environment that they must pass on
    failing = models.PositiveIntegerField(default=0)  # on any of those
    flaky = models.BooleanField(default=False)
    # The worst over the cases' newest runs.
    mismatch_percent = FigureField(null=True)
    max_abs_diff = FigureField(null=True)
    cosine = models.FloatField(null=True)
    snr_db = models.FloatField(null=True)
    severity = models.PositiveSmallIntegerField(default=0)
    diagnosis = models.CharField(max_length=40, blank=True)  # of the gravest failure
    lead_case = models.BigIntegerField(null=True)  # the one that is furthest from passing
    lead_outcome = models.CharField(max_length=12, blank=True)
    trend = models.JSONField(default=list)  # the lead case's newest revisions, from review.summaries
    needs = models.CharField(max_length=200, blank=True)  # those that its evidence shows, as " worse stale "
    # For search, a line each. Only those who may see logs may search the errors.
    names = models.TextField(blank=True)  # of its cases, their operators, and the kinds of their failures
    errors = models.TextField(blank=True)  # the messages of its reports and runs


class BulkChange(models.Model):
    """One change made to many issues, kept so that it can be undone."""

    kind = models.CharField(max_length=12)  # an issues.triage.Change
    value = models.CharField(max_length=150, blank=True)
    steps = models.JSONField(default=list)  # [issue id, before, after] for each issue that it changed
    actor = models.CharField(max_length=200)
    created_at = models.DateTimeField(auto_now_add=True)
