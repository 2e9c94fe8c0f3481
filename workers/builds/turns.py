"""Keeps runs from spoiling each other's files, as a runner's slots share a build's checkout.

Most runs write nothing there, so they may overlap. If something was written while they did, their results are dropped,
and from then on each of those reproducers has the checkout to itself.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event

from workers.builds.recipe import Build, restore
from workers.machine.cache import lock, try_lock
from workers.protocol import Result

CACHES = {"__pycache__", ".pytest_cache", ".hypothesis", ".benchmarks"}  # which are safe to share
SLACK_NS = 20_000_000  # a folder gets its new time a moment after what is made in it
RECORDS = ".allclose"  # takes the place of .git in a release's checkout


def run_unspoiled(build: Build, reproducer: str, cancelled: Event, run: Callable[[], Result]) -> Result:
    """`run` may be called twice."""
    collided = build.entry.folder / f"collided-{reproducer}"
    if not collided.exists():
        with clean_checkout(build, cancelled) as may_be_spoiled:
            result = run()
            if not may_be_spoiled():
                return result
        collided.touch()
    with clean_checkout(build, cancelled, alone=True):
        return run()


@contextmanager
def clean_checkout(build: Build, cancelled: Event, alone: bool = False) -> Iterator[Callable[[], bool]]:
    """Undoes what earlier runs wrote. Runs that overlap share the checkout as it is, or one would lose its files.

    Gives a way to ask whether another run was there too, and the checkout has been written to.
    """
    # The door's time is that of the last arrival, and the other's that of the last cleaning.
    door, in_use = build.entry.lock_file("door"), build.entry.lock_file("run")
    with ExitStack() as held:
        with lock(door, cancelled):  # so that newcomers queue behind one that waits to be alone
            with lock(in_use, cancelled, shared=not alone):
                pass  # those that it cannot overlap with have now ended
            with try_lock(in_use) as is_first:
                if is_first:
                    restore(build.checkout, build.pristine)
                    records_folder(build)
                    os.utime(in_use)  # by the disk's own clock
            held.enter_context(lock(in_use, cancelled, shared=not alone))
            os.utime(door, ns=(time.time_ns(),) * 2)
            arrival = door.stat().st_mtime_ns

        def may_be_spoiled() -> bool:
            had_company = not is_first or door.stat().st_mtime_ns != arrival
            return had_company and is_written(build.checkout, since=in_use.stat().st_mtime_ns)

        yield may_be_spoiled


def records_folder(build: Build) -> Path:
    """For the runner's own files: where a sandbox lets a command write, and out of the way of its tests."""
    folder = build.checkout / (".git" if (build.pristine / ".git").is_dir() else RECORDS)
    folder.mkdir(exist_ok=True)
    return folder


def is_written(checkout: Path, since: int) -> bool:
    """A folder's own time tells of a file that came and went, unless it is the time at which a cache was made there."""
    for folder, inside, files in os.walk(checkout):
        caches = [_changed_at(folder, name) + SLACK_NS for name in CACHES.intersection(inside)]
        if _changed_at(folder, ".") > max([since, *caches]) or any(_changed_at(folder, name) > since for name in files):
            return True
        inside[:] = set(inside) - CACHES - {".git", RECORDS}
    return False


def _changed_at(folder: str, name: str) -> int:
    with suppress(FileNotFoundError):
        return os.lstat(f"{folder}/{name}").st_ctime_ns
    return time.time_ns()  # it has just been removed
