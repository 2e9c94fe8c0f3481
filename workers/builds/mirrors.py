"""Checks out commits, with their submodules, from one local mirror per URL."""

import os
import re
import time
from base64 import b64decode
from collections.abc import Iterator, Sequence
from pathlib import Path

from workers.builds.objects import LfsFile, hide_lfsconfig, lfs_files, object_format, open_objects
from workers.builds.remotes import NEVER_PROMPT, depth_option, fetch_cause, fetching_into
from workers.confinement.launcher import Access, Launcher
from workers.confinement.processes import Finished, run_trusted
from workers.machine.cache import key, lock, remove
from workers.protocol import Merge, Source
from workers.shared import disk
from workers.shared.errors import InconclusiveError
from workers.shared.variables import inherited_variables, trusted_variables

GIT_SECONDS = 3600
MOST_PACKS = 50  # each fetch and each merge adds one, and git slows down with many
SETTINGS = (
    "gc.auto=0",  # checkouts borrow the mirror's objects, and a force-pushed commit may still be a control
    "maintenance.auto=false",
    "fetch.unpackLimit=1",  # a pack arrives whole or not at all
    "core.hooksPath=/dev/null",
    "protocol.ext.allow=never",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)
GIT = ["git", *(part for setting in SETTINGS for part in ("-c", setting))]
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_LFS_SKIP_SMUDGE": "1"}
# A clone of a shallow mirror borrows nothing, and so would lack every commit that came later.
BORROW_FROM_SHALLOW = 'echo "$1/objects" > "$2/.git/objects/info/alternates" && cp "$1/shallow" "$2/.git"'
CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


