import re

from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tracker.doctor.findings import Finding, Level, quoted
from tracker.schema import NEWER, unknown_migrations
from tracker.text import count

SECONDS_TO_CONNECT = 3
RESTORE = "If the database is damaged, `allclose restore` a backup into a new one."
CREATE = "`createdb --owner USER --encoding UTF8 --template template0 NAME`"


def check() -> Finding:
    is_sqlite = connection.vendor == "sqlite"
    name = f"{connection.display_name} {'at' if is_sqlite else 'database'} {connection.settings_dict['NAME']}"
    if not is_sqlite:
        connection.settings_dict["OPTIONS"]["connect_timeout"] = SECONDS_TO_CONNECT
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError as error:
        remedy = RESTORE if is_sqlite else _to_connect(str(error))
        return Finding(Level.BROKEN, "database", f"{name} cannot be opened: {quoted(error)}", remedy)
    if not is_sqlite and (unfit := _check_fitness(name)):
        return unfit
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


def _to_connect(said: str) -> str:
    """A failed connection has no error code, only words."""
    if re.search('database ".*" does not exist', said):
        return f"Make it with {CREATE}, or mend DATABASE_URL."
    if re.search('password|pg_hba|role ".*" does not exist', said):
        return "Mend the user and password in DATABASE_URL, and see that pg_hba.conf lets them in."
    return "Start PostgreSQL, or mend DATABASE_URL."


def _check_fitness(name: str) -> Finding | None:
    """What would otherwise show only at the next migration, or in the first log that is not ASCII."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('server_encoding'), current_setting('transaction_read_only')::bool,"
            " has_schema_privilege(current_schema(), 'CREATE')"
        )
        encoding, is_read_only, may_create = cursor.fetchone()
    if is_read_only:
        return Finding(Level.BROKEN, "database", f"{name} is read-only.", "Point DATABASE_URL at the primary server.")
    if not may_create:
        remedy = "Run `ALTER DATABASE NAME OWNER TO USER` as PostgreSQL's superuser."
        return Finding(Level.BROKEN, "database", f"{name} does not let this user make tables.", remedy)
    if encoding != "UTF8":
        remedy = f"Make another with {CREATE}. `allclose backup` and `restore` move any data there."
        return Finding(Level.BROKEN, "database", f"{name} holds {encoding}, not UTF-8.", remedy)
    return None
