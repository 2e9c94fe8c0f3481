"""Keeps what a batch's build is doing, and the end of its output, for the lease to send while the build lasts."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock
from uuid import uuid4

from workers.confinement.logs import Log
from workers.confinement.processes import Child
from workers.machine.cache import lock, try_lock
from workers.protocol import LIVE_LOG_BYTES, BuildEnding, BuildProgress, BuildStage
from workers.shared.errors import BuildError
from workers.shared.masking import Mask

NEWS_SECONDS = 1.0  # between messages. A build that is over sooner, or is in the cache, needs none.


@dataclass
class _Attempt:
    told: BuildProgress  # the last message about it
    stage: BuildStage = BuildStage.BUILDS
    since: float = field(default_factory=time.monotonic)  # at this stage
    printed_at: float = field(default_factory=time.monotonic)
    told_at: float | None = None
    tail: bytearray = field(default_factory=bytearray)
    is_cut: bool = False
    lines: int = 0

    def message(self, mask: Mask) -> BuildProgress:
        now = self.told_at = time.monotonic()
        facts = {"stage": self.stage, "seconds": now - self.since, "quiet_seconds": now - self.printed_at}
        log = None if self.lines == self.told.lines else mask.excerpt(self._whole_lines())
        self.told = self.told.model_copy(update={**facts, "log": log, "lines": self.lines})
        return self.told

    def _whole_lines(self) -> str:
        """Half a secret would not be recognised, so a line that is cut or unfinished is held back."""
        start = self.tail.find(b"\n") + 1 if self.is_cut else 0
        return self.tail[start : self.tail.rfind(b"\n") + 1].decode(errors="replace")


class BuildWatch:
    """The thread that builds writes to it, and the lease's thread reads it."""

    def __init__(self, mask: Mask | None = None) -> None:
        self._mask = mask or Mask([])
        self._guard = Lock()
        self._current: _Attempt | None = None
        self._endings: list[BuildProgress] = []
        self.seconds = 0.0  # that the last build took, from the end of its last wait

    @contextmanager
    def watching(self, revision: str, other_tests: bool) -> Iterator[None]:
        attempt = self._current = _Attempt(BuildProgress(id=uuid4(), revision=revision, other_tests=other_tests))
        ending = BuildEnding.STOPPED
        try:
            yield
            ending = BuildEnding.BUILT
        except BuildError:
            ending = BuildEnding.FAILED
            raise
        finally:
            self._end(attempt, ending)

    @contextmanager
    def waiting(self, stage: BuildStage) -> Iterator[None]:
        self._enter(stage)
        yield
        self._enter(BuildStage.BUILDS)

    @contextmanager
    def turn(self, lock_file: Path, cancelled: Event, stage: BuildStage = BuildStage.AWAITS_TREE) -> Iterator[None]:
        """Holds the lock. While another has it, the build is at that stage."""
        with ExitStack() as stack:
            if not stack.enter_context(try_lock(lock_file)):
                with self.waiting(stage):
                    stack.enter_context(lock(lock_file, cancelled))
            yield

    def follow(self, child: Child) -> Child:
        """Copies here all that the program is going to print."""
        child.log = _CopiedLog(self.write)
        return child

    def write(self, data: bytes) -> None:
        with self._guard:
            if attempt := self._current:
                attempt.printed_at = time.monotonic()
                attempt.lines += data.count(b"\n")
                attempt.tail += data
                attempt.is_cut |= len(attempt.tail) > LIVE_LOG_BYTES
                del attempt.tail[:-LIVE_LOG_BYTES]

    def news(self) -> list[BuildProgress]:
        """What is due to be sent. Each message is given only once."""
        with self._guard:
            news, self._endings, attempt = self._endings, [], self._current
            if attempt and time.monotonic() - max(attempt.since, attempt.told_at or 0) >= NEWS_SECONDS:
                news.append(attempt.message(self._mask))
        return news

    def _enter(self, stage: BuildStage) -> None:
        with self._guard:
            if attempt := self._current:
                attempt.stage = stage
                attempt.since = attempt.printed_at = time.monotonic()

    def _end(self, attempt: _Attempt, ending: BuildEnding) -> None:
        with self._guard:
            self._current, self.seconds = None, time.monotonic() - attempt.since
            if attempt.told_at is not None:
                attempt.stage = attempt.told.stage  # so that one which only waited is not said to have built
                self._endings.append(attempt.message(self._mask).model_copy(update={"ending": ending}))


class _CopiedLog(Log):
    def __init__(self, copy: Callable[[bytes], None]) -> None:
        super().__init__()
        self._copy = copy

    def write(self, data: bytes) -> None:
        super().write(data)
        self._copy(data)
