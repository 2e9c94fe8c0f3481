import math
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from django.db import models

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
