"""A package's releases, from the index that uv installs from."""

import os
from collections import defaultdict

import requests
from packaging.tags import sys_tags
from packaging.utils import InvalidName, InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    UnsupportedContentTypeError,
)

from tracker.errors import UserError
from tracker.revisions.listing import Listed

SECONDS_TO_ASK = 60


def releases(package: str) -> list[Listed]:
    """Oldest version first. Yanked releases are left out, and so are pre-releases unless there is nothing else."""
    return [
        Listed(str(version), min((file.upload_time for file in files if file.upload_time), default=None))
        for version, files in _files_by_version(package)
    ]


def installable_releases(package: str) -> list[str]:
    """Those with a wheel for this interpreter."""
    supported = set(sys_tags())

    def fits(file: DistributionPackage) -> bool:
        try:
            return not supported.isdisjoint(parse_wheel_filename(file.filename)[3])
        except InvalidWheelFilename:
            return False

    return [str(version) for version, files in _files_by_version(package) if any(map(fits, files))]


def _files_by_version(package: str) -> list[tuple[Version, list[DistributionPackage]]]:
    versions = defaultdict(list)
    for file in _files(package):
        try:
            if not file.is_yanked:
                versions[Version(file.version or "")].append(file)
        except InvalidVersion:
            continue
    if not versions:
        raise UserError(f"The package {package} has no releases.")
    final = [version for version in versions if not version.is_prerelease]
    return [(version, versions[version]) for version in sorted(final or versions)]


def _files(package: str) -> list[DistributionPackage]:
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    try:
        with PyPISimple(index) as client:
            return client.get_project_page(canonicalize_name(package, validate=True), SECONDS_TO_ASK).packages
    except (InvalidName, NoSuchProjectError) as error:
        raise UserError(f"There is no package named {package!r} on PyPI.") from error
    except (requests.RequestException, UnsupportedContentTypeError, ValueError) as error:
        raise UserError(f"Cannot list the releases of {package}: the index gave {type(error).__name__}.") from error
