from django.db import models


class Experiment(models.Model):
    """The search for the cause of one failure of an ONNX case. It stands for every run that fails in the same way."""

    case = models.ForeignKey("Case", models.CASCADE, related_name="experiments")
    run = models.OneToOneField("Run", models.CASCADE, related_name="+")  # that showed the failure
    failure = models.CharField(max_length=300)  # see experiments.failures
    errand = models.OneToOneField("Errand", models.CASCADE, related_name="experiment")

    label = models.CharField(max_length=40, blank=True)  # empty until the failure has been reproduced and studied
    findings = models.JSONField(default=dict)  # as protocol.Findings, without the minimal model's bytes
    minimal = models.ForeignKey("Reproducer", models.PROTECT, null=True, related_name="+")
    tracked_as = models.ForeignKey("Case", models.SET_NULL, null=True, related_name="+")  # the minimal model's own case

    class Meta:
        ordering = ["id"]
