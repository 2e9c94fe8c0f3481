"""What a backup needs of a kind of database."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from django.db import Error as DatabaseError
from django.db import connection

from tracker.backup import postgresql, sqlite
from tracker.backup.tables import Row, Table
from tracker.errors import UserError


class Engine(Protocol):
    def snapshot(self) -> AbstractContextManager[None]: ...

    def read(self, table: Table) -> Generator[Row, None, None]: ...

    def all_or_nothing(self) -> AbstractContextManager[None]: ...

    def drop(self, names: Iterable[str]) -> None: ...

    def load(self, tables: Sequence[Table], rows: Callable[[Table], Iterable[Row]]) -> int: ...


@contextmanager
def using_engine(consequence: str) -> Iterator[Engine]:
    """Any failure of the database becomes one line."""
    engines: dict[str, Engine] = {"postgresql": postgresql, "sqlite": sqlite}
    try:
        with connection.wrap_database_errors:
            yield engines[connection.vendor]
    except DatabaseError as error:
        raise UserError(f"{consequence}: {' '.join(str(error).split())[:300]}") from error
