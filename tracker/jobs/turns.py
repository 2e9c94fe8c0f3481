"""Work that one process at a time should do, however many schedulers and commands are running."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from zlib import crc32

from django.db import connection
from filelock import FileLock, Timeout


@contextmanager
def turn_at(work: str) -> Iterator[bool]:
    """Gives False at once if another process is at it. Either lock ends with its process, even a killed one."""
    if connection.vendor == "postgresql":
        held = _advisory("pg_try_advisory_lock", work)
        try:
            yield held
        finally:
            if held:
                _advisory("pg_advisory_unlock", work)
        return
    lock = FileLock(f"{connection.settings_dict['NAME']}.{work}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


@contextmanager
def waiting_for_turn(work: str) -> Iterator[None]:
    while True:
        with turn_at(work) as ours:
            if ours:
                yield
                return
        time.sleep(0.2)


def in_turn(work: str, step: Callable[[], object]) -> Callable[[], None]:
    """The step, skipped whenever another process is taking it."""

    def step_unless_taken() -> None:
        with turn_at(work) as ours:
            if ours:
                step()

    return step_unless_taken


def _advisory(function: str, work: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s)", [crc32(f"allclose {work}".encode())])
        return bool(cursor.fetchone()[0])
