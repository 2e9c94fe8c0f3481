from django.db import models


class Label(models.Model):
    name = models.CharField(max_length=50, unique=True)
    issues = models.ManyToManyField("Issue", related_name="labels", blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
