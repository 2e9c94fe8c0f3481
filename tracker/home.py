"""The folder that holds all state: ALLCLOSE_HOME."""

import logging
import os
import secrets
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from tracker.errors import UserError

log = logging.getLogger(__name__)

MOST_SECONDS = 365 * 86400


def home_folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    home = Path(os.environ.get("ALLCLOSE_HOME") or data / "allclose").expanduser().absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"ALLCLOSE_HOME is {home}, which cannot be made a folder: {error.strerror}.") from error
    if not os.access(home, os.W_OK):
        raise UserError(f"ALLCLOSE_HOME is {home}, which cannot be written to.")
    return home


def whole_number(variable: str, default: int, most: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or int(text) > most:
        raise UserError(f"{variable} should be a whole number, at most {most:,}.")
    return int(text)


def seconds(variable: str, default: float) -> float:
    with suppress(ValueError):
        number = float(os.environ.get(variable, "").strip() or default)
        if 0 < number <= MOST_SECONDS:
            return number
    raise UserError(f"{variable} should be a number of seconds, above 0 and at most {MOST_SECONDS:,}.")


def secret_key(home: Path) -> str:
    """Made on first use, so that no two installations share one."""
    path = home / "secret-key"
    with FileLock(home / "secret-key.lock"):
        if not path.exists() or not path.stat().st_size:
            keep_secret_key(home, secrets.token_urlsafe(50))
        return path.read_text().strip()


def keep_secret_key(home: Path, key: str) -> None:
    draft = home / "secret-key.new"
    draft.touch(mode=0o600)
    draft.write_text(key)
    draft.replace(home / "secret-key")


def start_django() -> None:
    import django
    from django.apps import apps

    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = "tracker.settings"
        django.setup()


def open_database(wait_seconds: float = 0) -> None:
    """Start Django, and bring the database up to date. A database server that is down gets `wait_seconds` to start."""
    start_django()
    from django.db import DatabaseError, OperationalError, connection

    deadline = time.monotonic() + wait_seconds
    for attempt in count():
        try:
            _migrate()
            return
        except DatabaseError as error:
            problem = "The database cannot be opened: " + str(error).partition("\n")[0].rstrip(".")
            may_come_up = connection.vendor == "postgresql" and isinstance(error, OperationalError)
            if not may_come_up or time.monotonic() >= deadline:
                raise UserError(f"{problem}. `allclose doctor` says how to mend it.") from error
            if not attempt:
                log.warning("%s. Trying again for %g s.", problem, wait_seconds)
            connection.close()
            time.sleep(0.5)


def _migrate() -> None:
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from tracker.schema import NEWER, unknown_migrations

    with FileLock(settings.HOME / "migrate.lock"):
        executor = MigrationExecutor(connection)
        if unknown := unknown_migrations(executor.loader, executor.loader.applied_migrations):
            raise UserError(f"The database {NEWER}: it has the migration {unknown[0]}. Upgrade.")
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            if executor.loader.applied_migrations:
                log.warning("Upgrading the database. With millions of runs that takes a minute or so.")
            call_command("migrate", verbosity=0)
