"""Starts Django and brings the database up to date. Commands that need no database import this too."""

import atexit
import gc
import logging
import os
import sys

from filelock import FileLock

from tracker.base.errors import UserError

log = logging.getLogger(__name__)


def start_django() -> None:
    import django
    from django.apps import apps

    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = "tracker.settings"
        # What is imported lives as long as the process, and the collector would search it again and again.
        gc.disable()
        try:
            django.setup()
        finally:
            gc.freeze()
            gc.enable()
        gc.set_threshold(*gc.get_threshold()[:2], 100)  # or it searches a large review's rows several times over
        atexit.register(_end_quickly)


def _end_quickly() -> None:
    """Closes the database, which folds SQLite's log into its file. Python need not take every module apart as well."""
    from django.db import connections

    connections.close_all()
    gc.collect()  # the connections of threads that have ended
    gc.freeze()


def open_database(wait_seconds: float = 0) -> None:
    """Start Django, and bring the database up to date. A database server that is down gets `wait_seconds` to start."""
    start_django()
    from django.db import DatabaseError, OperationalError, connection
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_fixed

    def may_come_up(error: BaseException) -> bool:
        return connection.vendor == "postgresql" and isinstance(error, OperationalError)

    def reconnect(state: RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            log.warning("%s. Trying again for %g s.", _problem(state.outcome.exception()), wait_seconds)
        connection.close()

    stop, retry = stop_after_delay(wait_seconds), retry_if_exception(may_come_up)
    try:
        Retrying(stop=stop, wait=wait_fixed(0.5), retry=retry, before_sleep=reconnect, reraise=True)(_migrate)
    except DatabaseError as error:
        raise UserError(f"{_problem(error)}. `allclose doctor` says how to mend it.") from error


def _problem(error: object) -> str:
    return "The database cannot be opened: " + str(error).partition("\n")[0].rstrip(".")


def _migrate() -> None:
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from tracker.ops.database import NEWER, unknown_migrations

    with FileLock(settings.HOME / "migrate.lock"):
        executor = MigrationExecutor(connection)
        if unknown := unknown_migrations(executor.loader, executor.loader.applied_migrations):
            raise UserError(f"The database {NEWER}: it has the migration {unknown[0]}. Upgrade.")
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            if executor.loader.applied_migrations:
                log.warning("Upgrading the database. With millions of runs that takes a minute or so.")
            elif sys.stderr.isatty():
                log.warning("Setting up a new database.")
            call_command("migrate", verbosity=0)
