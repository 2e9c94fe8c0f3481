"""A field for figures that may be NaN, and helpers for declaring fields, naming them and inserting many rows."""

import math
from collections.abc import Sequence
from enum import StrEnum
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from django.db import DEFAULT_DB_ALIAS, connections, models

if TYPE_CHECKING:
    _FloatField = models.FloatField[float | None, float | None]
else:
    _FloatField = models.FloatField

STORED_NAN = -1.0


class FigureField(_FloatField):
    """A measure of error: never negative, maybe infinite or NaN. SQLite turns NaN into NULL, so it is stored as -1."""

    def get_prep_value(self, value: Any) -> float | None:
        number: float | None = super().get_prep_value(value)
        return STORED_NAN if number is not None and math.isnan(number) else number

    def from_db_value(self, value: float | None, *_: object) -> float | None:
        return math.nan if value == STORED_NAN else value


def choices(enum: type[StrEnum]) -> list[tuple[str, str]]:
    return [(member.value, member.value.replace("_", " ")) for member in enum]


def across(relations: Sequence[str], fields: Sequence[str]) -> list[str]:
    """Each field of each relation, as `defer` and `only` name them."""
    return [f"{relation}__{field}" for relation in relations for field in fields]


def insert_all(instances: Sequence[models.Model]) -> None:
    """Insert rows of one model, whose other fields hold numbers, flags and text. They do not learn their ids.

    `bulk_create` takes two to three times as long for runs, and `benchmarks.scale` asks for 2,000 results a second.
    """
    if not instances:
        return
    connection, meta = connections[DEFAULT_DB_ALIAS], instances[0]._meta
    fields = [field for field in meta.fields if not field.primary_key]
    converted = (models.DateTimeField, models.JSONField, FigureField)
    special = [(at, field) for at, field in enumerate(fields) if isinstance(field, converted)]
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
