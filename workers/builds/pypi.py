"""Installs a release, from wheels only, in a virtual environment of its own."""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from workers.builds.recipe import Build, Order, Recipe
from workers.cache import Entry, key, remove
from workers.confinement.launcher import Access
from workers.confinement.refusals import last_lines
from workers.errors import BuildError, InconclusiveError
from workers.interpreters import Interpreter
from workers.logs import last_line
from workers.processes import Finished, run_trusted
from workers.variables import build_key, for_a_run, settings_for_build, settings_for_run, trusted_variables

INSTALL_SECONDS = 3600
IMPORT_SECONDS = 300
STAGED = "staged"
NO_SOLUTION = "No solution found"
NUMPY_CLASH = "compiled using NumPy 1.x"  # some modules print this and import all the same


class PypiRecipe(Recipe):
    counts_linked_files = False  # dependencies are hard links into uv's cache, so releases share them

    def __init__(self, order: Order, needs_onnx: bool) -> None:
        super().__init__(order)
        try:
            self._package = canonicalize_name(order.source.location, validate=True)
            self._release = f"{self._package}=={Version(order.source.revision)}"
        except (InvalidName, InvalidVersion):
            raise BuildError(f"{order.source.location} {order.source.revision} is not a release's name.") from None
        self._requirements = [self._release, "numpy", *(["onnx"] if needs_onnx else [])]
        self._settings = settings_for_build(order.launcher.environment, {}, "")
        self._log = ""

    def name(self) -> str:
        launcher = self.order.launcher
        python, index = launcher.interpreter, build_key(launcher.environment, "")
        return f"pypi-{key(str(python.path.resolve()), python.version, launcher.reach, index, *self._requirements)}"

    def packages(self, build: Build) -> Sequence[str]:
        return _main_module(self._package, build.prefix)

    def interpreter(self, entry: Entry) -> Interpreter:
        return Interpreter(entry.folder / "prefix" / "bin" / "python", self.order.launcher.interpreter.version)

    def own_variables(self, entry: Entry) -> dict[str, str]:
        return {"PYTHONPYCACHEPREFIX": str(entry.folder / "prefix" / "bytecode")}

    def make(self, build: Build) -> str:
        build.checkout.mkdir()
        build.pristine.mkdir()
        build.share([build.prefix / "lib", build.prefix / "bin"])
        with self.order.cache.use("uv", self.order.cancelled) as downloads:
            try:
                self._install(build, downloads)
            finally:
                remove(build.entry.folder / STAGED)
                downloads.seal()
        return self._log

    def _install(self, build: Build, downloads: Entry) -> None:
        """uv has the user's own settings and credentials, so the venv is empty whenever uv may start its Python."""

        def uv(*arguments: str | Path) -> Finished:
            argv = [find_uv_bin(), "--cache-dir", downloads.folder / "cache", "--color", "never", *arguments]
            done = run_trusted(
                argv, build.entry.folder, trusted_variables() | self._settings, self.order.cancelled, INSTALL_SECONDS
            )
            self._log += f"$ uv {' '.join(map(str, arguments))}\n{done.output}"
            if done.status != 0 and NO_SOLUTION not in done.output:
                raise InconclusiveError(f"Could not install {self._release}: {_cause(done.output)}", self._log)
            return done

        def empty_venv() -> None:
            remove(build.prefix)
            uv("venv", "--quiet", "--no-project", "--python", self.order.launcher.interpreter.path, "prefix")
            (build.prefix / "bytecode").mkdir()

        empty_venv()
        wheels_only = ("--python", "prefix", "--only-binary", ":all:")
        (build.entry.folder / "release.in").write_text(self._release)
        locked = uv("pip", "compile", "--quiet", *wheels_only, "--no-deps", "release.in", "-o", "pylock.toml")
        if locked.status != 0:
            raise BuildError(f"{self._release} cannot be installed: {_cause(locked.output)}", self._log)
        install = ("pip", "install", *wheels_only, "--prefix", STAGED)
        # No other release shares the package's own files, so they stay out of uv's cache and go when the build does.
        uv(*install, "--no-cache", "--no-deps", self._release)
        problem = ""
        for restriction in _restrictions(build.entry.folder / "pylock.toml"):
            if problem:  # uv would keep a dependency that is too new for the date
                empty_venv()
                uv(*install, "--exact", "--no-deps", self._release)
            installed = uv(*install, *restriction, *self._requirements)
            if installed.status != 0:
                problem = problem or f"cannot be installed: {_cause(installed.output)}"
            elif failure := self._import_failure(build):
                problem = problem or f"does not import: {failure}"
            else:
                return
        raise BuildError(f"{self._release} {problem}", self._log)

    def _import_failure(self, build: Build) -> str:
        shutil.copytree(build.entry.folder / STAGED, build.prefix, copy_function=_link, dirs_exist_ok=True)
        modules = ["numpy", *self._requirements[2:], *_main_module(self._package, build.prefix)]
        argv = [str(build.interpreter.path), "-c", f"import {', '.join(modules)}"]
        launcher, variables = self.order.launcher, for_a_run(build.variables, network=False)
        variables |= settings_for_run(launcher.environment, variables, network=False)
        access = Access([build.checkout, *build.shared], [build.prefix])
        check = launcher.run(argv, build.checkout, variables, access, IMPORT_SECONDS)
        self._log += f"$ python -c '{argv[-1]}'\n{check.output}"
        if check.status == 0 and NUMPY_CLASH not in check.output:
            return ""
        refusal = launcher.refusal(last_lines(check.output), variables, access)
        return f"{last_line(check.output) or f'exit status {check.status}'} {refusal}".rstrip()


def _link(source: str, target: str) -> None:
    if not os.path.lexists(target):  # the venv's own files stay
        os.link(source, target)


def _restrictions(lock_file: Path) -> Iterator[list[str]]:
    """Today's dependencies, then with numpy 1, then those of the release's own day.

    The last is the most faithful, but would give nearly every release a numpy of its own on disk.
    """
    yield []
    yield ["numpy<2"]
    wheels = tomllib.loads(lock_file.read_text())["packages"][0].get("wheels", [])
    if uploads := [wheel["upload-time"] for wheel in wheels if "upload-time" in wheel]:
        yield ["--exclude-newer", (max(uploads) + timedelta(days=1)).isoformat()]


def _main_module(package: str, prefix: Path) -> list[str]:
    """The module that a package is imported by: onnxruntime for onnxruntime-gpu, tvm for apache-tvm."""
    sites = [str(site) for site in prefix.glob("lib/*/site-packages")]
    files = [file.as_posix() for found in distributions(name=package, path=sites) for file in found.files or []]
    modules = {match[1] for file in files if (match := re.fullmatch(r"([A-Za-z]\w*)(/__init__)?\.py", file))}
    namesakes = sorted((module for module in modules if module.lower() in package.replace("-", "_")), key=len)
    return namesakes[-1:] or (list(modules) if len(modules) == 1 else [])


def _cause(output: str) -> str:
    text = " ".join(output.partition("\nhint:")[0].split())
    because = re.search(r"Because (.*?)(?: and you require|, we can conclude|$)", text)
    return because[1] if because else text[text.find("error:") :].removeprefix("error: ") or "uv gave no reason"
