"""A project, its environments, its revisions and their builds."""

import re
from functools import lru_cache

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from packaging.version import InvalidVersion, Version

from tracker.policy.luck import BASE_STREAK, FLAKE_SECONDS
from workers.protocol import NO_SANDBOX

NAME = RegexValidator(r"\A[A-Za-z0-9][\w.-]*\Z", "Use letters, digits, dots, dashes and underscores.", flags=re.ASCII)
REPOSITORY = RegexValidator(r"\A[A-Za-z0-9][\w-]*/(?!\.+\Z)[\w.-]+\Z", "Write it as OWNER/REPO.", flags=re.ASCII)
BACKEND = RegexValidator(r"\A[A-Za-z_][\w-]*(\.[\w-]+)*\Z", "Name a backend or a Python module.", flags=re.ASCII)
HTTP_URL = RegexValidator(r"\Ahttps?://[^\s/?#:][!-~]*\Z", "Give a URL that starts with http:// or https://.")

LONGEST_TAG = 255
LONGEST_HISTORY = 100  # revisions of a followed runtime
MOST_POLL_SECONDS = 365 * 86400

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
    """The migrations name this function."""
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
    incremental = models.BooleanField("incremental builds", default=False)  # as in protocol.Source
    since = models.CharField("oldest revision", max_length=100, blank=True)
    pre_releases = models.BooleanField("pre-releases", default=False, db_default=False)  # of the package's own index
    # More pre-releases of the package, and nothing else. Its user and password are a secret.
    nightly_index = models.CharField(max_length=1000, blank=True, default="", db_default="", validators=[HTTP_URL])
    onnx_version = models.CharField("onnx version", max_length=32, blank=True)
    github_repository = models.CharField("GitHub repository", max_length=200, blank=True, validators=[REPOSITORY])
    mode = models.CharField(max_length=8, choices=Mode, default=Mode.DRY_RUN)
    sync_label = models.CharField(max_length=100, blank=True)  # the repository's issues with it are imported
    label_polled_at = models.DateTimeField(null=True, blank=True)
    check_pull_requests = models.BooleanField(default=False, db_default=False)

    webhook_url = models.CharField("webhook URL", max_length=1000, blank=True, validators=[HTTP_URL])  # a secret
    public_logs = models.BooleanField(default=False)  # under `serve --public`: see access.Ability.READ_LOGS

    test_paths = models.JSONField(default=default_test_paths, blank=True)  # besides the usual ones
    base_streak = models.PositiveIntegerField(default=BASE_STREAK, validators=[MinValueValidator(BASE_STREAK)])
    flake_seconds = models.PositiveIntegerField(default=FLAKE_SECONDS)
    extra_run_minutes = models.FloatField(default=60, validators=[MinValueValidator(0)])
    builds_per_day = models.PositiveIntegerField(default=100)
    sweep_each_revision = models.BooleanField(default=False)

    poll_seconds = models.PositiveIntegerField(
        default=300, validators=[MinValueValidator(1), MaxValueValidator(MOST_POLL_SECONDS)]
    )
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
    def tip(self) -> "Revision | None":
        return self.revisions.exclude(position=None).order_by("-position").first()

    @property
    def follows_pre_releases(self) -> bool:
        return self.pre_releases or bool(self.nightly_index)

    @property
    def compiles(self) -> bool:
        """Whether trying one more revision is dear."""
        return bool(self.build_command)


class Following(models.Model):
    """A project's model cases also run on another project, its runtime. Those runs are evidence for neither."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="followings")
    runtime = models.ForeignKey("Project", models.CASCADE, related_name="followers")
    # On how many of the runtime's newest revisions each case runs.
    history = models.PositiveIntegerField(validators=[MinValueValidator(1), MaxValueValidator(LONGEST_HISTORY)])

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "runtime"], name="one_following_per_runtime")]


class Environment(models.Model):
    """Where cases run. Each has a queue of its own."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="environments")
    name = models.CharField(max_length=64, validators=[NAME])
    backend = models.CharField(max_length=200, default="onnxruntime", validators=[BACKEND])
    device = models.CharField(max_length=200, blank=True)
    python = models.CharField(max_length=1000, blank=True)
    options = models.JSONField(default=dict, blank=True)  # as in protocol.Environment
    variables = models.JSONField(default=dict, blank=True)
    build_variables = models.JSONField(default=dict, blank=True)  # which no run gets
    secrets = models.JSONField(default=dict, blank=True)  # variables whose values go to runners and nowhere else
    allowed_paths = models.JSONField(default=list, blank=True)  # as in protocol.Environment
    packages = models.JSONField(default=list, blank=True)  # likewise
    sandbox = models.TextField(blank=True)
    retired = models.BooleanField(default=False)
    changed_at = models.DateTimeField(null=True, blank=True)  # when it, or its builds, last came to test something else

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


