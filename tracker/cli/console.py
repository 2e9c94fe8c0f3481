"""What all commands share: common arguments, printing, reading files, finding records, and knowing who acts."""

import getpass
import json
import re
import sys
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from tracker.base.errors import UserError
from tracker.base.text import clean, to_json
from tracker.ops.startup import open_database

if TYPE_CHECKING:
    from tracker.models import Issue, Project
    from workers.shared.masking import Mask

ProjectName = Annotated[str, typer.Argument(metavar="PROJECT", show_default=False)]
IssueNumber = Annotated[int, typer.Argument(metavar="ISSUE")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Undo = Annotated[bool, typer.Option("--undo")]
KnownBad = Annotated[str | None, typer.Option(metavar="REV", help="A revision on which it fails.")]


def plain(text: str) -> str:
    """One line with no control codes, since logs and titles are not ours to trust with a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+", " ", clean(_without_secrets(text)))


def say(text: str = "", stream: TextIO | None = None) -> None:
    print(plain(text), file=stream, flush=True)


def print_json(data: object) -> None:
    print(json.dumps(_without_secrets(to_json(data)), indent=2, allow_nan=False))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def load_project(name: str) -> "Project":
    """Opens the database first, so the caller may then import whatever needs Django."""
    open_database()
    from tracker.issues.projects import find_project

    return find_project(name)


def load_issue(project_name: str, number: int) -> "Issue":
    project = load_project(project_name)
    from tracker.issues.actions import find_issue

    return find_issue(project, number)


def actor() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "command line"


def _without_secrets(data: Any) -> Any:
    mask = _mask(int(time.monotonic())) if "tracker.models" in sys.modules else None
    return mask.data(data) if mask else data


@lru_cache(maxsize=1)
def _mask(_second: int) -> "Mask | None":
    """Read once a second at most. A command that has opened no database has nothing from one to print."""
    from django.db import Error, connection

    from tracker.security.masking import known_secrets, mask_of

    try:
        return mask_of(known_secrets()) if connection.connection else None
    except Error:
        return None
