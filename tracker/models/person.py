from django.contrib.auth.models import AbstractUser
from django.db import models


class Person(AbstractUser):
    class Role(models.IntegerChoices):
        """Each may do all that the ones before it may."""

        VIEWER = 1
        TRIAGER = 2
        MAINTAINER = 3

    role = models.IntegerField(choices=Role, default=Role.VIEWER)
