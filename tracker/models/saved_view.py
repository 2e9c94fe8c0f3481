from django.db import models


class SavedView(models.Model):
    """A person's name for a search of the issue list."""

    person = models.ForeignKey("Person", models.CASCADE, related_name="saved_views")
    name = models.CharField(max_length=60)
    query = models.TextField(blank=True)  # as in the list's URL

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["person", "name"], name="one_view_per_name")]

    def __str__(self) -> str:
        return self.name
