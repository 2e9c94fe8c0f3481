"""The `allclose` command. Commands import what they need when they run, so that `parse` starts quickly."""

import gc
import os
import re
import signal
import sys
from typing import NoReturn

import typer

from tracker.cli import (
    cases,
    files,
    github,
    issues,
    operations,
    people,
    projects,
    runner,
    serving,
    status,
    sweeping,
    trying,
    uploads,
    verifying,
)
from tracker.errors import UserError
from workers.errors import SettingError

app = typer.Typer(
    help="Track numerical test failures across revisions, and close them on evidence.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (
    serving,
    verifying,
    sweeping,
    trying,
    runner,
    projects,
    cases,
    uploads,
    issues,
    github,
    people,
    status,
    operations,
    files,
):
    app.add_typer(commands.app)

INTERRUPTED = 130
SETTINGS = re.compile(r"ALLCLOSE_\w+|DATABASE_URL|REDIS_URL|SSL_CERT_FILE|UV_DEFAULT_INDEX")
YOUNG_OBJECTS = 100_000  # at the default of 700, collecting garbage is much of a short command's time


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    forget_empty_settings()
    # Unwind as on Ctrl-C, so that no reproducer is left running. A shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="allclose", standalone_mode=False))
    except (UserError, SettingError) as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        # Such a message quotes the argument at fault, which may be a secret that a space has parted from its name.
        is_delicate = any(each.startswith("--secret") for each in sys.argv) and "extra arg" in error.format_message()
        _fail("Got an extra argument. Write --secret KEY=VALUE as one." if is_delicate else error.format_message(), 2)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except Exception as error:
        from django.db import OperationalError

        if not isinstance(error, OperationalError):
            raise
        _fail(f"The database failed: {error}", 1)


def forget_empty_settings() -> None:
    """The compose file passes an unset variable on as an empty one, which OpenSSL, for one, takes for a file's name."""
    for name in list(filter(SETTINGS.fullmatch, os.environ)):
        if not os.environ[name]:
            del os.environ[name]


def _interrupt(number: int, _frame: object) -> NoReturn:
    # `make` passes Ctrl-C on, and a second one would cut the clean-up short.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    raise KeyboardInterrupt


def _fail(message: str, exit_status: int) -> NoReturn:
    from tracker.cli.console import plain

    print(f"allclose: {plain(message)}", file=sys.stderr)
    sys.exit(exit_status)
