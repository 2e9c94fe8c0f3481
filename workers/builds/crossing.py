"""Splits a commit into its code and its tests, and joins the code of one commit with the tests of another."""

import hashlib
import re
import subprocess
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from os import fsdecode, fsencode
from pathlib import Path
from posixpath import normpath
from tempfile import TemporaryDirectory

from workers.builds.mirrors import Mirrors
from workers.builds.recipe import Order
from workers.builds.shared_files import Part, is_shared, mix, parts_of
from workers.errors import InconclusiveError
from workers.variables import trusted_variables

MODULE_RUNNERS = frozenset({"unittest", "nose", "nose2", "nosetests", "--pyargs"})
COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|hip)$")
PROSE = re.compile(r"\.(md|rst)$|^(docs?|\.github)/|(^|/)(change|release|news|history)[^/]*$", re.IGNORECASE)
MOST_FILES, MOST_DIFF_CHARACTERS = 20, 30_000
# With these, the same two commits always give the same mixed one.
AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Allclose", "EMAIL": "", "DATE": "2000-01-01T00:00:00Z"}.items()
}

Entries = dict[str, str]  # each path's mode and object, as git's index lists them


@dataclass(frozen=True)
class Sides:
    code: Entries
    tests: Entries
    shared: dict[str, list[Part]]  # those files of the code that may have parts for the tests

    def settings(self, path: str) -> list[bytes]:
        return [part.test for part in self.shared.get(path, ()) if part.test]

    @property
    def digest(self) -> str:
        """Of the tests."""
        settings = list(filter(None, map(self.settings, self.shared)))
        return hashlib.sha256(ascii((self.tests, settings)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Crossing:
    """What a job runs on. With no file changed, that is the revision itself."""

    commit: str
    sides: Sides  # of the commit that gives the tests
    changed: Sequence[str] = ()
    diff: str = ""


def cross(order: Order, commands: Set[str]) -> dict[str, Crossing]:
    """By command. That of a script is empty."""
    source = order.source
    mirrors, tests_from = Mirrors(order.launcher), source.tests_from or source.revision
    for commit in {source.revision, tests_from}:
        mirror = mirrors.fetch(source.location, commit, source.ref)
    return {line: _cross(mirror, source.revision, tests_from, tuple(source.test_paths), line) for line in commands}


def _named_files(command: str) -> set[str]:
    """The files that a command's words may stand for, as the test that it runs."""
    names = set(_names(command))
    compiled = set(filter(COMPILED.search, names))
    # In `cc kernel.c test_kernel.c` or `cc src/kernel.c main.c`, only one is the test.
    tests = {name for name in compiled if "test" in name} or {name for name in compiled if not name.startswith("src/")}
    return names - compiled | (tests or compiled)


def _names(command: str) -> Iterator[str]:
    """What the build installed is not the checkout's. The command may have changed folder first."""
    command = re.sub(r"""(\$\{?(?!ALLCLOSE_PREFIX)\w+\}?|\$\([^)]*\))["']?/""", "", command)
    quoted = [single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", command)]
    words = re.split(r"""[\s'"`;&|<>()=:,]+""", command)
    for word in (*quoted, *words):
        if re.search(r"\w", word):  # a bare * is more often a filter of tests than every file
            yield re.sub(r"^(\.\./)+", "", normpath(word))
    takes_modules = not MODULE_RUNNERS.isdisjoint(words)
    for before, word in pairwise(words):
        if before == "-m" or takes_modules:
            for module in accumulate(word.split("."), "{}/{}".format):
                yield from (f"{module}.py", f"{module}/__main__.py")


@lru_cache(maxsize=8)
def _cross(mirror: Path, revision: str, tests_from: str, test_paths: tuple[str, ...], command: str) -> Crossing:
    # A word may name a file, never a folder. The project's own patterns come last, and so have the last word.
    patterns = [pattern for name in sorted(_named_files(command)) for pattern in (f"**/{name}", f"!**/{name}/")]
    patterns += test_paths
    own = _split(mirror, revision, patterns)
    other = own if tests_from == revision else _split(mirror, tests_from, patterns)
    if own.digest == other.digest:
        return Crossing(revision, own)
    with TemporaryDirectory() as folder:
        git, entries = _Git(mirror, folder), own.code | other.tests
        for path in own.shared.keys() | other.shared.keys():
            if own.settings(path) != other.settings(path):
                mixed = b"".join(mix(own.shared.get(path, []), other.shared.get(path, [])))
                entries[path] = f"100644 {git('hash-object', '-w', '--stdin', stdin=mixed).strip()} 0"
        listing = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
        git("update-index", "-z", "--index-info", stdin=fsencode(listing))
        tree = git("write-tree").strip()
        commit = git("commit-tree", "--no-gpg-sign", "-p", revision, "-m", f"With the tests of {tests_from}", tree)
        changed = git("diff-tree", "-r", "-z", "--name-only", tree, revision).split("\0")[:-1]
        changed = sorted(changed, key=lambda path: _remoteness(path, command))[:MOST_FILES]
        diff = "".join(git("diff-tree", "-p", tree, revision, "--", path) for path in changed)
    return Crossing(commit.strip(), other, changed, diff[:MOST_DIFF_CHARACTERS])


def _split(mirror: Path, commit: str, patterns: Sequence[str]) -> Sides:
    with TemporaryDirectory() as folder:
        git = _Git(mirror, folder)
        git("read-tree", commit)
        tests = git.entries("--ignored", *(f"--exclude={pattern}" for pattern in patterns)) if patterns else {}
        code = {path: entry for path, entry in git.entries().items() if path not in tests}
        shared = {path: parts_of(path, git.content(entry)) for path, entry in code.items() if is_shared(path)}
    return Sides(code, tests, shared)


def _remoteness(path: str, command: str) -> tuple[bool, ...]:
    """In a large repository, most tests that changed are of no concern to this one."""
    return path.rpartition("/")[2] not in command, not path.endswith("conftest.py"), bool(PROSE.search(path))


class _Git:
    """Works on a mirror's objects alone, with an index of its own in an empty folder."""

    def __init__(self, mirror: Path, folder: str) -> None:
        self._folder = folder
        places = {"GIT_DIR": str(mirror), "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": f"{folder}/index"}
        self._variables = trusted_variables() | AUTHOR | places | {"GIT_LITERAL_PATHSPECS": "1"}

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        argv = ["git", "-c", "core.hooksPath=/dev/null", *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, cwd=self._folder, env=self._variables)
        if done.returncode:
            raise InconclusiveError(f"git {arguments[0]} failed: {fsdecode(done.stderr)}")
        return fsdecode(done.stdout)

    def entries(self, *options: str) -> Entries:
        lines = self("ls-files", "-z", "--cached", "--stage", *options).split("\0")[:-1]
        return {path: entry for entry, _, path in (line.partition("\t") for line in lines)}

    def content(self, entry: str) -> bytes:
        return fsencode(self("cat-file", "blob", entry.split()[1]))
