"""Keeps runs on several slots from spoiling each other's files, as they share one checkout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from workers.builds.recipe import Build
from workers.machine.cache import lock

CACHES = {"__pycache__", ".pytest_cache", ".hypothesis", ".benchmarks"}  # which are safe to share


@contextmanager
def taking_turns(build: Build, reproducer: str, cancelled: Event) -> Iterator[None]:
    """The runs of one reproducer overlap only after one of them has written nothing in the checkout."""
    turn = build.entry.folder / "turns" / reproducer
    writes_nothing = turn.with_suffix(".writes-nothing")
    if not writes_nothing.exists():
        with lock(turn, cancelled):
            if not writes_nothing.exists():
                turn.touch()  # for the time by the disk's own clock
                yield
                if not _is_written(build.checkout, since=turn.stat().st_mtime_ns):
                    writes_nothing.touch()
                return
    yield


def _is_written(checkout: Path, since: int) -> bool:
    """A folder's own time tells of a file that came and went, unless a cache or the runner's record was made there."""
    for folder, inside, files in os.walk(checkout):
        holds_record = Path(folder) == checkout and ".git" not in inside
        for name in files if holds_record or CACHES.intersection(inside) else [".", *files]:
            with suppress(FileNotFoundError):
                if os.lstat(f"{folder}/{name}").st_mtime_ns >= since:
                    return True
        inside[:] = set(inside) - CACHES - {".git"}
    return False
