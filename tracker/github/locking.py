"""One writer at a time, among all processes. Either lock ends with its process, so a kill leaves none behind."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection
from filelock import FileLock, Timeout

ADVISORY_KEY = 0xA11C105E


@contextmanager
def sole_writer() -> Iterator[bool]:
    """Gives False at once if another is writing."""
    if connection.vendor == "postgresql":
        held = _ask("pg_try_advisory_lock")
        try:
            yield held
        finally:
            if held:
                _ask("pg_advisory_unlock")
        return
    lock = FileLock(f"{connection.settings_dict['NAME']}.github.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def _ask(function: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s)", [ADVISORY_KEY])
        return bool(cursor.fetchone()[0])
