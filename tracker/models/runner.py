from django.db import models


class Runner(models.Model):
    """A process that claims and runs jobs."""

    name = models.CharField(max_length=200, unique=True)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
