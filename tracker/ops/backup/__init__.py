"""Copies a database and its store to a file and back. Any kind of either restores into any other."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone
from filelock import FileLock

from tracker.base.errors import UserError
from tracker.base.home import keep_secret_key
from tracker.issues.collecting import STORE_TURN
from tracker.jobs.turns import waiting_for_turn
from tracker.models import Blob, Outgoing
from tracker.models.blobs import used_by_reproducers
from tracker.models.store import LostError
from tracker.ops.backup import postgresql, sqlite
from tracker.ops.backup.archive import Manifest, Reader, Writer, reading, writing
from tracker.ops.backup.tables import Row, Table, tables_after
from tracker.ops.database import NEWER, Migration, raise_counters, read_counters, unknown_migrations

FILLED_BY_MIGRATING = {"auth_permission", "django_content_type", "django_migrations"}


class Engine(Protocol):
    """What a backup needs of a kind of database. The modules `postgresql` and `sqlite` have these functions."""

    def snapshot(self) -> AbstractContextManager[None]: ...

    def read(self, table: Table) -> Generator[Row, None, None]: ...

    def all_or_nothing(self) -> AbstractContextManager[None]: ...

    def drop(self, names: Iterable[str]) -> None: ...

    def load(self, tables: Sequence[Table], rows: Callable[[Table], Iterable[Row]]) -> int: ...


class Restored(NamedTuple):
    manifest: Manifest
    changed_values: int


def back_up(path: Path, overwrite: bool = False, skip_lost: bool = False) -> Manifest:
    """Of the database as it stands. It is not migrated, so that a new version can save it before an upgrade."""
    with (
        writing(path, overwrite) as archive,
        _using_engine("No backup was made") as engine,
        waiting_for_turn(STORE_TURN),
    ):
        with engine.snapshot():
            manifest = _save_tables(archive, engine)
            blobs = _stored_files(manifest)
        for blob in blobs:
            try:
                archive.add_file(blob)
                manifest.files[blob.digest] = blob.size
            except LostError as error:
                if not skip_lost:
                    raise UserError(f"No backup was made. {error} --skip-lost saves all the rest.") from error
                manifest.lost_files.append(blob.digest)
        archive.finish(manifest)
    return manifest


def restore(path: Path) -> Restored:
    """Makes the tables as they were and fills them, in one transaction. Then migrates them, as an upgrade would."""
    with reading(path) as archive, FileLock(settings.HOME / "migrate.lock"):
        manifest, tables = archive.manifest, _tables_of(archive)
        with _using_engine("Nothing was restored") as engine:
            _unused_tables()  # refuses a database that is in use before any file is copied
            archive.fill_store()
            with engine.all_or_nothing():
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


def _save_tables(archive: Writer, engine: Engine) -> Manifest:
    loader, made_at = MigrationLoader(connection), timezone.now()
    migrations = sorted(loader.applied_migrations)
    if not migrations:
        raise UserError("There is nothing to back up. Check ALLCLOSE_HOME and DATABASE_URL.")
    if unknown := unknown_migrations(loader, migrations):
        raise UserError(f"The database {NEWER}: it has the migration {unknown[0]}. Back it up with that one.")
    tables = {}
    for table in tables_after(loader, migrations):
        with closing(engine.read(table)) as rows:  # or a full disk would leave the connection within a COPY
            tables[table.name] = archive.add_table(table, rows)
    return Manifest(
        made_at=made_at,
        migrations=migrations,
        counters={name: last for name, last in read_counters().items() if name in tables},
        tables=tables,
        secret_key="" if settings.SECRET_KEY_IS_GIVEN else settings.SECRET_KEY,
    )


def _stored_files(manifest: Manifest) -> list[Blob]:
    """Those in use, as any other may still be on its way. An earlier version's database has none."""
    saved = manifest.tables.get(Blob._meta.db_table)
    if not (saved and "size" in saved.columns):
        return []
    return list(Blob.objects.filter(used_by_reproducers(), content=None).only("size", "content").order_by("digest"))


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


@contextmanager
def _using_engine(consequence: str) -> Iterator[Engine]:
    """Any failure of the database becomes one line."""
    engines: dict[str, Engine] = {"postgresql": postgresql, "sqlite": sqlite}
    try:
        with connection.wrap_database_errors:
            yield engines[connection.vendor]
    except DatabaseError as error:
        raise UserError(f"{consequence}: {' '.join(str(error).split())[:300]}") from error
