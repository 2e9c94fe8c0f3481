from django.db import models


class HiddenValue(models.Model):
    """A secret or a setting as it once was. It is still masked, since old logs and reproducers may hold it."""

    name = models.TextField()  # what is shown in its place, after a $
    value = models.TextField()
    is_secret = models.BooleanField(default=False)  # and so hidden from maintainers too

    class Meta:
        ordering = ["id"]
