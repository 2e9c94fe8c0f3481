from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tracker.doctor.findings import Finding, Level, quoted
from tracker.schema import NEWER, unknown_migrations
from tracker.text import count

SECONDS_TO_CONNECT = 3
RESTORE = "If the database is damaged, `allclose restore` a backup into a new one."


def check() -> Finding:
    is_sqlite = connection.vendor == "sqlite"
    name = f"{connection.display_name} {'at' if is_sqlite else 'database'} {connection.settings_dict['NAME']}"
    if not is_sqlite:
        connection.settings_dict["OPTIONS"]["connect_timeout"] = SECONDS_TO_CONNECT
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError as error:
        remedy = RESTORE if is_sqlite else "Start PostgreSQL, or mend DATABASE_URL."
        return Finding(Level.BROKEN, "database", f"{name} cannot be opened: {quoted(error)}", remedy)
    loader = executor.loader
    if not loader.applied_migrations:
        remedy = "If you expected data, check ALLCLOSE_HOME and DATABASE_URL. Otherwise, run `allclose serve`."
        return Finding(Level.WARNING, "database", f"{name} is empty.", remedy)
    if unknown := unknown_migrations(loader, loader.applied_migrations):
        remedy = "Upgrade Allclose, or restore an older backup into a new database."
        return Finding(Level.BROKEN, "database", f"{name} {NEWER}: it has the migration {unknown[0]}.", remedy)
    if due := executor.migration_plan(loader.graph.leaf_nodes()):
        remedy = "Stop the old version and run `allclose backup FILE`. Any other command then migrates it."
        return Finding(Level.WARNING, "database", f"{name} lacks {count(len(due), 'migration')}.", remedy)
    return Finding(Level.OK, "database", f"{name} is up to date.")
