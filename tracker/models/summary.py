from django.db import models

from tracker.models.fields import FigureField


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
    severity = models.PositiveSmallIntegerField(default=0)
    diagnosis = models.CharField(max_length=40, blank=True)  # of the gravest failure
    lead_case = models.BigIntegerField(null=True)  # the one that is furthest from passing
    lead_outcome = models.CharField(max_length=12, blank=True)
    trend = models.JSONField(default=list)  # the lead case's newest revisions, as listing.sparkline gives them
    needs = models.CharField(max_length=200, blank=True)  # those that its evidence shows, as " worse stale "
