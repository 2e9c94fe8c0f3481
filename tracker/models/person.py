from typing import Any

from django.contrib.auth.models import AbstractUser
from django.db import models, transaction

from tracker.models.token import Token


class Person(AbstractUser):
    class Role(models.IntegerChoices):
        """Each may do all that the ones before it may."""

        VIEWER = 1
        TRIAGER = 2
        MAINTAINER = 3

    role = models.IntegerField(choices=Role, default=Role.VIEWER)
    deactivations = models.PositiveIntegerField(default=0)

    def save(self, *arguments: Any, **options: Any) -> None:
        """A new password ends the sign-in links. It is done here, as `manage.py changepassword` passes no action."""
        with transaction.atomic():
            stored = Person.objects.filter(pk=self.pk).values_list("password", flat=True)
            before = stored.first()
            super().save(*arguments, **options)
            if before not in (None, stored.first()):
                self.tokens.filter(kind=Token.Kind.SIGN_IN).delete()

    def get_session_auth_hash(self) -> str:
        """A session ends when this changes. Django's follows only the password, so reactivating would revive it."""
        return super().get_session_auth_hash() + (f":{self.deactivations}" if self.deactivations else "")
