"""The pre-releases of one package on a nightly index, from one reading of its page.

The address is an index, as for pip's --index-url, or else a page of links, as for --find-links.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote

import httpx
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, Field

from tracker.base.errors import UserError
from tracker.base.text import without_credentials
from tracker.jobs.sources import Listed
from workers.builds.nightlies import secrets_of
from workers.shared.masking import Mask

SECONDS_TO_READ = 30  # a project's releases wait for as long
MOST_BYTES = 64 * 2**20
LONGEST_NAME = 100
ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
NO_SUCH_PAGE = (403, 404)  # a bucket that nobody may list answers with the first


class Unreadable(UserError):
    def __init__(self, index: str, cause: str) -> None:
        text = without_credentials(f"Cannot read the nightly index {index}: {cause.rstrip('.')}.")
        super().__init__(Mask(secrets_of(index)).text(text))


class _File(BaseModel):
    filename: str
    yanked: bool | str | None = False
    uploaded: datetime | None = Field(default=None, validation_alias="upload-time")


class _Page(BaseModel):
    files: list[_File]


class _Wheel(NamedTuple):
    version: Version
    uploaded: datetime | None
    is_for_linux: bool


def nightlies(index: str, package: str) -> list[Listed]:
    """Those with a wheel, oldest version first. Final releases on the index are left out."""
    name = canonicalize_name(package)
    try:
        wheels = _wheels_of(name, index)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Unreadable(index, _cause(error)) from error
    by_version = defaultdict(list)
    for wheel in wheels:
        if wheel.version.is_prerelease and len(str(wheel.version)) <= LONGEST_NAME:
            by_version[wheel.version].append(wheel)
    rivals = _other_variants(by_version)
    return [
        Listed(str(version), _date(version, by_version[version]), is_nightly=True)
        for version in sorted(by_version)
        if version.local not in rivals
    ]


def _wheels_of(name: str, index: str) -> list[_Wheel]:
    try:
        files = _read(f"{index.rstrip('/')}/{name}/")
        if (wheels := list(_wheels(name, files))) or all(file.yanked for file in files):
            return wheels
    except httpx.HTTPStatusError as error:
        if error.response.status_code not in NO_SUCH_PAGE:
            raise
    if wheels := list(_wheels(name, _read(index))):
        return wheels
    raise Unreadable(index, f"it has no wheel of {name}")


def _read(url: str) -> list[_File]:
    """httpx sends the URL's login as a header, and drops that when it is sent on to another host."""
    deadline, body = time.monotonic() + SECONDS_TO_READ, bytearray()
    address = httpx.URL(url)
    login = (address.username, address.password) if address.userinfo else None
    with (
        httpx.Client(timeout=SECONDS_TO_READ, follow_redirects=True, auth=login, headers={"Accept": ACCEPT}) as client,
        client.stream("GET", address.copy_with(userinfo=b"")) as response,
    ):
        response.raise_for_status()
        for piece in response.iter_bytes():
            body += piece
            if len(body) > MOST_BYTES or time.monotonic() > deadline:
                raise ValueError("its page does not end")
    if "json" in response.headers.get("Content-Type", ""):
        return _Page.model_validate_json(body).files
    links = _Links()
    links.feed(body.decode(errors="replace"))
    return links.files


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[_File] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := (link := dict(attrs)).get("href")):
            file = _File(filename=unquote(re.split("[?#]", href)[0].rpartition("/")[2]), yanked="data-yanked" in link)
            with suppress(ValueError):
                file.uploaded = datetime.fromisoformat(link.get("data-upload-time") or "")
            self.files.append(file)


def _wheels(name: str, files: list[_File]) -> Iterator[_Wheel]:
    for file in files:
        with suppress(InvalidWheelFilename):
            package, version, _, tags = parse_wheel_filename(file.filename)
            if package == name and not file.yanked:
                yield _Wheel(version, file.uploaded, any(re.search("linux|^any$", tag.platform) for tag in tags))


def _other_variants(by_version: dict[Version, list[_Wheel]]) -> set[str | None]:
    """A night's +cpu and +cu126 are not one after the other. Only one is followed: for Linux, and plain or for CPUs."""
    nights = defaultdict(list)
    for version in by_version:
        nights[version.public].append(version)
    rivals = [version for night in nights.values() if len(night) > 1 for version in night]

    def rank(version: Version) -> tuple[bool, bool, str]:
        is_for_linux = any(wheel.is_for_linux for wheel in by_version[version])
        return not is_for_linux, version.local not in (None, "cpu"), version.local or ""

    return {version.local for version in rivals} - {min(rivals, key=rank).local} if rivals else set()


def _date(version: Version, wheels: list[_Wheel]) -> datetime | None:
    """Most nightlies are numbered by their day, as 1.24.0.dev20251020001 is. An upload may come weeks after that."""
    with suppress(ValueError):
        if day := re.match(r"20\d{6}", str(version.dev)):
            return datetime.strptime(day[0], "%Y%m%d").replace(tzinfo=UTC)
    uploads = (each.uploaded.replace(tzinfo=each.uploaded.tzinfo or UTC) for each in wheels if each.uploaded)
    return min(uploads, default=None)


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answers {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, httpx.TimeoutException):
        return f"no answer in {SECONDS_TO_READ} seconds"
    return str(error).partition("\n")[0] or type(error).__name__
