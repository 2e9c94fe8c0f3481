from typing import Any

from django.core.management.commands import migrate
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tracker.ops.database import keeping_counters
from tracker.ops.moving import move_after_upgrade


class Command(migrate.Command):
    """Django's own, except that no id is given out twice afterwards, and that large content moves to the store."""

    def handle(self, *arguments: Any, **options: Any) -> None:
        with keeping_counters():
            super().handle(*arguments, **options)
        executor = MigrationExecutor(connection)
        if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
            move_after_upgrade()
