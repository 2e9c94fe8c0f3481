from django.db import models


class Revision(models.Model):
    """A commit or a release."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="revisions")
    name = models.CharField(max_length=100)  # the full commit id or release number
    # By first-parent ancestry or by version, from 0. None off the branch: force-pushed away, or a pull request's head.
    position = models.IntegerField(null=True)
    ref = models.CharField(max_length=255, blank=True)  # where to fetch it, if not from the branch
    subject = models.CharField(max_length=255, blank=True)
    dated = models.DateTimeField(null=True)
    # Read when a decision first needs them. The lines are a sample of checksums, which a revert shares.
    changed_files = models.JSONField(null=True)
    changed_lines = models.JSONField(null=True)
    seen_at = models.DateTimeField(auto_now_add=True)

    BULKY = ("changed_files", "changed_lines")  # for `defer` in lists

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_revision_per_name")]
        indexes = [models.Index(fields=["project", "position"])]

    def __str__(self) -> str:
        is_commit = len(self.name) >= 40 and "." not in self.name
        return self.name[:10] if is_commit else self.name


def span_text(first: Revision | None, last: Revision | None) -> str:
    """Names the revision behind a change, or the range that hides it."""
    if last is None:
        return ""
    return str(last) if first is None or first == last else f"one of {first} to {last}"
