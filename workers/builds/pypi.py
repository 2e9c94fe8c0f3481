"""Installs a release, from wheels only, in a virtual environment of its own."""

import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from workers.builds.nightlies import USUAL, Origin, companions, origins_of, secrets_of
from workers.builds.packages import main_module
from workers.builds.recipe import Build, BuildRequest, Recipe
from workers.builds.remotes import LEFT_OUT, NO_SOLUTION, uv_cause, uv_command
from workers.confinement.launcher import Access
from workers.confinement.logs import last_line
from workers.confinement.processes import Finished, run_trusted
from workers.confinement.refusals import last_lines
from workers.machine.cache import Entry, key, remove
from workers.machine.interpreters import Interpreter
from workers.shared.errors import BuildError, InconclusiveError
from workers.shared.masking import Mask
from workers.shared.variables import build_key, for_a_run, settings_for_build, settings_for_run, trusted_variables

INSTALL_SECONDS = 3600
IMPORT_SECONDS = 300
STAGED = "staged"
WHEELS_ONLY = ("--python", "prefix", "--only-binary", ":all:")
NUMPY_CLASH = "compiled using NumPy 1.x"  # some modules print this and import all the same


class PypiRecipe(Recipe):
    counts_linked_files = False  # dependencies are hard links into uv's cache, so releases share them

    def __init__(self, request: BuildRequest, needs_onnx: bool) -> None:
        super().__init__(request)
        try:
            self._package = canonicalize_name(request.source.location, validate=True)
            version = Version(request.source.revision)
        except (InvalidName, InvalidVersion):
            raise BuildError(f"{request.source.location} {request.source.revision} is not a release's name.") from None
        # A final release never comes from there, such as the one that a script's reporter had.
        self._nightly_index = request.source.nightly_index if version.is_prerelease else ""
        # Asked for ==2.0.dev1, uv would take the same night's 2.0.dev1+cu126.
        self._release = f"{self._package}{'===' if self._nightly_index else '=='}{version}"
        self._requirements = [self._release, "numpy", *(["onnx"] if needs_onnx else [])]
        self._settings = settings_for_build(request.launcher.environment, {}, "")
        self._mask = Mask(secrets_of(self._nightly_index), parts=True)
        self._log = ""

    def name(self) -> str:
        launcher = self.request.launcher
        python, index = launcher.interpreter, build_key(launcher.environment, "")
        contents = [*self._requirements, *(["may not import"] if launcher.environment.packages else [])]
        contents += filter(None, [self._nightly_index])
        return f"pypi-{key(str(python.path.resolve()), python.version, launcher.key_part, index, *contents)}"

    def packages(self, build: Build) -> Sequence[str]:
        return main_module(self._package, build.prefix)

    def interpreter(self, entry: Entry) -> Interpreter:
        return Interpreter(entry.folder / "prefix" / "bin" / "python", self.request.launcher.interpreter.version)

    def own_variables(self, entry: Entry) -> dict[str, str]:
        return {"PYTHONPYCACHEPREFIX": str(entry.folder / "prefix" / "bytecode")}

    def make(self, build: Build) -> str:
        build.checkout.mkdir()
        build.pristine.mkdir()
        build.share([build.prefix / "lib", build.prefix / "bin"])
        with self.request.cache.use("uv", self.request.cancelled) as downloads:
            try:
                self._install(build, downloads)
            finally:
                remove(build.entry.folder / STAGED)
                downloads.seal()
        return self._log

    def _note(self, output: str) -> None:
        self._log += output
        self.request.watch.write(output.encode(errors="replace"))

    def _install(self, build: Build, downloads: Entry) -> None:
        """uv has the user's own settings and credentials, so the venv is empty whenever uv may start its Python."""
        uv = partial(self._uv, build, downloads)

        def empty_venv() -> None:
            remove(build.prefix)
            uv("venv", "--quiet", "--no-project", "--python", self.request.launcher.interpreter.path, "prefix")
            (build.prefix / "bytecode").mkdir()

        empty_venv()
        origin = self._lock(build, uv)
        lock = build.entry.folder / "pylock.toml"  # which stays, so its addresses must keep no token
        lock.write_text(re.sub(r'https?://[^"\s]+', lambda url: self._mask.text(url[0]), lock.read_text()))
        release = _locked(build)
        if not Requirement(self._release).specifier.contains(release["version"], prereleases=True):
            raise InconclusiveError(f"uv's overrides put {release['version']} in place of {self._release}.", self._log)
        (build.entry.folder / "left-out.in").write_text("\n".join(LEFT_OUT))
        install = ("pip", "install", *WHEELS_ONLY, "--prefix", STAGED, "--excludes", "left-out.in")
        # No other release shares the package's own files, so they stay out of uv's cache and go when the build does.
        alone = partial(uv, *install, "--no-cache", "--no-deps", origin=origin)
        own = [self._release]
        alone(*own)
        if self._nightly_index:
            needed = list(companions(build.entry.folder / STAGED, build.interpreter.version))
            own += [each for each in needed if alone(each).status == 0]  # the usual indexes may have the others
        problem = ""
        for restriction in _restrictions(_uploaded(release)):
            if problem:  # uv would keep a dependency that is too new for the date
                empty_venv()
                uv(*install, "--exact", "--no-deps", *own, origin=origin)
            installed = uv(*install, *restriction, *own[1:], *self._requirements)
            if installed.status != 0:
                problem = problem or f"cannot be installed: {uv_cause(installed.output)}"
            elif failure := self._import_failure(build):
                problem = problem or f"does not import: {failure}"
            else:
                return
        if installed.status != 0 or not self.request.launcher.environment.packages:  # which may be what it lacks
            raise BuildError(f"{self._release} {problem}", self._log)

    def _lock(self, build: Build, uv: Callable[..., Finished]) -> Origin:
        """Finds the release's wheel, and says where."""
        (build.entry.folder / "release.in").write_text(self._release)
        lock = ("pip", "compile", "--quiet", *WHEELS_ONLY, "--no-deps", "release.in", "-o", "pylock.toml")
        first, *others = origins_of(self._nightly_index) if self._nightly_index else [USUAL]
        if (locked := uv(*lock, origin=first)).status == 0:
            return first
        for origin in others:
            with suppress(InconclusiveError):  # an index need not have a page at its own address
                if uv(*lock, origin=origin).status == 0:
                    return origin
        raise BuildError(f"{self._release} cannot be installed: {uv_cause(locked.output)}", self._log)

    def _uv(self, build: Build, downloads: Entry, *arguments: str | Path, origin: Origin = USUAL) -> Finished:
        arguments += origin.options
        argv = [*uv_command(), "--cache-dir", downloads.folder / "cache", *arguments]
        self._note(f"$ uv {' '.join(map(str, arguments))}\n")
        variables = origin.instead_of(trusted_variables() | self._settings)
        done = run_trusted(argv, build.entry.folder, variables, self.request.cancelled, INSTALL_SECONDS)
        done = replace(done, output=self._mask.text(done.output))
        self._note(done.output)
        if done.status != 0 and NO_SOLUTION not in done.output:
            raise InconclusiveError(f"Could not install {self._release}: {uv_cause(done.output)}", self._log)
        return done

    def _import_failure(self, build: Build) -> str:
        shutil.copytree(build.entry.folder / STAGED, build.prefix, copy_function=_link, dirs_exist_ok=True)
        modules = ["numpy", *self._requirements[2:], *main_module(self._package, build.prefix)]
        argv = [str(build.interpreter.path), "-c", f"import {', '.join(modules)}"]
        launcher, variables = self.request.launcher, for_a_run(build.variables, network=False)
        variables |= settings_for_run(launcher.environment, variables, network=False)
        access = Access([build.checkout, *build.shared], [build.prefix])
        self._note(f"$ python -c '{argv[-1]}'\n")
        check = launcher.run(argv, build.checkout, variables, access, IMPORT_SECONDS)
        self._note(check.output)
        if check.status == 0 and NUMPY_CLASH not in check.output:
            return ""
        refusal = launcher.refusal(last_lines(check.output), variables, access)
        return f"{last_line(check.output) or f'exit status {check.status}'} {refusal}".rstrip()


def release_day(build: Build) -> date | None:
    """None if the index gives no dates."""
    uploaded = _uploaded(_locked(build))
    return uploaded.date() if uploaded else None


def _locked(build: Build) -> dict[str, Any]:
    release: dict[str, Any] = tomllib.loads((build.entry.folder / "pylock.toml").read_text())["packages"][0]
    return release


def _uploaded(release: dict[str, Any]) -> datetime | None:
    return max((wheel["upload-time"] for wheel in release.get("wheels", []) if "upload-time" in wheel), default=None)


def _link(source: str, target: str) -> None:
    if not os.path.lexists(target):  # the venv's own files stay
        os.link(source, target)


def _restrictions(uploaded: datetime | None) -> Iterator[list[str]]:
    """Today's dependencies, then with numpy 1, then those of the release's own day.

    The last is the most faithful, but would give nearly every release a numpy of its own on disk.
    """
    yield []
    yield ["numpy<2"]
    if uploaded:
        yield ["--exclude-newer", (uploaded + timedelta(days=1)).isoformat()]
