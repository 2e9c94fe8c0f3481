import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db import models
from django.utils import timezone


class Token(models.Model):
    """A secret that lets someone in. Only its hash is kept; deleting it revokes it."""

    class Kind(models.TextChoices):
        API = "api", "API"
        RUNNER = "runner"
        SIGN_IN = "sign_in"  # works once

    kind = models.CharField(max_length=8, choices=Kind)
    name = models.CharField(max_length=100, blank=True)
    digest = models.CharField(max_length=64, unique=True)
    person = models.ForeignKey("Person", models.CASCADE, null=True, blank=True, related_name="tokens")
    # These narrow the jobs that a runner may claim.
    project = models.ForeignKey("Project", models.CASCADE, null=True, blank=True, related_name="+")
    purpose = models.CharField(max_length=12, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)

    @classmethod
    def issue(cls, kind: Kind, lifetime: timedelta | None = None, **fields: Any) -> tuple["Token", str]:
        secret = f"allclose_{secrets.token_urlsafe(32)}"
        expires_at = timezone.now() + lifetime if lifetime else None
        return cls.objects.create(kind=kind, digest=_digest(secret), expires_at=expires_at, **fields), secret

    @classmethod
    def find(cls, kind: Kind, secret: str) -> "Token | None":
        tokens = cls.objects.filter(kind=kind, digest=_digest(secret))
        return tokens.exclude(expires_at__lt=timezone.now()).first()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
