from pathlib import Path
from typing import NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from filelock import FileLock

from tracker.backup.archive import Manifest, Reader, reading
from tracker.backup.engines import using_engine
from tracker.backup.tables import Table, tables_after
from tracker.errors import UserError
from tracker.home import keep_secret_key
from tracker.models import Outgoing
from tracker.schema import NEWER, Migration, raise_counters, unknown_migrations

FILLED_BY_MIGRATING = {"auth_permission", "django_content_type", "django_migrations"}


class Restored(NamedTuple):
    manifest: Manifest
    changed_values: int


def restore(path: Path) -> Restored:
    """Makes the tables as they were and fills them, in one transaction. Then migrates them, as an upgrade would."""
    with reading(path) as archive, FileLock(settings.HOME / "migrate.lock"):
        manifest, tables = archive.manifest, _tables_of(archive)
        with using_engine("Nothing was restored") as engine, engine.all_or_nothing():
            engine.drop(_unused_tables())
            _apply(manifest.migrations)
            try:
                changed_values = engine.load(tables, archive.rows)
            except (KeyError, OverflowError, TypeError, ValueError) as error:
                raise archive.damaged() from error
            raise_counters(manifest.counters)
        if manifest.secret_key:
            keep_secret_key(settings.HOME, manifest.secret_key)
        call_command("migrate", verbosity=0)
    _doubt_unsent_messages()
    return Restored(manifest, changed_values)


def _tables_of(archive: Reader) -> list[Table]:
    """With their columns in the archive's order."""
    loader, manifest = MigrationLoader(None), archive.manifest
    if unknown := unknown_migrations(loader, manifest.migrations):
        raise UserError(f"{archive.path} {NEWER}: it has the migration {unknown[0]}. Upgrade, then restore it.")
    kinds = {table.name: table.columns for table in tables_after(loader, manifest.migrations)}
    saved = {name: contents.columns for name, contents in manifest.tables.items()}
    for name in sorted(kinds.keys() | saved.keys()):
        if sorted(kinds.get(name, [])) != sorted(saved.get(name, [])):
            raise UserError(f"{archive.path} is from another line of Allclose: its table {name} differs from ours.")
    return [Table(name, {column: kinds[name][column] for column in columns}) for name, columns in saved.items()]


def _apply(migrations: list[Migration]) -> None:
    executor = MigrationExecutor(connection)
    everything = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(None, [step for step in everything if (step[0].app_label, step[0].name) in migrations])


def _unused_tables() -> list[str]:
    """Any command may have made them, empty. Tables that are not Allclose's are left alone."""
    prefixes = ("django_", *(f"{app.label}_" for app in apps.get_app_configs() if app.models_module))
    names = [name for name in connection.introspection.table_names() if name.startswith(prefixes)]
    with connection.cursor() as cursor:
        for name in sorted(set(names) - FILLED_BY_MIGRATING):
            cursor.execute(f"SELECT 1 FROM {connection.ops.quote_name(name)} LIMIT 1")
            if cursor.fetchone():
                place = (
                    "ALLCLOSE_HOME at a new folder" if connection.vendor == "sqlite" else "DATABASE_URL at a new one"
                )
                raise UserError(f"The database already holds data, in {name}. Point {place}.")
    return names


def _doubt_unsent_messages() -> None:
    """The old server may have sent them since the backup, so each is looked for upstream first."""
    unsent = Outgoing.objects.filter(state=Outgoing.State.PENDING, in_doubt="", commented_at=None)
    unsent.filter(action=Outgoing.Action.FILE).update(in_doubt=Outgoing.Write.ISSUE)
    unsent.update(in_doubt=Outgoing.Write.COMMENT)
