"""Builds a commit with the project's own command."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from workers.builds import leftovers
from workers.builds.mirrors import Mirrors
from workers.builds.packages import packages_of
from workers.builds.recipe import BEGUN, Build, BuildRequest, Recipe, restore
from workers.builds.tree import Tree
from workers.confinement.launcher import Access
from workers.confinement.logs import last_line
from workers.confinement.refusals import last_lines
from workers.machine.cache import Cache, key, lock_any, remove
from workers.machine.limits import build_seconds, builds_at_once
from workers.protocol import BuildReport, BuildStage, Environment
from workers.shared.build_logs import error_lines
from workers.shared.errors import BuildError
from workers.shared.variables import build_key, inherited_variables, settings_for_build, trusted_variables

CHECKOUT_VERSION = "2"  # raised when a commit's checkout gets other files, so that no older build is used
COMPILERS = ("cc", "c++", "hipcc", "nvcc")
COMPILER_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
NAMES = "names"  # in a build's entry: an empty file for each environment and revision that it has served
MOST_NAMES = 500  # in a heartbeat
UNSET = re.compile(
    r"KeyError: '([A-Z][A-Z_0-9]+)'|(\w+): (?:parameter (?:null or )?not set|unbound variable)"
    r"|\b([A-Z][A-Z_0-9]+) (?:environment variable )?(?:(?:is|was) not (?:set|defined)|must be set)"
)


@dataclass(frozen=True)
class Attempt:
    """One run of the build command."""

    log: str
    failure: str = ""


class GitRecipe(Recipe):
    def __init__(self, request: BuildRequest, commit: str = "") -> None:
        """`commit` takes the revision's place, when it has been given another's tests."""
        super().__init__(request)
        source = request.source
        self._commit = commit or source.revision
        self.has_other_tests = self._commit != source.revision
        self._is_copy_of_tree = source.incremental and bool(source.build_command) and not source.unmerged
        self._since: float | None = None

    def name(self) -> str:
        return f"git-{key(self._settings_key, self._commit, CHECKOUT_VERSION)}"

    def packages(self, build: Build) -> Sequence[str]:
        return packages_of(build.pristine, build.prefix)

    @contextmanager
    def built(self, control: bool = False, since: float | None = None) -> Iterator[tuple[Build, BuildReport]]:
        self._since = since
        with super().built(control, since) as (build, report):
            self._note_name(build)
            if not self._is_copy_of_tree:
                yield build, report
                return
            with self._tree.linked_to(build.checkout):
                yield replace(build, tree=self._tree.path), report

    def make(self, build: Build) -> str:
        build.prefix.mkdir()
        attempt = self._build_and_copy_tree(build) if self._is_copy_of_tree else self._build_in_checkout(build)
        if attempt.failure:
            raise BuildError(attempt.failure, attempt.log)
        restore(build.pristine, build.checkout)
        return attempt.log

    def _build_in_checkout(self, build: Build) -> Attempt:
        source = self.request.source
        build.share(self._check_out(build.checkout))
        if not source.build_command:
            return Attempt("")
        if not source.unmerged:
            with self._in_tree(build):
                self._check_out(self._tree.path)
                with self._tree.noting_use():
                    return self._run_command(build, build.checkout, self._tree.path, self._tree.home)
        # It has a tree and a home to itself, so that what it leaves behind reaches no other commit.
        own_tree, home = build.entry.folder / "tree", build.entry.folder / "home"
        if not source.incremental:
            self._check_out(own_tree)
        attempt = self._run_command(build, build.checkout, build.checkout if source.incremental else own_tree, home)
        remove(own_tree)
        remove(home)
        return attempt

    def _build_and_copy_tree(self, build: Build) -> Attempt:
        tree = self._tree

        def build_in_tree() -> Attempt:
            with leftovers.removed(tree.path, self.request.launcher, self._variables(build, tree.path, tree.path)):
                build.share(self._check_out(tree.path))
                return self._run_command(build, tree.path, tree.path, tree.home)

        with self._in_tree(build):
            is_used = tree.path.exists()
            attempt = build_in_tree()
            if attempt.failure and is_used and tree.path.exists():  # what another commit left may be to blame
                tree.set_aside()
                remove(build.prefix)
                build.prefix.mkdir()
                self.request.watch.write(b"\nThe incremental build failed, so it starts again from a clean checkout.\n")
                if (attempt := build_in_tree()).failure:
                    remove(tree.path)  # the one that was set aside is further along
            if not attempt.failure:
                restore(build.checkout, tree.path)
        return attempt

    @contextmanager
    def _in_tree(self, build: Build) -> Iterator[None]:
        """A build that takes over the tree's files counts as being as old as the oldest of them."""
        with self._tree.for_a_build(self._since):
            if self._is_copy_of_tree or self._tree.used.exists():
                shutil.copy2(self._tree.begun, build.entry.folder / BEGUN)
            yield

    def _run_command(self, build: Build, checkout: Path, tree: Path, home: Path) -> Attempt:
        request, launcher = self.request, self.request.launcher
        home.mkdir(exist_ok=True)
        variables = self._variables(build, checkout, tree)
        access = Access(build.shared, [checkout, build.prefix, tree], home, network=True)
        turns = [launcher.runner_home / f"build-{number}.lock" for number in range(builds_at_once())]
        with lock_any(turns, request.cancelled, waiting=partial(request.watch.waiting, BuildStage.AWAITS_TURN)):
            shell = launcher.start(["/bin/sh", "-c", request.source.build_command], checkout, variables, access)
            command = request.watch.follow(shell).finish(build_seconds())
        if command.status == 0:
            return Attempt(command.output)
        if command.status is None or command.status > 128:
            remove(tree)  # it may hold half-written files that look up to date
        ending = "ran out of time" if command.status is None else f"failed with exit status {command.status}"
        lines = last_lines(command.output)
        said = next(iter(error_lines(command.output)), last_line(command.output))
        cause = launcher.refusal(lines, variables, access) or said.replace(f"{checkout}/", "").strip()
        if advice := _about_lacked_variable(lines, launcher.environment, variables):
            cause = f"{cause.rstrip('.')}. {advice}"
        return Attempt(command.output, f"The build {ending}: {cause}".removesuffix(": "))

    def _variables(self, build: Build, checkout: Path, tree: Path) -> dict[str, str]:
        places = {"PWD": str(checkout), "ALLCLOSE_CHECKOUT": str(checkout), "ALLCLOSE_BUILD_TREE": str(tree)}
        variables = build.variables | places
        request = self.request
        return variables | settings_for_build(request.launcher.environment, variables, request.source.build_command)

    def _note_name(self, build: Build) -> None:
        source = self.request.source
        if source.build_command:
            name = f"{self.request.launcher.environment.name} {source.revision}"
            with suppress(OSError):  # such as a full disk, which the batch notices for itself
                (build.entry.folder / NAMES).mkdir(exist_ok=True)
                (build.entry.folder / NAMES / name).touch()

    @property
    def _tree(self) -> Tree:
        return Tree(self.request, f"tree-{self._settings_key}")

    def _check_out(self, target: Path) -> list[Path]:
        source = self.request.source
        made_from = (
            [source.revision, source.tests_from] if source.tests_from and self._commit != source.revision else []
        )
        mirrors = Mirrors(self.request.launcher)
        mirrors.fetch_source(source)
        return mirrors.check_out(source.location, self._commit, source.ref, target, made_from=made_from)

    @cached_property
    def _settings_key(self) -> str:
        """All that a build depends on, but for the commit."""
        source, launcher, inherited = self.request.source, self.request.launcher, inherited_variables()
        if not source.build_command:
            return key(source.location, launcher.key_part)
        given = [build_key(launcher.environment, source.build_command), *sorted(launcher.environment.allowed_paths)]
        given += ["incremental"] * source.incremental
        variables = inherited | settings_for_build(launcher.environment, inherited, source.build_command)
        named = [variables.get(name, "") for name in COMPILER_VARIABLES]
        programs = [shutil.which(name, path=variables.get("PATH")) for name in (*COMPILERS, *named[:2]) if name]
        found = [Path(os.path.realpath(program)) for program in programs if program]
        toolchain = [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in found]
        python = (str(launcher.interpreter.path.parent), launcher.interpreter.version)
        return key(source.location, source.build_command, launcher.key_part, *given, *python, *named, *toolchain)


