"""Background work that fails holds up no other work. It is recorded as a Problem, and tried ever more rarely."""

import hashlib
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.home import naming_a_full_disk
from tracker.base.text import clean
from tracker.models import Problem, Project
from tracker.security.masking import known_secrets, mask_of, without_likely_secrets

log = logging.getLogger(__name__)

FIRST_BACKOFF = timedelta(seconds=5)
LONGEST_BACKOFF = timedelta(minutes=5)
LONGEST_CAUSE = 500


@dataclass(frozen=True)
class Work:
    """Something that is tried again and again. The fields are those of its Problem."""

    kind: Problem.Kind
    subject: object
    project_id: int | None = None
    issue_id: int | None = None

    @classmethod
    def webhook(cls, project: Project) -> Self:
        return cls(Problem.Kind.WEBHOOK, _digest(project.pk, project.webhook_url), project.pk)

    @classmethod
    def label(cls, project: Project) -> Self:
        return cls(Problem.Kind.LABEL, _digest(project.pk, project.github_repository, project.sync_label), project.pk)

    @property
    def problem(self) -> QuerySet[Problem]:
        return Problem.objects.filter(kind=self.kind, subject=self.subject)

    @property
    def is_backing_off(self) -> bool:
        return self.problem.filter(retry_at__gt=timezone.now()).exists()

    def attempt(self, step: Callable[[], object]) -> None:
        """Take the step, unless it failed a short while ago. Raises only if the database is down."""
        if self.is_backing_off:
            return
        try:
            step()
        except Exception as error:
            self.raised(error)
        else:
            self.succeeded()

    def raised(self, error: Exception) -> None:
        if self.failed(cause_of(error)) and not isinstance(error, UserError | OSError | DatabaseError):
            log.error("A %s failed, and will be tried again.", self.kind, exc_info=error)

    def failed(self, cause: str) -> bool:
        """Record the failure. Returns whether its cause is a new one."""
        now, last = timezone.now(), self.problem.first()
        failures = last.failures + 1 if last else 1
        backoff = min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), LONGEST_BACKOFF)
        state = {"cause": cause, "failures": failures, "failed_at": now, "retry_at": now + backoff}
        about = {"project_id": self.project_id, "issue_id": self.issue_id}
        Problem.objects.update_or_create(kind=self.kind, subject=str(self.subject), defaults=state | about)
        return last is None or last.cause != cause

    def succeeded(self) -> None:
        if self.problem.exists():  # on SQLite, even deleting nothing waits for every writer
            self.problem.delete()


def end_backoffs(project: Project | None = None) -> None:
    """Let all work be tried again at once, since the person who asks may have mended something."""
    (project.problems if project else Problem.objects).update(retry_at=timezone.now())


def cause_of(error: Exception) -> str:
    """One line that is fit to store and to show."""
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return without_any_secret(naming_a_full_disk(text, error))


def without_any_secret(text: str) -> str:
    """An exception may quote whatever it was given, the server's own settings included."""
    own = {
        "ALLCLOSE_GITHUB_TOKEN": [settings.GITHUB_TOKEN],
        "ALLCLOSE_GITHUB_APP_KEY": [settings.GITHUB_APP_KEY],
        "ALLCLOSE_GITHUB_WEBHOOK_SECRET": [settings.GITHUB_WEBHOOK_SECRET],
        "ALLCLOSE_SECRET_KEY": [settings.SECRET_KEY],
        "ALLCLOSE_S3_SECRET_KEY": [settings.STORE_SECRET],
        "DATABASE_PASSWORD": [connection.settings_dict.get("PASSWORD") or ""],
        "REDIS_PASSWORD": re.findall(r"://[^:@/]*:(.+)@", settings.REDIS_URL),
        "WEBHOOK_URL": list(Project.objects.values_list("webhook_url", flat=True)),
    }
    mask = mask_of([*known_secrets(), *((name, value) for name, values in own.items() for value in values)])
    return clean(without_likely_secrets(mask.text(text)).strip().partition("\n")[0], LONGEST_CAUSE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
