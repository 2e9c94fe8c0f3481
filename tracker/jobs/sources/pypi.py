"""A package's releases, as uv finds them.

uv has no command that lists them, so it is asked for one release after another, each time without those that it has
named. With wheels only and no dependencies, it reads the indexes' pages and neither downloads nor runs a package.
"""

import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from tracker.base.errors import UserError
from tracker.base.text import without_credentials
from tracker.jobs.sources import Listed, run_program
from workers.builds.remotes import NO_SOLUTION, uv_cause, uv_command
from workers.shared.variables import trusted_variables

SECONDS_TO_ASK = 120
PINNED = re.compile(r"^[\w.-]+==(\S+)", re.MULTILINE)


class NoReleases(UserError):
    """The indexes answered, and have none."""


def releases(package: str, pre_releases: bool = False) -> list[Listed]:
    """Those with a wheel for any runner, oldest version first. Pre-releases also count if there is nothing else."""
    newest = datetime.now(UTC).year - 2010  # next year's Python
    pythons = [f"3.{minor}.99" for minor in range(7, newest + 1)]
    targets = [["--universal", "--fork-strategy=fewest", f"--python-version={each}"] for each in pythons]
    return _list(package, targets, pre_releases)


def installable_releases(package: str) -> list[str]:
    """Those with a wheel for this interpreter."""
    return [release.name for release in _list(package, [[]])]


def _list(package: str, targets: Sequence[Sequence[str]], pre_releases: bool = False) -> list[Listed]:
    with TemporaryDirectory() as folder:
        search = _Search(package, Path(folder))
        for rule in ["--prerelease=allow"] if pre_releases else ["--prerelease=disallow", "--prerelease=allow"]:
            for target in targets:
                while search.find_another(rule, *target):
                    pass
                if not search.found and "was not found in" in search.cause:
                    raise search.failure(NoReleases)
            if search.found:
                return [search.found[version] for version in sorted(search.found)]
        raise search.failure(NoReleases)


class _Search:
    def __init__(self, package: str, folder: Path) -> None:
        try:
            self._package = canonicalize_name(package, validate=True)
        except InvalidName as error:
            raise UserError(f"{package!r} is not the name of a package.") from error
        self._folder = folder
        self.found: dict[Version, Listed] = {}
        self.cause = ""

    def find_another(self, *options: str) -> bool:
        """From the cached pages where they have one, but only the index can say that there is no more."""
        release = self._from_cache(options)
        if not release and (pinned := PINNED.search(self._compile("requirements.txt", *options))):
            release = self._from_cache(options) or Listed(pinned[1], None)
        if not release or Version(release.name) in self.found:  # an override makes uv name the same release again
            return False
        self.found[Version(release.name)] = release
        return True

    def _from_cache(self, options: Sequence[str]) -> Listed | None:
        """Only a lock file has dates. Online, uv would download every wheel whose hash the index does not give."""
        for release in tomllib.loads(self._compile("pylock.toml", *options, "--offline")).get("packages", []):
            uploads = [wheel["upload-time"] for wheel in release.get("wheels", []) if "upload-time" in wheel]
            return Listed(release["version"], min(uploads, default=None))
        return None

    def _compile(self, form: str, *options: str) -> str:
        """Empty if uv finds no other release."""
        command = [*uv_command(), "--cache-dir=cache", "pip", "compile", "-", "--format", form, "--no-header"]
        command += ["--only-binary=:all:", "--no-deps", "--python", sys.executable, *options]
        requirement = self._package + ",".join(f"!={version}" for version in self.found)
        try:
            done = run_program(command, trusted_variables(), SECONDS_TO_ASK, requirement, self._folder)
        except subprocess.TimeoutExpired as error:
            self.cause = f"no answer in {SECONDS_TO_ASK} seconds"
            raise self.failure() from error
        if done.returncode:
            self.cause = uv_cause(done.stderr)
            if NO_SOLUTION in done.stderr or "--offline" in options:
                return ""
            raise self.failure()
        return done.stdout

    def failure(self, kind: type[UserError] = UserError) -> UserError:
        cause = self.cause[:600].rstrip(".")
        return kind(without_credentials(f"Cannot list the releases of {self._package}: {cause}."))
