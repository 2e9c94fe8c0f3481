"""Builds a commit with the project's own command."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from workers.builds.mirrors import Mirrors
from workers.builds.packages import packages_of
from workers.builds.recipe import Build, BuildRequest, Recipe, restore
from workers.confinement.launcher import Access
from workers.confinement.logs import last_line
from workers.confinement.refusals import last_lines
from workers.machine.cache import key, remove
from workers.machine.limits import build_seconds
from workers.shared.errors import BuildError
from workers.shared.variables import build_key, inherited_variables, settings_for_build

CHECKOUT_VERSION = "2"  # raised when a commit's checkout gets other files, so that no older build is used
COMPILERS = ("cc", "c++", "hipcc", "nvcc")
COMPILER_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")


class GitRecipe(Recipe):
    def __init__(self, request: BuildRequest, commit: str = "") -> None:
        """`commit` takes the revision's place, when it has been given another's tests."""
        super().__init__(request)
        self._commit = commit or request.source.revision
        self.has_other_tests = self._commit != request.source.revision

    def name(self) -> str:
        return f"git-{key(self._settings_key(), self._commit, CHECKOUT_VERSION)}"

    def packages(self, build: Build) -> Sequence[str]:
        return packages_of(build.pristine, build.prefix)

    def make(self, build: Build) -> str:
        build.share(self._check_out(build.checkout))
        build.prefix.mkdir()
        log = self._run_command(build) if self.request.source.build_command else ""
        restore(build.pristine, build.checkout)
        return log

    def _run_command(self, build: Build) -> str:
        launcher, line = self.request.launcher, self.request.source.build_command
        with self._own_tree(build) if self.request.source.unmerged else self._build_tree() as tree:
            (home := tree.with_name("home")).mkdir(exist_ok=True)  # so ccache lasts as long as the tree's entry
            access = Access(build.shared, [build.checkout, build.prefix, tree], home, network=True)
            variables = {**build.variables, "ALLCLOSE_BUILD_TREE": str(tree)}
            variables |= settings_for_build(launcher.environment, variables, line)
            shell = launcher.start(["/bin/sh", "-c", line], build.checkout, variables, access)
            command = self.request.watch.follow(shell).finish(build_seconds())
            if command.status is None or command.status > 128:
                remove(tree)  # it may hold half-written files that look up to date
        if command.status != 0:
            ending = "ran out of time" if command.status is None else f"failed with exit status {command.status}"
            if refusal := launcher.refusal(last_lines(command.output), variables, access):
                raise BuildError(f"The build {ending}: {refusal}", command.output)
            raise BuildError(f"The build {ending}: {last_line(command.output)}".removesuffix(": "), command.output)
        return command.output

    @contextmanager
    def _own_tree(self, build: Build) -> Iterator[Path]:
        """For one build only, so that what an unmerged commit leaves behind reaches no other commit."""
        self._check_out(tree := build.entry.folder / "tree")
        yield tree
        remove(tree)
        remove(tree.with_name("home"))

    @contextmanager
    def _build_tree(self) -> Iterator[Path]:
        """A second checkout that outlives the build, moved from commit to commit, with its untracked files kept.

        Between builds it lies under another name. So a run that reaches into it finds nothing, rather than another
        revision's binaries, and a tree found under the working name was interrupted.
        """
        request = self.request
        with (
            request.cache.use(f"tree-{self._settings_key()}", request.cancelled) as entry,
            request.watch.turn(entry.lock_file("build"), request.cancelled),
        ):
            tree, resting = entry.folder / "tree", entry.folder / "resting"
            remove(tree)
            if not entry.is_complete():  # the disk was full during its last build
                remove(resting)
            if resting.exists():
                resting.rename(tree)
            self._check_out(tree)
            yield tree
            if tree.exists():
                tree.rename(resting)
            entry.seal()

    def _check_out(self, target: Path) -> list[Path]:
        source = self.request.source
        made_from = (
            [source.revision, source.tests_from] if source.tests_from and self._commit != source.revision else []
        )
        mirrors = Mirrors(self.request.launcher)
        return mirrors.check_out(source.location, self._commit, source.ref, target, made_from=made_from)

    def _settings_key(self) -> str:
        """All that a build depends on, but for the commit."""
        source, launcher, variables = self.request.source, self.request.launcher, inherited_variables()
        if not source.build_command:
            return key(source.location, launcher.key_part)
        given = [build_key(launcher.environment, source.build_command), *sorted(launcher.environment.allowed_paths)]
        named = [variables.get(name, "") for name in COMPILER_VARIABLES]
        programs = [shutil.which(name, path=variables.get("PATH")) for name in (*COMPILERS, *named[:2]) if name]
        found = [Path(os.path.realpath(program)) for program in programs if program]
        toolchain = [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in found]
        python = (str(launcher.interpreter.path.parent), launcher.interpreter.version)
        return key(source.location, source.build_command, launcher.key_part, *given, *python, *named, *toolchain)
