from django.db import models

from tracker.models.upload import Upload


class InboxGroup(models.Model):
    """Like failures from CI that no case knows. It goes once a person has put them in an issue."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="inbox")
    family = models.CharField(max_length=200)
    operator = models.CharField(max_length=40, blank=True)
    kind = models.CharField(max_length=12)
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()
    dismissed_by = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "family", "operator", "kind"], name="one_group_per_likeness")
        ]

    def __str__(self) -> str:
        where = "" if self.operator in self.family.lower().replace("_", "") else f" ({self.operator})"
        return f"{self.family}{where}: {self.kind}"


class InboxTest(models.Model):
    group = models.ForeignKey(InboxGroup, models.CASCADE, related_name="tests")
    name = models.CharField(max_length=500)
    uploads = models.ManyToManyField(Upload, related_name="+")  # each in which it failed
    latest = models.ForeignKey("Upload", models.CASCADE, related_name="+")
    failure = models.JSONField()  # in the latest, as `allclose parse` gives it

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name