class Mirrors:
    """The runner's mirrors. A fetch has the user's credentials, and a checkout is confined."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._folder = launcher.runner_home / "mirrors"
        self._cancelled = launcher.cancelled
        self._folder.mkdir(parents=True, exist_ok=True)

    def check_out(
        self, url: str, commit: str, ref: str, top: Path, inside: str = "", made_from: Sequence[str] = ()
    ) -> list[Path]:
        """Gives the folders that it borrows objects from. Over another commit, only what differs is written.

        A crossing is `made_from` commits of the repository, whose attributes say which of its files are in Git LFS.
        """
        mirror, target = self.fetch(url, commit, ref), top / inside
        large = [file for each in made_from or [commit] for file in self._fetch_lfs(mirror, url, each)]
        top.mkdir(exist_ok=True)

        def run(*argv: str | Path) -> Finished:
            # Confined, since an earlier build may have changed the tree's git settings, or put links in it.
            variables = inherited_variables() | NO_SETTINGS | {"GIT_CEILING_DIRECTORIES": str(target.parent)}
            return self._launcher.run(argv, top, variables, Access([mirror], [top]), GIT_SECONDS)

        def git(*arguments: str | Path) -> str:
            return _output(run(*GIT, "-C", target, *arguments), arguments[0])

        def submodules() -> Iterator[tuple[str, str, str]]:
            """Each path and URL that the checkout lists, and what the commit pins there, if anything."""
            listing = git("config", "--file", ".gitmodules", "--list") if (target / ".gitmodules").is_file() else ""
            for path, its_url in _submodules(listing):
                mode, _, pinned, *_ = [*git("ls-tree", commit, "--", path).split(), "", "", ""]
                yield path, its_url, pinned if mode == "160000" else ""

        if not (target / ".git").exists():
            git("clone", "--quiet", "--shared", "--no-checkout", "--", mirror, ".")
        if (mirror / "shallow").exists():
            _output(run("/bin/sh", "-c", BORROW_FROM_SHALLOW, "sh", mirror, target), "clone")
        for path, _, pinned in submodules():
            if not pinned and (target / path / ".git").exists():  # git would leave its files behind
                _output(run("rm", "-rf", target / path), "checkout")
        git("checkout", "--quiet", "--force", "--detach", commit)
        borrowed = [mirror / "objects"]
        for path, its_url, pinned in submodules():
            if pinned:
                borrowed += self.check_out(_resolve(_absolute(url), its_url), pinned, "", top, str(Path(inside, path)))
        for file in large:
            file.replace_pointer(target)
        if large:  # git is to see them as unchanged, and so keep them and their times
            _output(run(*GIT, "-C", target, "-c", "filter.lfs.clean=git cat-file blob :0:%f", "add", "--update"), "add")
        return borrowed

    def fetch_source(self, source: Source) -> Path:
        """The mirror, once it has the revision and the commit that gives the tests."""
        wanted = {source.tests_from: source.tests_ref or source.ref} if source.tests_from else {}
        for commit, ref in (wanted | {source.revision: source.ref}).items():
            if merge := source.merges.get(commit):
                mirror = self._add_merge(source.location, commit, merge)
            else:
                mirror = self.fetch(source.location, commit, ref)
        return mirror

    def _add_merge(self, url: str, commit: str, merge: Merge) -> Path:
        for parent, ref in merge.parents.items():
            mirror = self.fetch(url, parent, ref)
        with lock(mirror.with_suffix(".lock"), self._cancelled):
            if not self._has(mirror, commit):
                self._join_packs(mirror)
                with fetching_into(mirror), open_objects(mirror) as git:
                    git("index-pack", "--stdin", "--fix-thin", stdin=b64decode(merge.pack))
        return mirror

    def fetch(self, url: str, commit: str, ref: str) -> Path:
        """The mirror, once it has the commit."""
        if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit):
            raise InconclusiveError(f"{commit!r} is not a full commit id.")
        url = _absolute(url)
        mirror = self._folder / key(url)
        with lock(mirror.with_suffix(".lock"), self._cancelled):
            if not mirror.exists():
                remove(draft := mirror.with_suffix(".new"))
                algorithm = f"--object-format={object_format(commit)}"
                _output(self._git(self._folder, "init", "--quiet", "--bare", algorithm, draft), "init")
                draft.rename(mirror)
            elif self._has(mirror, commit):
                return mirror
            self._join_packs(mirror)
            # The ref may have moved since, and not every server hands out a commit by its id.
            # Here a ref only tells the server what need not be sent, so all share 256 names.
            refspecs = [f"+{name}:refs/heads/{key(name)[:2]}" for name in (ref, commit) if name]
            for refspec in (*refspecs, "+refs/heads/*:refs/upstream/*"):
                options = ("--quiet", "--force", "--prune", depth_option(mirror), "--no-recurse-submodules")
                with fetching_into(mirror):
                    fetch = self._git(mirror, "fetch", *options, "--", url, refspec)
                    disk.note_if_full(mirror)
                if self._has(mirror, commit):
                    return mirror
        why = ", so its ref was moved or deleted" if ref else ""
        problem = fetch_cause(fetch.output) or f"the repository does not have it{why}"
        raise InconclusiveError(f"Could not fetch {commit[:10]} from {CREDENTIALS.sub('', url)}: {problem}")

    def _join_packs(self, mirror: Path) -> None:
        """Only the small ones, and it drops no object. If that fails, as before git 2.32, they stay as they are."""
        if len(list(mirror.glob("objects/pack/*.pack"))) >= MOST_PACKS:
            with fetching_into(mirror):
                self._git(mirror, "repack", "--quiet", "-d", "--geometric=2")

    def _fetch_lfs(self, mirror: Path, url: str, commit: str) -> list[LfsFile]:
        """This is unconfined and has the user's credentials, so no commit may say where the files come from."""
        files = list(lfs_files(mirror, commit))
        if all(file.stored.exists() for file in files):
            return files
        options = ("-c", f"remote.origin.url={_absolute(url)}", "-c", "lfs.fetchrecentalways=false")
        with lock(mirror.with_suffix(".lfs-lock"), self._cancelled):
            hide_lfsconfig(mirror)
            fetch = self._git(mirror, *options, "lfs", "fetch", "--include=", "--exclude=", "origin", commit)
            if disk.was_full(time.monotonic(), mirror):
                remove(mirror / "lfs" / "incomplete")  # kept to be resumed, and the disk would stay full
        if not (missing := [file.path for file in files if not file.stored.exists()]):
            return files
        if "is not a git command" in fetch.output:
            problem = "Install git-lfs on the runner."
        elif self._git(mirror, "cat-file", "-e", f"{commit}:.lfsconfig").status == 0:
            problem = f"{_lfs_cause(fetch.output)} Its .lfsconfig is not read: set any lfs.url in the runner's git."
        else:
            problem = _lfs_cause(fetch.output)
        raise InconclusiveError(f"Could not fetch the Git LFS file {missing[0]}. {problem}", fetch.output)

    def _has(self, mirror: Path, commit: str) -> bool:
        return self._git(mirror, "cat-file", "-e", f"{commit}^{{commit}}").status == 0

    def _git(self, folder: Path, *arguments: str | Path) -> Finished:
        """With the user's own credentials. No program can write to a mirror."""
        helpers = {name: os.environ[name] for name in ("GH_TOKEN", "GITHUB_TOKEN") if name in os.environ}
        variables = {**trusted_variables(), **helpers, **NEVER_PROMPT, "GIT_CEILING_DIRECTORIES": str(folder.parent)}
        git = run_trusted([*GIT, *arguments], folder, variables, self._cancelled, GIT_SECONDS)
        return git if git.status == 0 else Finished(git.status, CREDENTIALS.sub("", git.output))


def _output(git: Finished, command: str | Path) -> str:
    if git.status != 0:
        raise InconclusiveError(f"git {command} failed: {_first_line(git.output)}", git.output)
    return git.output


def _lfs_cause(output: str) -> str:
    said = re.sub(r"(?m)^(fetch: Fetching|Downloading LFS).*", "", output)
    return f"{fetch_cause(said).rstrip('.') or 'git-lfs gave no reason'}."


def _submodules(listing: str) -> list[tuple[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for name, field, value in re.findall(r"^submodule\.(.*?)\.(path|url|update)=(.*)$", listing, re.MULTILINE):
        modules.setdefault(name, {})[field] = value
    wanted = [module for module in modules.values() if module.get("update") != "none"]
    return [(module["path"].rstrip("/"), module["url"]) for module in wanted if {"path", "url"} <= module.keys()]


def _absolute(url: str) -> str:
    return url if ":" in url.partition("/")[0] else str(Path(url).expanduser().absolute())


def _resolve(parent: str, url: str) -> str:
    """A submodule's URL may be relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    base = parent.rstrip("/")
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"/[^/]*$|(?<=:)[^/:]*$", "", base, count=1)
    return base + url if base.endswith(":") else f"{base}/{url}"


def _first_line(output: str) -> str:
    return output.strip().partition("\n")[0]
