"""The `allclose` command, with one module for each family of commands.

A command imports the rest of Allclose in its own body, after it has opened the database. Models cannot be imported
before Django has started, and starting it would make `--help` five times slower. `diff`, `runner`, `parse`, `compare`
and the commands that are given `--server` never start it.
"""

import os
import re
import signal
import sys
from typing import NoReturn

import typer

from tracker.base.errors import UserError
from tracker.base.home import full_disk, naming_a_full_disk
from tracker.cli import (
    approvals,
    backlog,
    builds,
    cases,
    changes,
    checks,
    diff,
    files,
    github,
    investigations,
    issues,
    operations,
    people,
    projects,
    runner,
    runtimes,
    serving,
    uploads,
    verifying,
)
from tracker.cli.console import plain
from workers.shared.errors import SettingError

INTERRUPTED = 130
SETTINGS = re.compile(r"ALLCLOSE_\w+|DATABASE_URL|REDIS_URL|SSL_CERT_FILE|UV_DEFAULT_INDEX")

app = typer.Typer(
    help="Track numerical test failures across revisions, and close them on evidence.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
cases.case_app.command("approve")(approvals.approve_case)
backlog.backlog_app.command("approve")(approvals.approve_backlog)
# In the order in which `--help` lists them.
for commands in (
    diff.app,
    serving.app,
    verifying.app,
    checks.app,
    changes.app,
    investigations.app,
    investigations.draft_app,
    runner.app,
    projects.project_app,
    projects.env_app,
    runtimes.runtime_app,
    cases.app,
    cases.case_app,
    backlog.backlog_app,
    uploads.app,
    issues.issue_app,
    issues.run_app,
    builds.build_app,
    github.github_app,
    people.person_app,
    people.token_app,
    verifying.status_app,
    operations.app,
    files.app,
):
    app.add_typer(commands)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    forget_empty_settings()
    # Unwind as on Ctrl-C, so that no reproducer is left running. A shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="allclose", standalone_mode=False))
    except (UserError, SettingError) as error:
        _fail(naming_a_full_disk(str(error), error), 1)
    except typer.TyperException as error:
        # Such a message quotes the argument at fault, which may be a secret that a space has parted from its name.
        may_quote_secret = (
            any(each.startswith("--secret") for each in sys.argv) and "extra arg" in error.format_message()
        )
        _fail(
            "Got an extra argument. Write --secret KEY=VALUE as one." if may_quote_secret else error.format_message(), 2
        )
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except Exception as error:
        from django.db import OperationalError

        if isinstance(error, OperationalError):
            _fail(naming_a_full_disk(f"The database failed: {error}", error), 1)
        if full_disk(error):
            _fail(naming_a_full_disk(f"{type(error).__name__}: {error}", error), 1)
        raise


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
    print(f"allclose: {plain(message)}", file=sys.stderr)
    sys.exit(exit_status)
