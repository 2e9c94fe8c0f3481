import re
from typing import TYPE_CHECKING

from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from tracker.policy.luck import BASE_STREAK, FLAKE_SECONDS

if TYPE_CHECKING:
    from tracker.models import Revision

NAME = RegexValidator(r"\A[A-Za-z0-9][\w.-]*\Z", "Use letters, digits, dots, dashes and underscores.", flags=re.ASCII)
REPOSITORY = RegexValidator(r"\A[A-Za-z0-9][\w-]*/(?!\.+\Z)[\w.-]+\Z", "Write it as OWNER/REPO.", flags=re.ASCII)
HTTP_URL = RegexValidator(r"\Ahttps?://[^\s/?#:][!-~]*\Z", "Give a URL that starts with http:// or https://.")

USUAL_TEST_PATHS = (
    *("test*", "Test*/", "*_test", "*_tests", "*_test.*", "*_tests.*", "*_unittest.*", "*Test.*", "*Tests.*"),
    *("unittest*/", "gtest/", "_testing*", "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini"),
    *("golden*", "*.golden", "*_golden*", "reference", "references/", "reference.*", "reference_*/", "ref_data/"),
    *("expected*", "*_expected*", "baseline*/", "fixtures/", "snapshots/", "__snapshots__/", "*.npy", "*.npz"),
    "tolerance*",
    *("docs/", "doc/", ".github/", "*.md", "*.rst", "[Cc]hange[Ll]og*", "CHANGE*", "NEWS*", "HISTORY*"),
    *("RELEASE*", "[Rr]elease[-_][Nn]otes*", "[Rr]elease[Nn]otes*"),
)


def default_test_paths() -> list[str]:
    return []


class Project(models.Model):
    """What is under test: a git branch, or the releases of a PyPI package."""

    class Kind(models.TextChoices):
        GIT = "git", "git"
        PYPI = "pypi", "PyPI"

    class Mode(models.TextChoices):
        """What is sent upstream. Our own issue closes in every mode."""

        DRY_RUN = "dry-run"
        COMMENT = "comment"
        CLOSE = "close"

    name = models.CharField(max_length=64, unique=True, validators=[NAME])
    kind = models.CharField(max_length=8, choices=Kind)
    location = models.CharField("git URL or package", max_length=1000)
    branch = models.CharField(max_length=255, blank=True)
    build_command = models.TextField(blank=True)
    since = models.CharField("oldest revision", max_length=100, blank=True)
    onnx_version = models.CharField("onnx version", max_length=32, blank=True)
    github_repository = models.CharField("GitHub repository", max_length=200, blank=True, validators=[REPOSITORY])
    mode = models.CharField(max_length=8, choices=Mode, default=Mode.DRY_RUN)
    sync_label = models.CharField(max_length=100, blank=True)  # the repository's issues with it are imported
    label_polled_at = models.DateTimeField(null=True, blank=True)

    webhook_url = models.CharField("webhook URL", max_length=1000, blank=True, validators=[HTTP_URL])  # a secret
    public_logs = models.BooleanField(default=False)  # under `serve --public`: see access.Ability.READ_LOGS

    test_paths = models.JSONField(default=default_test_paths, blank=True)  # besides the usual ones
    base_streak = models.PositiveIntegerField(default=BASE_STREAK, validators=[MinValueValidator(BASE_STREAK)])
    flake_seconds = models.PositiveIntegerField(default=FLAKE_SECONDS)
    extra_run_minutes = models.FloatField(default=60, validators=[MinValueValidator(0)])
    builds_per_day = models.PositiveIntegerField(default=100)
    sweep_each_revision = models.BooleanField(default=False)

    poll_seconds = models.PositiveIntegerField(default=300, validators=[MinValueValidator(1)])
    polled_at = models.DateTimeField(null=True, blank=True)  # None makes a poll due at once
    poll_error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def is_at(self, repository: str) -> bool:
        return bool(repository) and repository.lower() == self.github_repository.lower()

    @property
    def head(self) -> "Revision | None":
        return self.revisions.exclude(position=None).order_by("-position").first()

    @property
    def compiles(self) -> bool:
        """Whether trying one more revision is dear."""
        return bool(self.build_command)
