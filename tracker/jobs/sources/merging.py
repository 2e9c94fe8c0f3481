"""Running `git merge` on two commits of a mirror, with nobody's settings and next to nothing checked out.

It happens in a scratch repository that borrows the mirror's objects. `git merge-tree` would need none, but git 2.34
lacks it, and in a bare repository it passes over attributes such as `merge=union`.
"""

import os
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tracker.base.errors import UserError
from tracker.base.text import visible
from tracker.jobs.sources.git import Mirror
from workers.builds.objects import AUTHOR, CHANGED_PATHS, object_format
from workers.builds.remotes import fetch_cause

SECONDS_TO_MERGE = 600
REMEDY = "Merge the branch into it, or rebase it."
MOST_NAMED = 10  # of the files that conflict
# The few files that are written must read back as they were, or git would take them for local changes.
AS_STORED = "* -text -eol -ident -filter -working-tree-encoding"


class Conflict(UserError):
    """git cannot merge two commits by itself."""


class Merged(NamedTuple):
    commit: str
    pack: bytes  # as in protocol.Merge
    changed: list[str]  # against the base


def merge(mirror: Mirror, base: str, other: str) -> Merged:
    """The two have a common ancestor, and neither holds the other."""
    with TemporaryDirectory() as folder:
        git = Scratch(Path(folder))
        git.stand_on(mirror, base)
        merging = git.run("merge", "--no-commit", "--no-stat", other, check=False)
        if merging.returncode:
            raise Conflict(f"{other[:10]} conflicts with {base[:10]}{_where(git, merging)}. {REMEDY}")
        tree = git.text("write-tree")
        commit = git.text("commit-tree", "-p", base, "-p", other, "-m", f"Merge {other} into {base}", tree)
        pack = git.run("pack-objects", "--revs", "--thin", "--stdout", stdin=f"{commit}\n^{base}\n^{other}\n").stdout
        return Merged(commit, pack, git.paths(*CHANGED_PATHS, base, tree))


class Scratch:
    """A repository with no hooks, no merge drivers and no filters, since it reads no settings but its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "checkout"
        self._folder.mkdir()
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "XDG_"))}
        alone = {"HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
        self._variables = kept | alone | AUTHOR

    def stand_on(self, mirror: Mirror, commit: str) -> None:
        """Only the attributes are checked out, which is where `git merge` reads them."""
        self.run("init", "--template=", f"--object-format={object_format(commit)}")
        files = {
            "HEAD": commit,
            "objects/info/alternates": str(mirror.path.absolute() / "objects"),
            "info/sparse-checkout": ".gitattributes",
            "info/attributes": AS_STORED,
            "shallow": "\n".join(mirror.boundary()),
        }
        for name, text in files.items():
            if text:
                (file := self._folder / ".git" / name).parent.mkdir(exist_ok=True)
                file.write_bytes(os.fsencode(f"{text}\n"))
        self.run("config", "core.sparseCheckout", "true")
        self.run("read-tree", "-m", "-u", "HEAD")

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).stdout.decode().strip()

    def paths(self, *arguments: str) -> list[str]:
        return self.run(*arguments).stdout.decode(errors="replace").split("\0")[:-1]

    def run(self, *arguments: str, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[bytes]:
        try:
            done = subprocess.run(
                ["git", *arguments],
                input=stdin.encode(),
                capture_output=True,
                cwd=self._folder,
                env=self._variables,
                timeout=SECONDS_TO_MERGE,
            )
        except subprocess.TimeoutExpired as error:
            raise UserError(f"The merge took more than {SECONDS_TO_MERGE} seconds.") from error
        if check and done.returncode:
            raise _failure(done)
        return done


def _where(git: Scratch, merging: subprocess.CompletedProcess[bytes]) -> str:
    if paths := list(dict.fromkeys(entry.partition("\t")[2] for entry in git.paths("ls-files", "-z", "--unmerged"))):
        more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
        return f" in {_one_line(', '.join(paths[:MOST_NAMED]))}{more}"
    # A folder that was split in two conflicts without leaving any file unmerged.
    if said := re.search(r"(?m)^CONFLICT \(.*?\): (.*?)\.?$", merging.stdout.decode(errors="replace")):
        return f": {_one_line(said[1])}"
    raise _failure(merging)


def _failure(done: subprocess.CompletedProcess[bytes]) -> UserError:
    return UserError(f"The merge failed: {_one_line(fetch_cause(done.stderr.decode(errors='replace')))}")


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())
