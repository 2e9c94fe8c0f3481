"""What git and PyPI builds have in common."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from workers.cache import Cache, Entry, lock
from workers.confinement.launcher import Launcher
from workers.errors import BuildError, InconclusiveError
from workers.faults import machine_fault
from workers.interpreters import Interpreter
from workers.protocol import BuildReport, Source
from workers.variables import inherited_variables

LOG = "build.log"  # written as the build ends
SHARED = "shared"


@dataclass(frozen=True)
class Order:
    source: Source
    launcher: Launcher
    cache: Cache

    @property
    def cancelled(self) -> Event:
        return self.launcher.cancelled


@dataclass(frozen=True)
class Build:
    entry: Entry
    interpreter: Interpreter
    variables: dict[str, str]

    @property
    def checkout(self) -> Path:
        return self.entry.folder / "checkout"

    @property
    def prefix(self) -> Path:
        return self.entry.folder / "prefix"

    @property
    def pristine(self) -> Path:
        """A copy of the checkout as the build left it."""
        return self.entry.folder / "pristine"

    @property
    def shared(self) -> list[Path]:
        """What it has in common with other builds, which its programs may therefore only read."""
        names = (self.entry.folder / SHARED).read_text().splitlines()
        return [Path(os.path.normpath(self.entry.folder / name)) for name in names]

    def share(self, folders: Sequence[Path]) -> None:
        (self.entry.folder / SHARED).write_text("\n".join(os.path.relpath(each, self.entry.folder) for each in folders))

    @property
    def identity(self) -> str:
        """Differs once it has been made again."""
        return f"{self.entry.folder.name} {(self.entry.folder / LOG).stat().st_mtime_ns}"


class Recipe(ABC):
    counts_linked_files = True

    def __init__(self, order: Order) -> None:
        self.order = order

    @abstractmethod
    def name(self) -> str:
        """Differs whenever the build's products may."""

    @abstractmethod
    def make(self, build: Build) -> str:
        """Fills the checkout, its pristine copy and the prefix, says what it shares, and returns the log."""

    @abstractmethod
    def packages(self, build: Build) -> Sequence[str]:
        """The names under which the finished build is imported."""

    def interpreter(self, entry: Entry) -> Interpreter:
        return self.order.launcher.interpreter

    def own_variables(self, entry: Entry) -> dict[str, str]:
        return {}

    @contextmanager
    def built(self, control: bool = False, since: float | None = None) -> Iterator[tuple[Build, BuildReport]]:
        """A cached build that was finished before the time `since` is made again."""
        order = self.order
        if since is not None:
            self._discard_if_older(since)
        with order.cache.use(self.name(), order.cancelled) as entry:
            build, log = self._describe(entry), entry.folder / LOG
            started = time.monotonic()
            with lock(entry.lock_file("build"), order.cancelled):
                cached = entry.is_complete()
                if not cached:
                    entry.clear()
                    order.cache.evict()
                    entry.folder.mkdir(exist_ok=True)  # whoever waits for this build may just have made it
                    log.write_text(order.launcher.mask.text(self._make_or_clear(build)), encoding="utf-8")
                    entry.seal(self.counts_linked_files)
                    order.cache.evict()
            entry.touch(favoured=control)
            build.variables["ALLCLOSE_PACKAGES"] = " ".join(self.packages(build))
            seconds = 0.0 if cached else time.monotonic() - started
            yield build, BuildReport(succeeded=True, cached=cached, log=log.read_text("utf-8"), seconds=seconds)

    def _discard_if_older(self, since: float) -> None:
        entry = Entry(self.order.cache.folder / self.name())

        def is_stale() -> bool:
            with suppress(FileNotFoundError):
                return (entry.folder / LOG).stat().st_mtime < since
            return False

        if is_stale():
            with lock(entry.lock_file("use"), self.order.cancelled):
                if is_stale():
                    entry.clear()

    def _make_or_clear(self, build: Build) -> str:
        try:
            return self.make(build)
        except BuildError as error:
            fault = machine_fault(error.log, build.entry.folder, died=False)
            build.entry.clear()
            if fault:
                raise InconclusiveError(fault, error.log) from None
            raise

    def _describe(self, entry: Entry) -> Build:
        interpreter = self.interpreter(entry)
        build = Build(entry, interpreter, inherited_variables() | self.own_variables(entry))
        if interpreter.path != Path(sys.executable):
            build.variables.pop("PYTHONPATH", None)  # it holds packages for the runner's Python
        in_build = interpreter.path.is_relative_to(entry.folder)
        shims = self.order.launcher.runner_home / "shims"
        first = [str(interpreter.path.parent)] if in_build else interpreter.search_path(shims)
        build.variables.update(
            PATH=os.pathsep.join([*first, build.variables.get("PATH", os.defpath)]),
            PWD=str(build.checkout),
            ALLCLOSE_REVISION=self.order.source.revision,
            ALLCLOSE_CHECKOUT=str(build.checkout),
            ALLCLOSE_PREFIX=str(build.prefix),
            ALLCLOSE_SEED="0",
        )
        return build
