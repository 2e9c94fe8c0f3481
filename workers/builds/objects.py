"""Reads and writes a mirror's objects with no checkout, and finds a commit's Git LFS files among them.

The runner fetches those files into the mirror and copies them out itself, so that no filter's settings matter.
"""

import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from os import fsdecode, fsencode
from pathlib import Path
from tempfile import TemporaryDirectory

from workers.shared.errors import InconclusiveError
from workers.shared.variables import trusted_variables

# With these, the same two commits always give the same mixed one.
AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Allclose", "EMAIL": "", "DATE": "2000-01-01T00:00:00Z"}.items()
}
# Lists the paths that differ between two trees. Left to itself, git lets .gitmodules hide a submodule's change.
CHANGED_PATHS = ("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none")
LONGEST_POINTER = 1023
VERSION = re.compile(rb"\s*version https?://(git-lfs\.github\.com|hawser\.github\.com|git-media\.io)/")
POINTER = re.compile(rb"\s*version \S+\s+oid sha256:([0-9a-f]{64})\s+size \d+\s*")

Entries = dict[str, str]  # each path's mode and object, as git's index lists them


class Objects:
    """Calling it runs git on a mirror's objects alone, with an index of its own in an empty folder."""

    def __init__(self, mirror: Path, folder: str) -> None:
        self._folder = folder
        places = {"GIT_DIR": str(mirror), "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": f"{folder}/index"}
        self._variables = trusted_variables() | AUTHOR | places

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

    def small_contents(self, entries: Entries, most_bytes: int) -> dict[str, bytes]:
        """By path, for the files that are no larger."""
        blobs = {path: entry.split()[1] for path, entry in entries.items() if entry.startswith("100")}

        def each(option: str, paths: Iterable[str]) -> bytes:
            return fsencode(self("cat-file", option, stdin="".join(f"{blobs[path]}\n" for path in paths).encode()))

        sizes = zip(blobs, map(int, each("--batch-check=%(objectsize)", blobs).split()), strict=True)
        small = [path for path, size in sizes if size <= most_bytes]
        stream = BytesIO(each("--batch=%(objectsize)", small))
        return {path: stream.read(int(stream.readline()) + 1)[:-1] for path in small}


def object_format(commit: str) -> str:
    """Of the repository in which this is a full id."""
    return "sha1" if len(commit) == 40 else "sha256"


@contextmanager
def open_objects(mirror: Path) -> Iterator[Objects]:
    with TemporaryDirectory() as folder:
        yield Objects(mirror, folder)


@dataclass(frozen=True)
class LfsFile:
    path: str
    pointer: bytes  # what git has in its place
    stored: Path

    def replace_pointer(self, checkout: Path) -> None:
        """Follows no link, as an earlier build may have left one."""
        file = checkout / self.path
        if file.resolve() != file or not file.is_file() or file.stat().st_size > LONGEST_POINTER:
            return
        if file.read_bytes().split() == self.pointer.split():  # attributes may have changed its line ends
            mode = file.stat().st_mode
            file.unlink()
            shutil.copyfile(self.stored, file)
            file.chmod(mode)


def lfs_files(mirror: Path, commit: str) -> Iterator[LfsFile]:
    with open_objects(mirror) as git:
        git("read-tree", commit)
        entries = git.entries(":(attr:filter=lfs)")
        if not entries:
            return
        contents = git.small_contents(entries, LONGEST_POINTER)
        store = mirror / git("config", "--default=lfs", "lfs.storage").strip() / "objects"
    for path, content in contents.items():
        if VERSION.match(content):
            if not (match := POINTER.fullmatch(content)):
                raise InconclusiveError(f"The Git LFS pointer {path} is damaged, or needs an extension.")
            name = match[1].decode()
            yield LfsFile(path, content, store / name[:2] / name[2:4] / name)


def hide_lfsconfig(mirror: Path) -> None:
    """git-lfs reads .lfsconfig from HEAD, so HEAD becomes an empty commit. Were it missing, a tag could stand in."""
    with open_objects(mirror) as git:
        empty = git("commit-tree", "--no-gpg-sign", "-m", "Empty", git("write-tree").strip())
        git("update-ref", "--no-deref", "HEAD", empty.strip())
