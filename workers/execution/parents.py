"""Parents: Pythons that have imported a run's libraries, and wait to fork. The harness's `forking` runs in them."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock, Timer
from typing import Any, Self
from uuid import uuid4

from workers.confinement.logs import Log
from workers.confinement.processes import Child
from workers.execution.workspace import START_SECONDS
from workers.machine.cache import remove
from workers.shared.errors import InconclusiveError

IDLE_SECONDS = 60  # long enough for the review between two batches
MOST_SIDE_BY_SIDE = 8


class Parent:
    def __init__(self, key: str, reproducers: Path, start: Callable[[Path], Child]) -> None:
        """Runs with the same `key` can use the same parent. `start` must let it read the folder that it is given."""
        self.key = key
        self.served: Counter[str] = Counter()  # runs, by reproducer
        self.imports: list[Any] = []  # those that it has made so far
        self.is_closed = False
        self._folder = reproducers / uuid4().hex  # holds only the files of the script that is running
        self._folder.mkdir()
        self._child = start(self._folder)
        self._first_output: bytes | None = None
        self._process_count = 0
        self._is_busy = False  # from asking for a fork until that has ended and left nothing running

    def wait_for_imports(self, count: int, cancelled: Event) -> bool:
        """Whether it has made them all."""
        self._child.cancelled, deadline = cancelled, time.monotonic() + START_SECONDS
        with suppress(TimeoutError, InconclusiveError):
            while len(self.imports) < count and (message := self._child.receive(deadline)):
                self.imports = message.get("imports", self.imports)
        if self._first_output is None:
            self._first_output, self._process_count = self._child.log.text().encode(), self._child.process_count()
        return len(self.imports) == count and self._process_count > 0

    def show(self, file: Path) -> Path:
        """Lets the next fork read a file, under the path that is returned."""
        if not (link := self._folder / file.name).exists():
            link.hardlink_to(file)
        return link

    def fork(self, variables: dict[str, str], log: Log, head_start: float) -> "Fork":
        """Raises ParentGoneError if the last run left something behind, or if the parent has ended since."""
        self._is_busy = True
        self._child.send(token=(token := uuid4().hex), variables=variables)
        log.write(self._first_output or b"")
        self._child.log, deadline = log, time.monotonic() + START_SECONDS
        with suppress(TimeoutError, InconclusiveError):
            while message := self._child.receive(deadline):
                if message.get("forked") == token:  # anything before it is the last run's
                    return Fork(self._child, head_start, self._tidy)
        self.close()
        raise ParentGoneError

    def is_usable(self) -> bool:
        """Its folder lies in the cache, which may evict it."""
        return not (self.is_closed or self._is_busy) and self._folder.exists()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._child.close()
            remove(self._folder)

    def _tidy(self, has_ended: bool) -> None:
        child = self._child
        is_as_before = child.status is None and child.process_count() == self._process_count and not child.holds_ports()
        if not (has_ended and is_as_before):
            self.close()  # and with it the run that hangs, or whatever that left running
            return
        child.empty_temporary_folder()
        for link in self._folder.iterdir():
            remove(link)
        self._is_busy = False


class ParentGoneError(Exception):
    pass


class Fork:
    """One run, read like a Child of its own."""

    def __init__(self, parent: Child, head_start: float, on_close: Callable[[bool], None]) -> None:
        self.log = parent.log
        self.status: int | None = None
        self.out_of_memory = False
        self._parent = parent
        self._head_start = head_start  # the seconds that its imports would have taken from its time limit
        self._on_close = on_close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._on_close(self.status is not None)

    def receive(self, deadline: float) -> dict[str, Any] | None:
        message = self._parent.receive(deadline - self._head_start)
        if message is None:
            self.status, self.out_of_memory = self._parent.status, self._parent.out_of_memory
        elif "exited" in message:
            self.status = message["exited"]
            return None
        return message


class Parents:
    """A runner's parents that no run is using. They outlast a batch, since the next is often on the same revision."""

    def __init__(self, slots: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        self.side_by_side = max(1, min(cores // slots, MOST_SIDE_BY_SIDE))  # how many may be starting for one slot
        self._room = 2 * self.side_by_side * slots
        self._waiting: dict[Parent, Timer] = {}  # the longest unused first
        self._lock = Lock()

    def take(self, key: str) -> list[Parent]:
        with self._lock:
            parents = [parent for parent in self._waiting if parent.key == key]
            for parent in parents:
                self._waiting.pop(parent).cancel()
        return parents

    def keep(self, parent: Parent) -> None:
        if not parent.is_usable():
            parent.close()
            return
        with self._lock:
            timer = self._waiting[parent] = Timer(IDLE_SECONDS, self._drop, [parent])
            timer.daemon = True
            timer.start()
            surplus = list(self._waiting)[: max(0, len(self._waiting) - self._room)]
        for each in surplus:
            self._drop(each)

    def close(self) -> None:
        with self._lock:
            self._room, waiting = 0, list(self._waiting)
        for parent in waiting:
            self._drop(parent)

    def _drop(self, parent: Parent) -> None:
        with self._lock:
            timer = self._waiting.pop(parent, None)
        if timer:
            timer.cancel()
            parent.close()
