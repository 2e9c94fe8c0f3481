"""Many rows at once, where Django would spend most of its time converting plain values."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections, models

from tracker.models.fields import FigureField

NEEDING_PREPARATION = (models.DateTimeField, models.JSONField, FigureField)


def insert_all(instances: Sequence[models.Model]) -> None:
    """Of one model, whose other fields hold numbers, flags and text. The instances do not learn their ids."""
    if not instances:
        return
    connection, meta = connections[DEFAULT_DB_ALIAS], instances[0]._meta
    fields = [field for field in meta.fields if not field.primary_key]
    special = [(at, field) for at, field in enumerate(fields) if isinstance(field, NEEDING_PREPARATION)]
    values_of = attrgetter(*(field.attname for field in fields))
    rows: list[list[Any]] = [list(values_of(instance)) for instance in instances]
    for row in rows:
        for at, field in special:
            if row[at] is not None:
                row[at] = field.get_db_prep_save(row[at], connection)
    quote = connection.ops.quote_name
    table = f"{quote(meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)})"
    with connection.cursor() as sql, connection.wrap_database_errors:
        if connection.vendor != "postgresql":
            sql.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(fields))})", rows)
            return
        with sql.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def fetch_all(values: models.QuerySet[Any, Any]) -> list[tuple[Any, ...]]:
    """The rows of a `values_list` as they are stored, so of numbers and text only."""
    try:
        statement, parameters = values.query.sql_with_params()
    except EmptyResultSet:
        return []
    with connections[DEFAULT_DB_ALIAS].cursor() as sql:
        sql.execute(statement, parameters)
        return list(sql.fetchall())
