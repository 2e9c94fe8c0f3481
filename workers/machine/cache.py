"""Folders kept under a disk budget. File locks make them safe to share among threads and processes."""

import fcntl
import hashlib
import math
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from workers.shared import disk
from workers.shared.errors import CancelledError

FAVOUR_SECONDS = 7 * 24 * 3600  # how much longer a favoured entry is kept
POLL_SECONDS = 0.02  # for a lock
RESERVE_BYTES = 100_000_000  # of free disk, whatever the budget


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@contextmanager
def try_lock(path: Path, shared: bool = False) -> Iterator[bool]:
    """Gives whether the lock is held. This is not filelock's FileLock, since that cannot be shared."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held


@contextmanager
def lock(path: Path, cancelled: Event, shared: bool = False) -> Iterator[None]:
    while True:
        with try_lock(path, shared) as held:
            if held:
                yield
                return
        if cancelled.wait(POLL_SECONDS):
            raise CancelledError


@contextmanager
def lock_any(
    paths: Sequence[Path], cancelled: Event, waiting: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """Holds the first of the locks to be free. Any wait is spent inside `waiting`."""
    with ExitStack() as held:

        def try_each() -> bool:
            held.close()
            return any(held.enter_context(try_lock(path)) for path in paths)

        if not try_each():
            with waiting():
                wait_until(try_each, cancelled)
        yield


def wait_until(condition: Callable[[], bool], cancelled: Event) -> None:
    while not condition():
        if cancelled.wait(POLL_SECONDS):
            raise CancelledError


def remove(path: Path) -> None:
    """Removes whatever is there, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for child in path.iterdir():
            remove(child)
        path.rmdir()


@dataclass(frozen=True)
class Entry:
    folder: Path
    opened_at: float = math.inf  # by the monotonic clock

    @property
    def _seal(self) -> Path:
        """Written last. It holds the size, and its time is that of the last use."""
        return self.folder / "sealed"

    def lock_file(self, purpose: str) -> Path:
        return self.folder.parent / ".locks" / f"{self.folder.name}.{purpose}"

    def is_complete(self) -> bool:
        return self._seal.exists()

    def clear(self) -> None:
        self._seal.unlink(missing_ok=True)
        remove(self.folder)

    def seal(self, count_linked: bool = True) -> None:
        """Marks the entry as complete. `count_linked=False` leaves out of its size the hard links into others.

        What was written while the disk was full may be cut short. It is left unsealed, and so is evicted first.
        """
        if disk.was_full(self.opened_at, self.folder):
            self._seal.unlink(missing_ok=True)
            return
        size = 0
        for folder, _, names in os.walk(self.folder):
            for name in (".", *names):
                with suppress(OSError):
                    status = os.lstat(f"{folder}/{name}")
                    size += status.st_blocks * 512 if count_linked or status.st_nlink == 1 else 0
        self._seal.write_text(str(size))

    def touch(self, favoured: bool = False) -> None:
        with suppress(FileNotFoundError):
            used = max(time.time() + favoured * FAVOUR_SECONDS, self._seal.stat().st_mtime)
            os.utime(self._seal, (used, used))

    def last_use_and_size(self) -> tuple[float, int] | None:
        try:
            return self._seal.stat().st_mtime, int(self._seal.read_text() or 0)
        except FileNotFoundError:
            return None


class Cache:
    def __init__(self, folder: Path, budget_bytes: int) -> None:
        self.folder = folder
        self._budget_bytes = budget_bytes

    @contextmanager
    def use(self, name: str, cancelled: Event) -> Iterator[Entry]:
        """The entry is not evicted until the block ends."""
        entry = Entry(self.folder / name, time.monotonic())
        with ExitStack() as stack:
            stack.enter_context(lock(entry.lock_file("use"), cancelled, shared=True))
            stack.callback(entry.touch)
            entry.folder.mkdir(exist_ok=True)
            yield entry

    def evict(self) -> None:
        """Removes what a kill left unfinished, then the least recently used until the rest fits."""
        entries = [Entry(folder) for folder in self.folder.glob("[!.]*")]
        states = sorted(((entry.last_use_and_size() or (0.0, 0), entry) for entry in entries), key=lambda s: s[0])
        excess = sum(size for (_, size), _ in states) - self._budget_bytes
        excess = max(excess, RESERVE_BYTES - shutil.disk_usage(self.folder).free)
        for (used, size), entry in states:
            if used and excess <= 0:
                return
            with try_lock(entry.lock_file("use")) as unused:
                if unused and (used or not entry.is_complete()):
                    entry.clear()
                    excess -= size