def cached_builds(*caches: Cache) -> dict[str, list[str]]:
    """As in a heartbeat: the revisions whose builds were used last, by environment."""
    used = []
    for cache in caches:
        with suppress(FileNotFoundError):
            for path in cache.folder.glob(f"git-*/{NAMES}/*"):
                with suppress(FileNotFoundError):  # it is being evicted
                    used.append((path.stat().st_mtime, path.name))
    builds = defaultdict(list)
    for _, label in sorted(used)[-MOST_NAMES:]:
        environment, _, revision = label.rpartition(" ")
        builds[environment].append(revision)
    return dict(builds)


def _about_lacked_variable(lines: list[str], environment: Environment, given: Mapping[str, str]) -> str:
    """How to give a failed build the last variable that its log names and that it did not get."""
    for_runs = {*environment.variables, *environment.secrets} - given.keys()
    for line in reversed(lines):
        unset = {match[1] or match[2] or match[3] for match in UNSET.finditer(line)} - given.keys() - {"HOME", "TMPDIR"}
        for name in re.findall(r"\w+", line):
            if name in for_runs or name in unset:
                value = f"${name}" if name in for_runs or name in trusted_variables() else "VALUE"
                why = "only runs get" if name in for_runs else "it lacks"
                return f"Its log names {name}, which {why}. If it needs that, add --build-set '{name}={value}'."
    return ""
