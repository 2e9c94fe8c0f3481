"""Splits a commit into its code and its tests, and joins the code of one commit with the tests of another.

Most files belong to one side. A shared file, such as CMakeLists.txt, configures both the build and the tests, so it is
split into parts, and only some of those belong to the tests.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate, pairwise
from os import fsencode
from pathlib import Path
from posixpath import normpath
from typing import NamedTuple

from workers.builds.mirrors import Mirrors
from workers.builds.objects import CHANGED_PATHS, Entries, open_objects
from workers.builds.recipe import BuildRequest
from workers.protocol import MOST_CHANGED_TESTS

MOST_DIFF_CHARACTERS = 30_000
MODULE_RUNNERS = frozenset({"unittest", "nose", "nose2", "nosetests", "--pyargs"})
COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|hip)$")
PROSE = re.compile(r"\.(md|rst)$|^(docs?|\.github)/|(^|/)(change|release|news|history)[^/]*$", re.IGNORECASE)
TEST_WORD = re.compile(rb"\S*(?<![a-z])g?test(?:s|ing)?(?![a-z])[^\s)]*", re.IGNORECASE)
CMAKE_RUNS_TESTS = re.compile(rb"\s*(add_test|set_tests_properties|gtest_\w+|enable_testing)\s*\(", re.IGNORECASE)
CMAKE_BUILDS = re.compile(
    rb"\s*(add_executable|add_subdirectory|find_package|target_\w+|\w*add_test\w+)\s*\(\s*([^\s)]*)", re.IGNORECASE
)


class Part(NamedTuple):
    """A section, rule or statement of a shared file."""

    text: bytes
    test: bytes  # what it says of the tests; empty for code


@dataclass(frozen=True)
class Sides:
    """A commit's files, split into code and tests."""

    code: Entries
    tests: Entries
    shared: dict[str, list[Part]]  # those files of the code that may have parts for the tests

    def settings(self, path: str) -> list[bytes]:
        return [part.test for part in self.shared.get(path, ()) if part.test]

    @property
    def digest(self) -> str:
        """Differs whenever the tests do."""
        settings = list(filter(None, map(self.settings, self.shared)))
        return hashlib.sha256(ascii((self.tests, settings)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Crossing:
    """What a job runs on. With no file changed, that is the revision itself."""

    commit: str
    sides: Sides  # of the commit that gives the tests
    changed: Sequence[str] = ()
    diff: str = ""


def cross(request: BuildRequest, commands: Set[str]) -> dict[str, Crossing]:
    """The crossing for each command, since a command may name test files. A script's command is empty."""
    source = request.source
    mirror, tests_from = Mirrors(request.launcher).fetch_source(source), source.tests_from or source.revision
    return {line: _cross(mirror, source.revision, tests_from, tuple(source.test_paths), line) for line in commands}


@lru_cache(maxsize=8)
def _cross(mirror: Path, revision: str, tests_from: str, test_paths: tuple[str, ...], command: str) -> Crossing:
    # A word may name a file, never a folder. The project's own patterns come last, and so have the last word.
    patterns = [pattern for name in sorted(_named_files(command)) for pattern in (f"**/{name}", f"!**/{name}/")]
    patterns += test_paths
    own = _split(mirror, revision, patterns)
    other = own if tests_from == revision else _split(mirror, tests_from, patterns)
    if own.digest == other.digest:
        return Crossing(revision, own)
    with open_objects(mirror) as git:
        entries = own.code | other.tests
        for path in own.shared.keys() | other.shared.keys():
            if own.settings(path) != other.settings(path):
                mixed = b"".join(_mix(own.shared.get(path, []), other.shared.get(path, [])))
                entries[path] = f"100644 {git('hash-object', '-w', '--stdin', stdin=mixed).strip()} 0"
        listing = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
        git("update-index", "-z", "--index-info", stdin=fsencode(listing))
        tree = git("write-tree").strip()
        commit = git("commit-tree", "--no-gpg-sign", "-p", revision, "-m", f"With the tests of {tests_from}", tree)
        changed = git(*CHANGED_PATHS, tree, revision).split("\0")[:-1]
        changed = sorted(changed, key=lambda path: _irrelevance(path, command))[:MOST_CHANGED_TESTS]
        diff = "".join(git("diff-tree", "-p", tree, revision, "--", f":(literal){path}") for path in changed)
    return Crossing(commit.strip(), other, changed, diff[:MOST_DIFF_CHARACTERS])


def _split(mirror: Path, commit: str, patterns: Sequence[str]) -> Sides:
    with open_objects(mirror) as git:
        git("read-tree", commit)
        tests = git.entries("--ignored", *(f"--exclude={pattern}" for pattern in patterns)) if patterns else {}
        code = {path: entry for path, entry in git.entries().items() if path not in tests}
        shared = {path: _parts_of(path, git.content(entry)) for path, entry in code.items() if is_shared(path)}
    return Sides(code, tests, shared)


def _irrelevance(path: str, command: str) -> tuple[bool, ...]:
    """Sorts first the changed files that concern this command. In a large repository, most do not."""
    return path.rpartition("/")[2] not in command, not path.endswith("conftest.py"), bool(PROSE.search(path))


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


def _section(text: bytes) -> bytes:
    return text.strip() if re.match(rb"\[tool[.:]pytest", text) else b""


def _rule(text: bytes) -> bytes:
    return text.strip() if re.match(rb"[\w-]*(test|check)[\w-]*\s*:(?!=)", text) else b""


def _statement(text: bytes) -> bytes:
    """A test program's other sources and libraries belong to the code."""
    if CMAKE_RUNS_TESTS.match(text):
        return text.strip()
    builds = CMAKE_BUILDS.match(text)
    return b" ".join([builds[1], *TEST_WORD.findall(text)]) if builds and TEST_WORD.match(builds[2]) else b""


# By name: how a line that starts a part begins, and what a part says of the tests.
FORMATS: dict[str, tuple[bytes, Callable[[bytes], bytes]]] = {
    "pyproject.toml": (rb"\[[\w\[]", _section),
    "setup.cfg": (rb"\[\w", _section),
    "Makefile": (rb"[^\t\n]", _rule),
    "CMakeLists.txt": (rb"[ \t]*(?:\w+[ \t]*\()|#", _statement),
}


def is_shared(path: str) -> bool:
    return path.rpartition("/")[2] in FORMATS and path.count("/") < 2


def _parts_of(path: str, content: bytes) -> list[Part]:
    start, about_tests = FORMATS[path.rpartition("/")[2]]
    texts = re.split(rb"(?m)^(?=%s)" % start, content.removesuffix(b"\n") + b"\n")
    return [Part(text, about_tests(text)) for text in texts]


def _mix(code: list[Part], tests: list[Part]) -> Iterator[bytes]:
    """The first file, with the second's parts for tests in the places that they have there."""
    ours, theirs = ([part.test or part.text for part in side] for side in (code, tests))
    for change, start, end, other_start, other_end in SequenceMatcher(a=ours, b=theirs).get_opcodes():
        yield from (part.text for part in code[start:end] if change == "equal" or not part.test)
        yield from (part.text for part in tests[other_start:other_end] if change != "equal" and part.test)
