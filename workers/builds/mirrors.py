"""Checks out commits, with their submodules, from one local mirror per URL."""

import os
import re
from pathlib import Path

from workers.cache import key, lock, remove
from workers.confinement.launcher import Access, Launcher
from workers.errors import InconclusiveError
from workers.processes import Finished, run_trusted
from workers.variables import inherited_variables, trusted_variables

GIT_SECONDS = 3600
NEVER_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}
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
CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


class Mirrors:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._folder = launcher.runner_home / "mirrors"
        self._cancelled = launcher.cancelled
        self._folder.mkdir(parents=True, exist_ok=True)

    def check_out(self, url: str, commit: str, ref: str, top: Path, inside: str = "") -> list[Path]:
        """Gives the folders that it borrows objects from. Over another commit, only what differs is written."""
        mirror, target = self.fetch(url, commit, ref), top / inside
        top.mkdir(exist_ok=True)

        def git(*arguments: str | Path) -> str:
            # Confined, since an earlier build may have changed the tree's git settings, or put links in it.
            variables = inherited_variables() | {"GIT_CEILING_DIRECTORIES": str(target.parent)}
            argv, access = [*GIT, "-C", target, *arguments], Access([mirror], [top])
            return _output(self._launcher.run(argv, top, variables, access, GIT_SECONDS), arguments[0])

        if not (target / ".git").exists():
            git("clone", "--quiet", "--shared", "--no-checkout", "--", mirror, ".")
        git("checkout", "--quiet", "--force", "--detach", commit)
        borrowed = [mirror / "objects"]
        listing = git("config", "--file", ".gitmodules", "--list") if (target / ".gitmodules").is_file() else ""
        for path, its_url in _submodules(listing):
            mode, _, pinned, *_ = [*git("ls-tree", commit, "--", path).split(), "", "", ""]
            if mode == "160000":
                borrowed += self.check_out(_resolve(_absolute(url), its_url), pinned, "", top, str(Path(inside, path)))
        return borrowed

    def fetch(self, url: str, commit: str, ref: str) -> Path:
        """The mirror, once it has the commit."""
        if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit):
            raise InconclusiveError(f"{commit!r} is not a full commit id.")
        url = _absolute(url)
        mirror = self._folder / key(url)
        with lock(mirror.with_suffix(".lock"), self._cancelled):
            if not mirror.exists():
                remove(draft := mirror.with_suffix(".new"))
                algorithm = "sha1" if len(commit) == 40 else "sha256"
                made = self._git(self._folder, "init", "--quiet", "--bare", f"--object-format={algorithm}", draft)
                _output(made, "init")
                draft.rename(mirror)
            elif self._has(mirror, commit):
                return mirror
            for left_by_a_kill in mirror.rglob("*.lock"):
                left_by_a_kill.unlink()
            # The ref may have moved since, and not every server hands out a commit by its id.
            refspecs = [f"+{name}:refs/heads/{key(name)}" for name in (ref, commit) if name]
            for refspec in (*refspecs, "+refs/heads/*:refs/upstream/*"):
                options = ("--quiet", "--force", "--prune", "--update-shallow", "--no-recurse-submodules")
                fetch = self._git(mirror, "fetch", *options, "--", url, refspec)
                if self._has(mirror, commit):
                    return mirror
        problem = _first_line(fetch.output) or "the repository does not have it"
        raise InconclusiveError(f"Could not fetch {commit[:10]} from {CREDENTIALS.sub('', url)}: {problem}")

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
