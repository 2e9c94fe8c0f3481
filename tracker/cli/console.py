"""What all commands share: printing, reading files, and knowing who acts."""

import getpass
import json
import re
import sys
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.errors import UserError
from tracker.home import open_database
from tracker.text import clean, to_json

if TYPE_CHECKING:
    from tracker.models import Project
    from workers.masking import Mask

ProjectName = Annotated[str, typer.Argument(metavar="PROJECT", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KnownBad = Annotated[str | None, typer.Option(metavar="REV", help="A revision on which it fails.")]


def plain(text: str) -> str:
    """One line with no control codes, since logs and titles are not ours to trust with a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", clean(_without_secrets(text)))


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def print_json(data: object) -> None:
    print(json.dumps(_without_secrets(to_json(data)), indent=2, allow_nan=False))


def _without_secrets(data: Any) -> Any:
    mask = _mask(int(time.monotonic())) if "tracker.models" in sys.modules else None
    return mask.data(data) if mask else data


@lru_cache(maxsize=1)
def _mask(_second: int) -> "Mask | None":
    """Read once a second at most. A command that has opened no database has nothing from one to print."""
    from django.db import Error, connection

    from tracker.masking.known import known_secrets, mask_of

    try:
        return mask_of(known_secrets()) if connection.connection else None
    except Error:
        return None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def open_project(name: str) -> "Project":
    open_database()
    from tracker.actions.projects import find_project

    return find_project(name)


def actor() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "command line"
