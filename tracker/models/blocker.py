from django.db import models


class Blocker(models.Model):
    """One reason why an open issue is not closing, in plain words."""

    issue = models.ForeignKey("Issue", models.CASCADE, related_name="blockers")
    reason = models.CharField(max_length=24, db_index=True)  # a policy.closing.Reason or policy.terms.Status
    case = models.ForeignKey("Case", models.CASCADE, null=True, related_name="blockers")
    environment = models.ForeignKey("Environment", models.CASCADE, null=True, related_name="+")
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")  # that shows how the test changed
    text = models.TextField()
    action = models.TextField()  # what clears it

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.text} {self.action}"
