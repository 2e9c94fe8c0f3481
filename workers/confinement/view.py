"""Which files a confined program sees. Paths are plain strings, which is how the guard takes them."""
# ruff: noqa: PTH100, PTH110, PTH114, PTH115, PTH118, PTH120

import os
import pwd
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from os.path import abspath, dirname, exists, islink, join, normpath
from pathlib import Path

from workers.confinement import HIDDEN, READ, WRITE, Rules, mode_of

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/snap", "/nix/store", "/gnu/store"),
    *("/etc/resolv.conf", "/run/opengl-driver", "/run/nvidia/driver", "/var/lib/dpkg", "/var/lib/ca-certificates"),
)
DEVICES = re.compile("null|zero|full|u?random|nvidia.*|kfd|dri|dxg|accel|infiniband")
# What these variables name is a part of the toolchain.
SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CC", "CXX", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH"),
    *("PIP_FIND_LINKS", "PIP_CONSTRAINT", "UV_FIND_LINKS"),
)
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
NEEDED_ANYWHERE = ("PYTHONPATH", "PIP_CONFIG_FILE", "UV_CONFIG_FILE", *CERTIFICATES)  # in the user's home too
BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share")
WORKERS = Path(__file__).resolve().parents[1]
MOST_LINKS = 40


class View:
    """Of two rules for one path, the later counts."""

    def __init__(self, runner_home: Path) -> None:
        self.rules: Rules = {}
        self.links: dict[str, str] = {}  # those on the way to what is shown
        self.show(SYSTEM, READ)
        private = [_resolve(path)[0] for path in _private_places(runner_home)]
        self._private = {path for path in (*private, *_closed_to_others("/etc")) if path != "/" and exists(path)}
        self.rules |= dict.fromkeys(self._private, HIDDEN)

    def show(self, paths: Iterable[str | Path], mode: str) -> None:
        for path in filter(exists, paths):
            self._add(*_resolve(path), mode)

    def show_tools(self, paths: Iterable[str | Path]) -> None:
        """For paths that nobody gave by name: they may lie inside a private place, but never open one as a whole."""
        for real, links in map(_resolve, filter(exists, paths)):
            if real not in self._private and real not in ("/", "/tmp") and mode_of(real, self.rules) != WRITE:
                self._add(real, links, READ)

    def show_search_paths(self, variables: Mapping[str, str]) -> None:
        """What the runner merely inherited stays hidden if it is in the user's home."""
        for name in (*SEARCH_PATHS, *NEEDED_ANYWHERE):
            inherited = () if name in NEEDED_ANYWHERE else _entries(os.environ.get(name, ""))
            for entry in _entries(variables.get(name, "")):
                if entry not in inherited or mode_of(_resolve(entry)[0], self.rules) != HIDDEN:
                    above, _, last = entry.rpartition("/")
                    self.show_tools([entry, *(f"{above}/{other}" for other in BESIDE_BIN if last == "bin")])

    def reachable(self, search_path: str) -> str:
        """A PATH without hidden folders. Under Landlock a shell would find a program there, and fail to start it."""
        partly_shown = {dirname(path) for path, mode in self.rules.items() if mode != HIDDEN}

        def is_hidden(entry: str) -> bool:
            real = _resolve(entry)[0]
            return entry.startswith("/") and mode_of(real, self.rules) in (None, HIDDEN) and real not in partly_shown

        return os.pathsep.join(filterfalse(is_hidden, search_path.split(os.pathsep)))

    def needed_rules(self) -> Rules:
        """Only the rules that differ from their parent folder's, since each costs a mount.

        A folder in /tmp gets a rule of its own, so that a write there fails, and is not just lost.
        """
        in_tmp = {"/".join(path.split("/")[:3]) for path in self.rules if path.startswith("/tmp/")}
        rules = {path: HIDDEN for path in in_tmp if mode_of(path, self.rules) is None} | self.rules
        return {path: mode for path, mode in rules.items() if path == "/" or mode != mode_of(dirname(path), rules)}

    def _add(self, real: str, links: dict[str, str], mode: str) -> None:
        # A program may have planted a link wherever it can write.
        if all(mode_of(link, self.rules) != WRITE for link in links):
            self.links |= links
            self.rules[real] = mode


def devices() -> list[str]:
    return [entry.path for entry in os.scandir("/dev") if DEVICES.fullmatch(entry.name)]


def tracker_folders() -> list[Path]:
    """Where a tracker on this machine would keep its state."""
    usual = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "allclose")
    return [Path(folder).expanduser() for folder in (os.environ.get("ALLCLOSE_HOME"), usual) if folder]


def _private_places(runner_home: Path) -> Iterator[str | Path]:
    yield from (runner_home, *tracker_folders(), Path.home(), Path.home() / ".local/share")
    yield from (folder / "store" for folder in tracker_folders())  # it may be a link to a larger disk
    if (store := os.environ.get("ALLCLOSE_STORE", "").strip()) and "://" not in store:
        yield Path(store).expanduser()
    with suppress(KeyError):
        if (account := Path(pwd.getpwuid(os.getuid()).pw_dir)) not in map(Path, SYSTEM):
            yield account
    if (WORKERS.parent / "manage.py").exists():  # a clone may hold the demo's state, and docker/.env
        yield WORKERS.parent
    if (key := os.environ.get("ALLCLOSE_GITHUB_APP_KEY", "")) and "\n" not in key:
        yield Path(key).expanduser()
    if (database := os.environ.get("DATABASE_URL", "")).startswith("sqlite:///"):
        yield from (database.removeprefix("sqlite:///") + suffix for suffix in ("", "-wal", "-shm"))


@cache
def _closed_to_others(folder: str) -> list[str]:
    """Keys and passwords, which the runner's user may be able to read all the same."""
    closed = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                closed += [entry.path] if os.access(entry, os.R_OK) else []
            elif entry.is_dir(follow_symlinks=False):
                closed += _closed_to_others(entry.path)
    return closed


def _resolve(path: str | Path) -> tuple[str, dict[str, str]]:
    """The real path, and the symbolic links that are followed to reach it, with their targets."""
    real, ahead, links = "/", abspath(path).split("/"), {}
    followed = 0
    while ahead and followed < MOST_LINKS:
        step = normpath(join(real, ahead.pop(0)))
        if islink(step):
            target = links[step] = os.readlink(step)
            ahead[:0] = target.split("/")
            real, followed = "/" if target.startswith("/") else real, followed + 1
        else:
            real = step
    return real, links


def _entries(value: str) -> list[str]:
    return [entry.rstrip("/") for entry in value.split(os.pathsep) if entry.startswith("/") and entry.strip("/")]
