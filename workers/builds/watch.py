"""Keeps what a batch's build is doing, and the end of its output, for the lease to send while the build lasts."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event, Lock
from uuid import uuid4

from workers.confinement.logs import Log
from workers.confinement.processes import Child
from workers.machine.cache import lock, try_lock
from workers.protocol import LIVE_LOG_BYTES, BuildProgress, BuildStage
from workers.shared.masking import Mask
from workers.shared.terminal import as_shown


class BuildWatch:
    """The thread that builds writes to it, and the lease's thread reads it."""

    def __init__(self) -> None:
        self._guard = Lock()
        self._current: BuildProgress | None = None
        self._since = self._written_at = 0.0
        self._tail = bytearray()
        self._lines = 0
        self._is_cut = False

    @property
    def seconds(self) -> float:
        """Since the build began, or since it last had to wait."""
        return time.monotonic() - self._since

    @contextmanager
    def watching(self, revision: str, other_tests: bool) -> Iterator[None]:
        with self._guard:
            self._current = BuildProgress(id=uuid4(), revision=revision, other_tests=other_tests)
            self._tail, self._lines, self._is_cut = bytearray(), 0, False
            self._since = self._written_at = time.monotonic()
        try:
            yield
        finally:
            with self._guard:
                self._current = None

    @contextmanager
    def turn(self, lock_file: Path, cancelled: Event, stage: BuildStage = BuildStage.AWAITS_TREE) -> Iterator[None]:
        """Holds the lock. While another has it, the build is at that stage."""
        with ExitStack() as stack:
            if not stack.enter_context(try_lock(lock_file)):
                self._enter(stage)
                stack.enter_context(lock(lock_file, cancelled))
                self._enter(BuildStage.BUILDS)
            yield

    def follow(self, child: Child) -> Child:
        """Copies here all that the program is going to print."""
        child.log = _CopiedLog(self.write)
        return child

    def write(self, data: bytes) -> None:
        with self._guard:
            self._written_at = time.monotonic()
            self._lines += data.count(b"\n")
            self._tail += data
            self._is_cut |= len(self._tail) > LIVE_LOG_BYTES
            del self._tail[:-LIVE_LOG_BYTES]

    def progress(self, mask: Mask) -> BuildProgress | None:
        """None between builds. The log has only whole lines, since half a secret would not be recognised."""
        with self._guard:
            if self._current is None:
                return None
            current, tail, lines, is_cut = self._current, bytes(self._tail), self._lines, self._is_cut
            times = {"seconds": self.seconds, "quiet_seconds": time.monotonic() - self._written_at}
        whole = tail[tail.find(b"\n") + 1 if is_cut else 0 : tail.rfind(b"\n") + 1].decode(errors="replace")
        log = mask.text(as_shown(mask.excerpt(whole)))
        return current.model_copy(update={**times, "log": log, "lines": lines})

    def _enter(self, stage: BuildStage) -> None:
        with self._guard:
            self._since = self._written_at = time.monotonic()
            if self._current:
                self._current = self._current.model_copy(update={"stage": stage})


class _CopiedLog(Log):
    def __init__(self, copy: Callable[[bytes], None]) -> None:
        super().__init__()
        self._copy = copy

    def write(self, data: bytes) -> None:
        super().write(data)
        self._copy(data)
