"""The build tree: a second checkout that moves from commit to commit, so that a build compiles only what changed.

Between builds it lies under another name. So a run that reaches for its path never finds another revision's binaries,
and a folder that is found at that path was interrupted.

An incremental build is a copy of the whole tree, in which ctest's files, RPATHs and compiled strings still name the
tree's path. For that build's runs, the path is a link to the copy.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from workers.builds.recipe import BEGUN, BuildRequest
from workers.builds.turns import is_written
from workers.machine.cache import Entry, remove, try_lock, wait_until
from workers.protocol import BuildStage


class Tree:
    def __init__(self, request: BuildRequest, name: str) -> None:
        self._request = request
        self._name = name
        self.path = request.cache.folder.resolve() / name / "tree"
        self.home = self.path.with_name("home")  # so ccache lasts as long as the tree
        self.begun = self.path.with_name(BEGUN)  # touched whenever a build starts with no earlier files
        self.used = self.path.with_name("used")  # there once a build has written in the tree
        self._resting = self.path.with_name("resting")

    @contextmanager
    def for_a_build(self, since: float | None) -> Iterator[None]:
        """Puts the last build's files at the path, if there are any, and keeps what this one leaves there.

        They are dropped if some may be older than the time `since`, as they hold the machine's libraries of then.
        """
        request = self._request
        with (
            request.cache.use(self._name, request.cancelled) as entry,
            request.watch.turn(entry.lock_file("build"), request.cancelled),
        ):
            remove(self.path)
            is_too_old = not self.begun.exists() or self.begun.stat().st_mtime < (since or 0)
            if is_too_old or not entry.is_complete():  # or the disk was full during its last build
                remove(self._resting)
            if self._resting.exists():
                self._resting.rename(self.path)
            else:
                self.begun.touch()
            yield
            if self.path.exists():
                self.set_aside()
            entry.seal()

    @contextmanager
    def noting_use(self) -> Iterator[None]:
        """A command need not name the tree to use it, as it may call a script that does."""
        (started := self.path.with_name("started")).touch()
        yield
        if not self.used.exists() and is_written(self.path, since=started.stat().st_mtime_ns):
            self.used.touch()

    def set_aside(self) -> None:
        """Clears the path. The next build gets these files, unless others are left there by then."""
        remove(self._resting)
        self.path.rename(self._resting)

    @contextmanager
    def linked_to(self, copy: Path) -> Iterator[None]:
        """Unless each run gets a link of its own, this makes one on the disk, and builds and other revisions wait."""
        request = self._request
        if request.launcher.can_link_privately(self.path):
            yield
            return
        with request.cache.use(self._name, request.cancelled) as entry, ExitStack() as held:
            if not self._try_to_link(entry, copy, held):
                with (
                    request.watch.watching(request.source.revision, other_tests=False),
                    request.watch.waiting(BuildStage.AWAITS_TREE),
                ):
                    wait_until(lambda: self._try_to_link(entry, copy, held), request.cancelled)
            yield

    def _try_to_link(self, entry: Entry, copy: Path, held: ExitStack) -> bool:
        """The runs of one build share the lock, which is left in `held`."""
        with try_lock(entry.lock_file("build")) as alone:
            if alone:
                remove(self.path)
                self.path.symlink_to(copy)
        with ExitStack() as attempt, suppress(OSError):
            if attempt.enter_context(try_lock(entry.lock_file("build"), shared=True)) and self.path.readlink() == copy:
                held.push(attempt.pop_all())
                return True
        return False
