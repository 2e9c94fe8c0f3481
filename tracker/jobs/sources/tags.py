"""The tags that name releases, and what each one holds of the branch, as of the mirror's last fetch."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from tracker.jobs.sources.git import Mirror
from tracker.models.projects import USUAL_TEST_PATHS

NUMBERED = re.compile(r"(?P<prefix>\D*|.*?[-_/@][vV]?)(?P<version>\d+(\.\d+)*([-_.+]?[A-Za-z][\w.+-]*)?)")
NO_RELEASE = re.compile(r"(?i)(?<![a-z])(nightly|weekly|latest|snapshot|test|ci|ciflow|trunk|viable)(?![a-z])")

CODE = [
    f":(exclude,glob)**/{name}{end}"
    for name in USUAL_TEST_PATHS
    for end in (["**"] if name[-1] == "/" else ["", "/**"])
]


class Change(NamedTuple):
    """Lines, each after its file."""

    added: set[tuple[str, str]]
    removed: set[tuple[str, str]]

    def undoes(self, fix: "Change") -> bool:
        """Most of what the fix added is gone, and most of what it removed is back."""
        sides = [(done, undone) for done, undone in [(fix.added, self.removed), (fix.removed, self.added)] if done]
        return bool(sides) and all(2 * len(done & undone) > len(done) for done, undone in sides)


def version_of(tag: str) -> Version | None:
    """As of v1.2, rocm-6.2.0, v2.0-rc1 or b1234."""
    with suppress(InvalidVersion):
        if (parts := NUMBERED.fullmatch(tag)) and not NO_RELEASE.search(parts["prefix"]):
            return Version(parts["version"])
    return None


def release_names(tags: Iterable[str]) -> set[str]:
    """Beside numbers with dots, a bare one is some other marker, unless it is a v2 that does not follow a v2.1."""
    versions = {tag: version for tag in tags if (version := version_of(tag))}
    dotted = {tag for tag, version in versions.items() if len(version.release) > 1}
    majors = {tag.partition(".")[0] for tag in dotted}
    return dotted | {tag for tag in versions if not dotted or (re.fullmatch(r"v\d+", tag) and tag not in majors)}


class TagReader(Mirror):
    def release_tags(self) -> dict[str, str]:
        """The commit of each. One that leads to a tree or a file is left out."""
        listing = self._git(
            "for-each-ref",
            "--format=%(refname:strip=2) %(objecttype) %(objectname) %(*objecttype) %(*objectname)",
            "refs/tags",
        )
        rows = (line.rstrip(" ").split(" ") for line in listing.split("\n") if line)  # a name may hold other blanks
        targets = {name: target[-2:] for name, *target in rows}
        commits = {}
        for name in release_names(targets):
            kind, target = targets[name]
            if commit := target if kind == "commit" else kind == "tag" and self.resolve(target):  # a tag of a tag
                commits[name] = commit
        return commits

    def newest_held(self, commits: Collection[str], positions: Mapping[str, int]) -> dict[str, int]:
        """For each commit, the highest position among its ancestors and itself, or -1. One walk serves them all."""
        held = dict(positions)
        if not positions.keys() >= set(commits):
            for line in self._git("rev-list", "--parents", "--topo-order", "--reverse", "--tags").splitlines():
                commit, *parents = line.split()
                held.setdefault(commit, max((held.get(parent, -1) for parent in parents), default=-1))
        return {commit: held.get(commit, -1) for commit in commits}

    def code_changed(self, first: str, second: str) -> Change:
        """Without tests and docs, which a revert often leaves in, and without lines that only moved."""
        signed: dict[str, set[tuple[str, str]]] = {"+": set(), "-": set()}
        file = ""
        for line in self._git("diff-tree", "-r", "--patch", "--unified=0", first, second, "--", *CODE).split("\n"):
            if line.startswith("diff --git "):
                file = line
            elif re.match(r"[+-](?![+-]{2} ).*\w", line):
                signed[line[0]].add((file, line[1:].strip()))
        return Change(added=signed["+"] - signed["-"], removed=signed["-"] - signed["+"])
