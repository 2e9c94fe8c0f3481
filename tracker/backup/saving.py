from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from tracker.backup.archive import Manifest, writing
from tracker.backup.engines import using_engine
from tracker.backup.tables import tables_after
from tracker.errors import UserError
from tracker.schema import NEWER, read_counters, unknown_migrations


def back_up(path: Path, overwrite: bool = False) -> Manifest:
    """Of the database as it stands. It is not migrated, so that a new version can save it before an upgrade."""
    with writing(path, overwrite) as archive, using_engine("No backup was made") as engine, engine.snapshot():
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
        manifest = Manifest(
            made_at=made_at,
            migrations=migrations,
            counters={name: last for name, last in read_counters().items() if name in tables},
            tables=tables,
            secret_key="" if settings.SECRET_KEY_IS_GIVEN else settings.SECRET_KEY,
        )
        archive.finish(manifest)
    return manifest