class Revision(models.Model):
    """A commit or a release."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="revisions")
    name = models.CharField(max_length=100)  # the full commit id or release number
    # By first-parent ancestry or by version, from 0. None off the branch: force-pushed away, or a pull request's head.
    position = models.IntegerField(null=True)
    ref = models.CharField(max_length=255, blank=True)  # where to fetch it, if not from the branch
    subject = models.CharField(max_length=255, blank=True)
    dated = models.DateTimeField(null=True)
    is_nightly = models.BooleanField(default=False, db_default=False)  # it comes from the project's nightly index
    # A pre-release that has left its index. Its runs still count, but no more are asked for.
    withdrawn = models.BooleanField(default=False, db_default=False)
    # Read when a decision first needs them. The lines are a sample of checksums, which a revert shares.
    changed_files = models.JSONField(null=True)
    changed_lines = models.JSONField(null=True)
    seen_at = models.DateTimeField(auto_now_add=True)

    BULKY = ("changed_files", "changed_lines")  # for `defer` in lists

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_revision_per_name")]
        indexes = [models.Index(fields=["project", "position"])]

    def __str__(self) -> str:
        return self.name[:10] if _is_commit(self.name) else self.name

    @property
    def is_pre_release(self) -> bool:
        return is_pre_release(self.name)

    @property
    def in_words(self) -> str:
        """For a sentence, in which nobody should take a pre-release for what users have."""
        return f"the pre-release {self}" if self.is_pre_release else str(self)


def _is_commit(name: str) -> bool:
    return len(name) >= 40 and "." not in name


@lru_cache(maxsize=4096)  # each review asks it of every release
def is_pre_release(name: str) -> bool:
    try:
        return not _is_commit(name) and Version(name).is_prerelease
    except InvalidVersion:
        return False


class Tag(models.Model):
    """A git tag of a commit on the branch, as of the last poll."""

    revision = models.ForeignKey(Revision, models.CASCADE, related_name="tags")
    name = models.CharField(max_length=LONGEST_TAG, db_index=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class ReleaseTag(models.Model):
    """A git tag that is named like a version, on the branch or off it, as of the last poll."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="release_tags")
    name = models.CharField(max_length=LONGEST_TAG)
    commit = models.CharField(max_length=64)
    base = models.ForeignKey(Revision, models.SET_NULL, null=True, related_name="+")  # the newest that it holds

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_release_tag_per_name")]


def span_text(first: Revision | None, last: Revision | None) -> str:
    """Names the revision behind a change, or the range that hides it."""
    if last is None:
        return ""
    return last.in_words if first is None or first == last else f"one of {first} to {last.in_words}"


class Build(models.Model):
    """The latest attempt to build or install a revision for an environment."""

    revision = models.ForeignKey("Revision", models.CASCADE, related_name="builds")
    environment = models.ForeignKey("Environment", models.CASCADE, related_name="builds")
    succeeded = models.BooleanField()
    for_probe = models.BooleanField(default=False)  # these count against the project's daily budget
    log = models.TextField(blank=True)
    seconds = models.FloatField(default=0)
    finished_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["revision", "environment"], name="one_build_per_environment")]
        indexes = [models.Index(fields=["environment"], condition=models.Q(succeeded=False), name="failed_builds")]


class HiddenValue(models.Model):
    """A secret or a setting as it once was. It is still masked, since old logs and reproducers may hold it."""

    name = models.TextField()  # what is shown in its place, after a $
    value = models.TextField()
    is_secret = models.BooleanField(default=False)  # and so hidden from maintainers too

    class Meta:
        ordering = ["id"]
