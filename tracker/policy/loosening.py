"""Whether a commit may have loosened a test rather than fixed the code."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from posixpath import normpath

DEFAULT_TEST_PATHS = ("test*/", "docs/", ".github/", "*.md")
PROSE = ("*.md", "*.rst", "docs/")
MODULE_RUNNERS = frozenset({"unittest", "nose", "nose2", "nosetests", "--pyargs"})


def doubt(commits: Sequence[Sequence[str]], test_paths: Sequence[str], command: str = "") -> str:
    """Why not to trust a fix, given the files changed by each commit that may be it. Nothing if there is no reason."""
    changed = [path for paths in commits for path in paths]
    if named := next((path for path in changed if is_named(path, command)), None):
        return f"changed {named}, which the command names"
    if not changed:
        return "changed no files"
    suspects = [paths for paths in commits if not _all_match(paths, PROSE)]
    if _all_match(changed, test_paths) or any(_all_match(paths, test_paths) for paths in suspects):
        return "changed only tests, docs or CI files"
    return ""


def matches(path: str, pattern: str) -> bool:
    """As in .gitignore: a trailing slash means a folder, and a pattern with no other slash fits at any depth."""
    folders_only, pattern = pattern.endswith("/"), pattern.rstrip("/")
    parts = path.split("/")[: -1 if folders_only else None]
    if "/" not in pattern:
        return any(fnmatchcase(part, pattern) for part in parts)
    return any(fnmatchcase("/".join(parts[: end + 1]), pattern.lstrip("/")) for end in range(len(parts)))


def is_named(path: str, command: str) -> bool:
    # The command may have changed folder first.
    return any(fnmatchcase(path, name) or fnmatchcase(path, f"*/{name}") for name in _names(command))


def _names(command: str) -> Iterator[str]:
    """The files that a command's words may stand for. What the build installed is not the checkout's."""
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


def _all_match(paths: Sequence[str], patterns: Sequence[str]) -> bool:
    return all(any(matches(path, pattern) for pattern in patterns) for path in paths)
