"""Resolves and installs added packages with uv, from wheels only.

uv has the network and the user's credentials. It is only ever given the environment's own interpreter, which has none
of these packages on its path.
"""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import canonicalize_name

from workers.builds.recipe import Added, BuildRequest
from workers.builds.remotes import LEFT_OUT, NO_SOLUTION, uv_cause, uv_command
from workers.confinement.launcher import Access
from workers.confinement.processes import run_trusted
from workers.machine.cache import Entry, key, lock
from workers.shared.disk import DISK_IS_FULL
from workers.shared.errors import InconclusiveError, UnusableError
from workers.shared.variables import build_key, settings_for_build, trusted_variables

Pins = dict[str, str]  # the version of each package

UV_SECONDS = 900
COMPILE_SECONDS = 300
PINNED = re.compile(r"^([\w.-]+)(?:==(\S+)| @ )", re.MULTILINE)
UNDATED = re.compile(r"([\w.]+)-\S+ is missing an upload date")
EMPTY_LIST = re.compile(r"warning: .* does not contain any dependencies\n")
# uv writes either form, by the length of the interpreter's path.
SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")


class NoSolutionError(InconclusiveError):
    """The index was reached, and has nothing that fits."""


class Installer:
    def __init__(self, request: BuildRequest) -> None:
        self._request = request
        self._variables = trusted_variables() | settings_for_build(request.launcher.environment, {}, "")
        self._undated: set[str] = set()  # packages whose index gives no dates

    def resolve(
        self,
        requirements: Iterable[str],
        limits: Iterable[str],
        kept: Mapping[str, str],
        day: date | None,
        of_any_day: Collection[str] = (),
    ) -> Pins:
        """The versions as of the day. Those `kept` are taken as installed, and if one has no version it suits any need.

        Raises NoSolutionError, or InconclusiveError.
        """
        with self._downloads() as downloads, TemporaryDirectory(dir=downloads.folder) as name:
            folder = Path(name)
            stand_ins = [_stand_in(folder, package, version) for package, version in kept.items() if version]
            ignored = [*LEFT_OUT, *(package for package in kept if not kept[package])]
            for file, lines in {"wanted": requirements, "limits": [*limits, *stand_ins], "ignored": ignored}.items():
                (folder / f"{file}.txt").write_text("\n".join(lines))
            command = ["compile", "wanted.txt", "-c", "limits.txt", "--excludes", "ignored.txt", "-o", "pins.txt"]
            while True:
                known = set(self._undated)
                try:
                    self._uv(downloads, folder, *command, "--no-header", *_dated(day, {*of_any_day, *known}))
                    break
                except NoSolutionError:
                    if self._undated == known:
                        raise
            found = PINNED.findall((folder / "pins.txt").read_text())
        return {canonicalize_name(package): version for package, version in found}

    @contextmanager
    def installed(self, pins: Pins) -> Iterator[Added]:
        """One folder serves all of a project's revisions and scripts that have these versions. Raises as `resolve`."""
        request, launcher = self._request, self._request.launcher
        exact = sorted(f"{name}=={version}" for name, version in pins.items())
        python = (str(launcher.interpreter.path.resolve()), launcher.interpreter.version)
        name = key(request.source.location, *python, launcher.key_part, build_key(launcher.environment, ""), *exact)
        with request.cache.use(f"added-{name}", request.cancelled) as entry:
            added = Added(entry.folder / "site", pins, entry.folder if request.source.kind == "pypi" else None)
            with lock(entry.lock_file("build"), request.cancelled):
                if not entry.is_complete():
                    entry.clear()
                    added.site.mkdir(parents=True)
                    self._install(exact, added)
                    entry.seal(count_linked=False)
                    request.cache.evict()
            if not entry.is_complete():
                raise InconclusiveError(DISK_IS_FULL)
            try:
                yield added
            finally:
                Entry(request.cache.folder / "uv").touch()  # the files are links into it, and are counted there

    def _install(self, exact: list[str], added: Added) -> None:
        """No date is given here, so a user's own `exclude-newer` still keeps out what is too new for it."""
        if not exact:
            return
        with self._downloads() as downloads:
            try:
                options = ["--target", "site", "--no-deps", "--no-compile-bytecode"]
                self._uv(downloads, added.site.parent, "install", *options, *exact)
            finally:
                downloads.seal()
        for program in added.site.glob("bin/*"):
            _start_with_python_on_path(program)
        if added.bytecode_home is None:  # runs cannot write it. Compiling runs none of the packages' code
            launcher = self._request.launcher
            argv = [launcher.interpreter.path, "-I", "-m", "compileall", "-qq", "-x", "/tests?/", added.site]
            launcher.run(list(map(str, argv)), Path("/"), {}, Access(writes=[added.site]), COMPILE_SECONDS)

    @contextmanager
    def _downloads(self) -> Iterator[Entry]:
        with self._request.cache.use("uv", self._request.cancelled) as entry:
            yield entry
            if not entry.is_complete():
                entry.seal()

    def _uv(self, downloads: Entry, folder: Path, *arguments: str) -> None:
        options = ["--python", str(self._request.launcher.interpreter.path), "--only-binary", ":all:"]
        argv = [*uv_command(), "--cache-dir", str(downloads.folder / "cache"), "pip", *arguments, *options]
        done = run_trusted(argv, folder, self._variables, self._request.cancelled, UV_SECONDS)
        self._undated.update(map(canonicalize_name, UNDATED.findall(done.output)))
        if done.status is None:
            raise UnusableError(f"The added packages had not been installed after {UV_SECONDS // 60} minutes.")
        if done.status != 0:
            kind = NoSolutionError if NO_SOLUTION in done.output else InconclusiveError
            raise kind(
                f"The added packages cannot be installed: {_cause(done.output)}.", EMPTY_LIST.sub("", done.output)
            )


def _cause(output: str) -> str:
    """Of two requirements that clash, it names both."""
    steps = re.findall(r"[Bb]ecause (.*?), we can conclude", " ".join(output.split()))
    clash = next((step for step in steps if " depend" in step or step.count("require ") > 1), "")
    return re.sub(r"\byou require\b", "the run needs", clash or uv_cause(output)).rstrip(".")


def _dated(day: date | None, of_any_day: set[str]) -> list[str]:
    """A day more, since a release's wheels and its companions' may be uploaded around midnight."""
    if day is None:
        return []
    exceptions = [f"--exclude-newer-package={name}=false" for name in sorted(of_any_day)]
    return [f"--exclude-newer={day + timedelta(days=1)}T23:59:59Z", *exceptions]


def _stand_in(folder: Path, package: str, version: str) -> str:
    """A wheel with only a name and a version, so that uv resolves against what is there, be it on no index."""
    stem = f"{package.replace('-', '_')}-{version}"
    with zipfile.ZipFile(wheel := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
    return f"{package} @ {wheel.as_uri()}"


def _start_with_python_on_path(program: Path) -> None:
    """uv names the interpreter that it was given, but a release has one of its own."""
    if program.is_file() and not program.is_symlink() and (line := SHEBANG.match(text := program.read_bytes())):
        program.unlink()  # it may be a link into uv's cache
        program.write_bytes(b"#!/usr/bin/env python\n" + text[line.end() :])
        program.chmod(0o755)
