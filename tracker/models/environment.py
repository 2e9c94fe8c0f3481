import re

from django.core.validators import RegexValidator
from django.db import models

from tracker.models.project import NAME
from workers.protocol import NO_SANDBOX

MODULE = RegexValidator(r"\A[A-Za-z_]\w*(\.[A-Za-z_]\w*)*\Z", "Name a backend or a Python module.", flags=re.ASCII)


class Environment(models.Model):
    """Where cases run. Each has a queue of its own."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="environments")
    name = models.CharField(max_length=64, validators=[NAME])
    backend = models.CharField(max_length=200, default="onnxruntime", validators=[MODULE])
    device = models.CharField(max_length=200, blank=True)
    python = models.CharField(max_length=1000, blank=True)
    variables = models.JSONField(default=dict, blank=True)
    secrets = models.JSONField(default=dict, blank=True)  # variables whose values go to runners and nowhere else
    allowed_paths = models.JSONField(default=list, blank=True)  # as in protocol.Environment
    sandbox = models.TextField(blank=True)
    retired = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_environment_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def exceptions(self) -> list[str]:
        """What its reproducers get beyond the default confinement, in words for a maintainer."""
        found = [f"secrets: {' '.join(self.secrets)}"] if self.secrets else []
        found += [f"paths: {' '.join(self.allowed_paths)}"] if self.allowed_paths else []
        if self.sandbox:
            found.append("sandbox off" if self.sandbox == NO_SANDBOX else "custom sandbox")
        return found
