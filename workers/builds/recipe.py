"""A build of a revision, and the steps that git and PyPI builds have in common.

A build lies in an entry of the runner's cache. It is made once, under a lock, and what runs write in its checkout is
undone, so that one run's leftovers cannot make the next one pass.
"""

import os
import shutil
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from workers.builds.watch import BuildWatch
from workers.confinement.launcher import Launcher
from workers.machine.cache import Cache, Entry, lock, remove
from workers.machine.faults import machine_fault
from workers.machine.interpreters import Interpreter
from workers.protocol import BuildReport, BuildStage, Source
from workers.shared.errors import BuildError, InconclusiveError
from workers.shared.variables import inherited_variables

LOG = "build.log"  # written as the build ends
SHARED = "shared"
BEGUN = "begun"  # if it took over files of earlier builds, this has the time at which the first of those began


@dataclass(frozen=True)
class BuildRequest:
    """What to build, how its programs are started, and where it is kept."""

    source: Source
    launcher: Launcher
    cache: Cache
    watch: BuildWatch = field(default_factory=BuildWatch)

    @property
    def cancelled(self) -> Event:
        return self.launcher.cancelled


@dataclass(frozen=True)
class Added:
    """Packages that some of a build's runs get. They lie outside it, so that the others never see them."""

    site: Path
    versions: dict[str, str]
    # Set for a release. The packages then come before the build's own, and its runs keep their bytecode here.
    bytecode_home: Path | None


@dataclass(frozen=True)
class Build:
    entry: Entry
    interpreter: Interpreter
    variables: dict[str, str]
    added: Added | None = None
    tree: Path | None = None  # where it was made, if the checkout is a copy; for runs, that path leads to the checkout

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
    """One way to make a build. `built` makes it, or finds it in the cache."""

    counts_linked_files = True
    has_other_tests = False  # than the revision's own

    def __init__(self, request: BuildRequest) -> None:
        self.request = request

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
        return self.request.launcher.interpreter

    def own_variables(self, entry: Entry) -> dict[str, str]:
        return {}

    @contextmanager
    def built(self, control: bool = False, since: float | None = None) -> Iterator[tuple[Build, BuildReport]]:
        """Holds the build for use. A cached one that is older than the time `since` is made again."""
        request = self.request
        if since is not None:
            self._discard_if_older(since)
        with request.cache.use(self.name(), request.cancelled) as entry:
            build, log = self._describe(entry), entry.folder / LOG
            with (
                request.watch.watching(request.source.revision, self.has_other_tests),
                request.watch.turn(entry.lock_file("build"), request.cancelled, BuildStage.AWAITS_BUILD),
            ):
                cached = entry.is_complete()
                if not cached:
                    entry.clear()
                    request.cache.evict()
                    entry.folder.mkdir(exist_ok=True)  # whoever waits for this build may just have made it
                    log.write_text(request.launcher.mask.text(self._make_or_clear(build)), encoding="utf-8")
                    entry.seal(self.counts_linked_files)
                    request.cache.evict()
            entry.touch(favoured=control)
            build.variables["ALLCLOSE_PACKAGES"] = " ".join(self.packages(build))
            seconds = 0.0 if cached else request.watch.seconds
            yield build, BuildReport(succeeded=True, cached=cached, log=log.read_text("utf-8"), seconds=seconds)

    def _discard_if_older(self, since: float) -> None:
        entry = Entry(self.request.cache.folder / self.name())

        def is_stale() -> bool:
            with suppress(FileNotFoundError):
                return (entry.folder / (BEGUN if (entry.folder / BEGUN).exists() else LOG)).stat().st_mtime < since
            return False

        if is_stale():
            with lock(entry.lock_file("use"), self.request.cancelled):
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
        shims = self.request.launcher.runner_home / "shims"
        first = [str(interpreter.path.parent)] if in_build else interpreter.search_path(shims)
        build.variables.update(
            PATH=os.pathsep.join([*first, build.variables.get("PATH", os.defpath)]),
            PWD=str(build.checkout),
            ALLCLOSE_REVISION=self.request.source.revision,
            ALLCLOSE_CHECKOUT=str(build.checkout),
            ALLCLOSE_PREFIX=str(build.prefix),
            ALLCLOSE_SEED="0",
        )
        return build


def restore(folder: Path, original: Path) -> None:
    """Makes `folder` like `original`, times included, writing only what differs."""
    if folder.is_symlink() or not folder.is_dir():
        remove(folder)
        folder.mkdir()
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IRWXU)
    present, wanted = _listing(folder), _listing(original)
    for name in present.keys() - wanted.keys():
        remove(folder / name)
    for name, state in wanted.items():
        if stat.S_ISDIR(state[0]):
            restore(folder / name, original / name)
        elif present.get(name) != state and (stat.S_ISREG(state[0]) or stat.S_ISLNK(state[0])):
            remove(folder / name)
            shutil.copy2(original / name, folder / name, follow_symlinks=False)


def _listing(folder: Path) -> dict[str, tuple[int, int, int]]:
    with os.scandir(folder) as entries:
        states = {entry.name: entry.stat(follow_symlinks=False) for entry in entries}
    return {name: (state.st_mode, state.st_size, state.st_mtime_ns) for name, state in states.items()}
