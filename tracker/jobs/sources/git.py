"""The tracker's own bare copy of a repository, for history alone. Runners keep theirs."""

import hashlib
import os
import re
import subprocess
from collections import defaultdict
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime
from pathlib import Path
from zlib import crc32

from filelock import FileLock

from tracker.base.errors import UserError
from tracker.base.text import clean, without_credentials
from tracker.jobs.sources import Listed, run_program
from workers.builds.objects import CHANGED_PATHS, object_format
from workers.builds.remotes import NEVER_PROMPT, depth_option, fetch_cause, fetching_into

SECONDS_TO_ASK = 60
SECONDS_TO_FETCH = 3600
MOST_LINES = 64
MOST_UNMERGED = 200  # refs, besides the branches. What the others led to is left to git to collect.
UNMERGED = "refs/unmerged"
BRANCHES = f"{UNMERGED}/heads"
# The repacking that may follow a fetch has to end before the mirror's lock is let go.
ATTACHED = ("-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false")


class Mirror:
    def __init__(self, url: str, mirrors: Path) -> None:
        self.url = url
        self.path = mirrors / hashlib.sha256(url.encode()).hexdigest()[:16]
        self._lock = FileLock(self.path.with_suffix(".lock"))

    def default_branch(self) -> str:
        listing = self._git("ls-remote", "--symref", "--", self.url, "HEAD", "refs/heads/*", outside=True)
        refs = [line.split("\t") for line in listing.splitlines()]
        branches = [ref.removeprefix("refs/heads/") for _, ref in refs if ref.startswith("refs/heads/")]
        named = [target.removeprefix("ref: refs/heads/") for target, ref in refs if ref == "HEAD"]
        for branch in (*named, "main", "master", *branches):
            if branch in branches:
                return branch
        raise self._unreadable("it has no commits yet.")

    def history(self, branch: str) -> list[Listed]:
        """Fetch the branch, and list its first-parent ancestry, oldest first."""
        ref = f"refs/heads/{branch}"
        self.fetch(ref)
        tags = self._tags()
        return [each._replace(tags=tuple(tags[each.name])) for each in self._log("--first-parent", "--reverse", ref)]

    def _tags(self) -> defaultdict[str, list[str]]:
        """By commit. An annotated tag is listed twice: as itself, and then with ^{} as what it leads to."""
        listing = self._git("ls-remote", "--tags", "--", str(self.path), outside=True)
        targets = {name: target for target, name in re.findall(r"(?m)^(\w+)\trefs/tags/([^^\n]+)", listing)}
        tags = defaultdict(list)
        for name, target in targets.items():
            tags[target].append(name)
        return tags

    def find_unmerged(self, name: str) -> tuple[Listed, str]:
        """Fetch the commit that a branch, tag, other ref or commit id stands for now. Gives it, and its full ref."""
        if not re.fullmatch(r"[^-\s:*?\[\\^~\0][^\s:*?\[\\^~\0]{0,200}", name) or clean(name) != name:
            raise UserError("Name a branch, a tag, a commit, or a ref such as refs/pull/12/head.")
        spellings = [name] if name.startswith("refs/") else [f"refs/{kind}{name}" for kind in ("heads/", "tags/", "")]
        listing = self._git("ls-remote", "--", self.url, *spellings, outside=True).split()
        refs = [ref for ref in spellings if ref in listing]
        if len(refs) > 1:
            raise UserError(f"{name} is ambiguous: say {' or '.join(refs)}.")
        commit = None
        if refs:
            commit = self._fetch_unmerged(refs[0])
        elif re.fullmatch(r"[0-9a-fA-F]{4,64}", name):
            commit = self._fetch_by_id(name)
        if commit is None:
            raise UserError(f"The repository has no branch, tag or commit named {name}.")
        return self._log("-1", commit)[0], refs[0] if refs else ""

    def fetch_commit(self, commit: str, ref: str) -> None:
        """Unless it is here already. The ref led to it once."""
        if self._has(commit):
            return
        with suppress(UserError):  # it may be deleted; any other trouble comes again below
            self._fetch_unmerged(ref)
        if not (self._has(commit) or self._fetch_by_id(commit)):
            raise UserError(f"The repository no longer has {commit[:10]}: its ref was moved or deleted. Ask again.")

    def is_on_a_branch(self, commit: str, ref: str) -> bool:
        """The ref that led to it is tried first, as there may be thousands of branches."""
        with suppress(UserError):  # as above
            tip = self._fetch_unmerged(ref) if ref.startswith("refs/heads/") else None
            if tip and self.merge_base(commit, tip) == commit:
                return True
        self.fetch("refs/heads/*", into=f"{BRANCHES}/*")
        return bool(self.resolve(commit) and self._git("for-each-ref", "--count=1", f"--contains={commit}", BRANCHES))

    def _fetch_unmerged(self, ref: str) -> str | None:
        """Gives the commit that a ref or a full id stands for."""
        local = f"{UNMERGED}/{hashlib.sha256(ref.encode()).hexdigest()}"
        with self._lock:
            self.fetch(ref, into=local)
            commit = self.resolve(local)
            newest_first = self._git("for-each-ref", "--sort=-creatordate", "--format=%(refname)", f"{UNMERGED}/*")
            for old in newest_first.split()[MOST_UNMERGED:]:
                self._git("update-ref", "-d", old)
        return commit

    def _fetch_by_id(self, name: str) -> str | None:
        """Gives the full id."""
        self.fetch("refs/heads/*", into=f"{BRANCHES}/*")
        if len(name) >= 40 and not self._has(name):
            with suppress(UserError):  # not every server hands out a commit by its id
                self._fetch_unmerged(name)
        return self.resolve(name) if self._has(name) else None

    def _has(self, commit: str) -> bool:
        """With all its files. A fetch that was killed may have left the commit alone."""
        try:
            self._git("rev-list", "--quiet", "--objects", f"{commit}^{{commit}}", "--not", "--all", "--")
        except UserError:
            return False
        return True

    def merge_base(self, first: str, second: str) -> str | None:
        return self._git("merge-base", first, second, fine=(0, 1)).strip() or None

    def changed_between(self, first: str, second: str) -> list[str]:
        return self._git(*CHANGED_PATHS, first, second).split("\0")[:-1]

    def _log(self, *arguments: str) -> list[Listed]:
        log = self._git("log", "-z", "--format=%H %ct %s", *arguments, "--")
        commits = (entry.split(" ", 2) for entry in log.split("\0") if entry)
        return [Listed(name, _date(time), subject) for name, time, subject in commits]

    def commits(self, *selection: str) -> set[str]:
        return set(self._git("rev-list", *selection, "--").split())

    def fetch(self, ref: str, into: str = "") -> None:
        """The branch comes with every tag. Left to itself, git would never move or delete one."""
        with self._lock:
            if not (self.path / "HEAD").exists():
                self._create()
            refs = [f"+{ref}:{into}"] if into else [f"+{ref}:{ref}", "+refs/tags/*:refs/tags/*"]
            options = ["--quiet", "--prune", "--no-tags", depth_option(self.path)]
            with fetching_into(self.path, loose_objects=True):
                self._git(*ATTACHED, "fetch", *options, "--", self.url, *refs, seconds=SECONDS_TO_FETCH)
            self._join_history()

    def _create(self) -> None:
        """A fetch needs both ends to name objects by the same hash."""
        ids = self._git("ls-remote", "--heads", "--", self.url, outside=True, seconds=SECONDS_TO_FETCH).split()
        if not ids:
            raise self._unreadable("it has no commits yet.")
        self._git("init", "--bare", "--quiet", f"--object-format={object_format(ids[0])}", str(self.path), outside=True)

    def boundary(self) -> list[str]:
        """The commits whose parents a shallow source did not have."""
        with suppress(FileNotFoundError):
            return (self.path / "shallow").read_text().split()
        return []

    def _join_history(self) -> None:
        """A source that is kept at one depth moves its boundary on, past commits that are here already."""
        boundary, ends = self.boundary(), []
        for commit in boundary:
            header = self._git("cat-file", "commit", commit).partition("\n\n")[0]
            if not all(map(self.resolve, re.findall(r"^parent (\w+)$", header, re.MULTILINE))):
                ends.append(f"{commit}\n")
        if boundary and not ends:
            (self.path / "shallow").unlink()
        elif len(ends) < len(boundary):
            (temporary := self.path / "shallow.new").write_text("".join(ends))
            temporary.replace(self.path / "shallow")

    def resolve(self, name: str) -> str | None:
        """The commit that a tag, the branch or an expression such as main~3 stands for."""
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except UserError:
            return None

    def files(self, commit: str) -> list[str]:
        return self._git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1]

    def grep(self, commit: str, pattern: str, *globs: str) -> list[tuple[str, str]]:
        """Each match of an extended regular expression, after the path of its file."""
        options = ["-I", "-z", "-o", "-E", "--no-color", "--no-line-number", "--no-column", "-e", pattern]
        found = self._git("grep", *options, commit, "--", *globs, fine=(0, 1))
        return re.findall(rf"(?m)^{commit}:([^\0\n]*)\0(.*)", found)

    def changed_files(self, commit: str) -> list[str]:
        """Against the first parent. A renamed file counts under both names."""
        options = ["-1", "-m", "--first-parent", "--no-renames", "--name-only", "--format=", "-z"]
        return [path for path in self._git("log", *options, commit, "--").split("\0") if path]

    def changed_lines(self, commit: str) -> list[int]:
        """Checksums of the lines that it adds or removes. Of many, the lowest, so that its revert has the same."""
        options = ["-1", "-m", "--first-parent", "--no-renames", "--format=", "--unified=0", "--full-index"]
        checksums, file = set(), ""
        for line in self._git("log", "--patch", *options, commit, "--").splitlines():
            if line.startswith("diff --git "):
                file = line
            elif line.startswith("index "):  # all that is known of a binary file
                checksums |= {crc32(blob.encode()) for blob in line.split()[1].split("..") if blob.strip("0")}
            elif re.match(r"[+-](?![+-]{2} ).*\w", line):
                checksums.add(crc32(f"{file}{line[1:].strip()}".encode()))
        return sorted(checksums)[:MOST_LINES]

    def _git(
        self, *arguments: str, outside: bool = False, seconds: float = SECONDS_TO_ASK, fine: tuple[int, ...] = (0,)
    ) -> str:
        command = ["git", *([] if outside else ["--git-dir", str(self.path)]), *arguments]
        try:
            done = run_program(command, os.environ | NEVER_PROMPT, seconds)
        except FileNotFoundError as error:
            raise UserError("git is not installed.") from error
        except subprocess.TimeoutExpired as error:
            raise self._unreadable(f"no answer in {seconds:.0f} seconds.") from error
        if done.returncode not in fine:
            raise self._unreadable(fetch_cause(done.stderr) or "git failed")
        return done.stdout

    def _unreadable(self, cause: str) -> UserError:
        return UserError(without_credentials(f"Cannot read {self.url}: {cause}"))


def _date(timestamp: str) -> datetime | None:
    """A commit may claim any date, or none. The last year is left out, since a time zone could push it over."""
    with suppress(ValueError, OverflowError, OSError):
        if (date := datetime.fromtimestamp(int(timestamp), UTC)).year < MAXYEAR:
            return date
    return None
