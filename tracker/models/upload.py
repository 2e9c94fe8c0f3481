from django.db import models
from django.utils import timezone


class Upload(models.Model):
    """A log or JUnit XML that CI sent, for one revision and environment."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="uploads")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="uploads")
    digest = models.CharField(max_length=64)  # of the text, however it was saved
    source = models.CharField(max_length=300)  # the file's name
    actor = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["revision", "environment", "digest"], name="one_upload_per_log")]

    def __str__(self) -> str:
        return self.source


class UploadText(models.Model):
    """The original text, for a better parser to read again. Apart from its upload, so that no join drags it along."""

    upload = models.OneToOneField(Upload, models.CASCADE, primary_key=True, related_name="text")
    gzipped = models.BinaryField()
