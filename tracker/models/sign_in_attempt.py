from django.db import models


class SignInAttempt(models.Model):
    """A recent try at a password that has not proved right."""

    username = models.CharField(max_length=150)
    address = models.CharField(max_length=64)
    created_at = models.DateTimeField(auto_now_add=True)
