from django.db import models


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
