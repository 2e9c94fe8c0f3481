from django.db import models

from tracker.models.fields import choices
from workers.protocol import ReproducerKind


class Blob(models.Model):
    """Content by its SHA-256, apart from what describes it so that no join drags it along."""

    digest = models.CharField(max_length=64, primary_key=True)
    content = models.BinaryField()


class Reproducer(models.Model):
    kind = models.CharField(max_length=8, choices=choices(ReproducerKind))
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="+")
    size = models.BigIntegerField()
    command = models.TextField(blank=True)  # the content, when it is a command
    operators = models.TextField(blank=True)  # of a model, as " Add Relu ", so that one can be searched for
    origin = models.CharField(max_length=300, blank=True)  # where the expected outputs came from
    by_maintainer = models.BooleanField(default=False)  # any other, approved or not, runs with no network

    # A model with no expected outputs never runs. A runner makes it whole, and that one comes with tolerances.
    needs_reference = models.BooleanField(default=False)
    completed = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    rtol = models.FloatField(null=True, blank=True)
    atol = models.FloatField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "blob"], name="one_reproducer_per_content")]
