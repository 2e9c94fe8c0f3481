"""Starts builds, reproducers and experiments, each with no more than it was given."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Event

from workers.confinement import HIDDEN, LANDLOCK, NAMESPACES, READ, WRITE, mode_of
from workers.confinement.processes import Child, Finished, Plan
from workers.confinement.refusals import Grants
from workers.confinement.view import WORKERS, View, devices
from workers.machine.interpreters import Interpreter
from workers.machine.limits import NO_LIMITS, Limits
from workers.protocol import NO_SANDBOX, Confinement, Environment
from workers.shared.errors import InconclusiveError
from workers.shared.masking import Mask

PROBE_SECONDS = 60
# In a program's own home, so that no kernel that one revision compiled is served to another.
JIT_CACHES = {
    "TRITON_CACHE_DIR": ".triton/cache",
    "TORCHINDUCTOR_CACHE_DIR": ".cache/torchinductor",
    "TORCH_EXTENSIONS_DIR": ".cache/torch_extensions",
    "CUDA_CACHE_PATH": ".nv/ComputeCache",
}


@dataclass(frozen=True)
class Access:
    """What a program gets besides the system, the interpreter, the allowed paths and a temporary folder."""

    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()
    home: Path | None = None  # for caches; without one, the temporary folder serves
    network: bool = False
    link: tuple[Path, Path] | None = None  # a path and where it leads; see `can_link_privately`


@dataclass(frozen=True)
class Launcher:
    environment: Environment
    interpreter: Interpreter
    runner_home: Path
    mask: Mask  # of the environment's secrets
    cancelled: Event

    @property
    def sandbox_command(self) -> str:
        """The environment's own sandbox, which takes the place of ours around reproducers."""
        return "" if self.environment.sandbox == NO_SANDBOX else self.environment.sandbox

    @property
    def method(self) -> str:
        """Empty if nothing is confined. Raises InconclusiveError unless the environment has agreed to that."""
        if self.environment.sandbox == NO_SANDBOX:
            return ""
        if (found := kernel_confinement()).problem and not self.sandbox_command:
            raise InconclusiveError(found.refusal)
        return found.method

    @property
    def key_part(self) -> str:
        """A part of each build's cache key, since what confined code has written must never run unconfined."""
        return "confined" if self.method else "unconfined"

    def can_link_privately(self, path: Path) -> bool:
        """Whether a reproducer would find the link of its `Access` at this path, whatever lies there on the disk."""
        if self.method != NAMESPACES or self.sandbox_command:
            return False
        return mode_of(str(path), self._view(Access(), {}).rules) in (None, HIDDEN)

    def start(
        self,
        argv: Sequence[str | Path],
        folder: Path,
        variables: Mapping[str, str],
        access: Access,
        limits: Limits = NO_LIMITS,
        has_channel: bool = False,
        is_reproducer: bool = False,
    ) -> Child:
        if is_reproducer and self.sandbox_command:
            argv = ["/bin/sh", "-c", f'{self.sandbox_command} "$@"', "sandbox", *argv]
            variables = {**variables, "ALLCLOSE_NETWORK": str(int(access.network))}
        elif self.method:
            view = self._view(access, variables)
            variables = {
                **self._own_variables(access),
                **variables,
                "PATH": view.reachable(variables.get("PATH", os.defpath)),
            }
            plan = _plan(self.method, view, access.network, self._links_in_home())
            return Child(argv, folder, variables, self.cancelled, limits, has_channel, plan)
        places = {name: os.environ[name] for name in ("HOME", "TMPDIR", "XDG_RUNTIME_DIR") if name in os.environ}
        if access.home and not self.sandbox_command:
            places |= _jit_caches(access.home)
        return Child(argv, folder, places | dict(variables), self.cancelled, limits, has_channel)

    def run(
        self, argv: Sequence[str | Path], folder: Path, variables: Mapping[str, str], access: Access, seconds: float
    ) -> Finished:
        return self.start(argv, folder, variables, access).finish(seconds)

    def refusal(
        self, lines: list[str], variables: Mapping[str, str], access: Access, is_reproducer: bool = False
    ) -> str:
        """What a program that failed with these lines was denied, and how to give it that. Empty if nothing."""
        method = "" if is_reproducer and self.sandbox_command else self.method
        rules = self._view(access, variables).rules if method else {"/": WRITE}
        grants = Grants(variables, rules, access.home, access.network or not method, method == LANDLOCK, is_reproducer)
        refusal = grants.explain(lines)
        if "--allow-path" in refusal and (missing := [path for path in self._allowed() if not path.exists()]):
            return f"The allowed path {missing[0]} does not exist on the runner. {refusal}"
        return refusal

    def _view(self, access: Access, variables: Mapping[str, str]) -> View:
        view = View(self.runner_home)
        for path, mode in self._allowed().items():
            view.show([path], mode)
        view.show([*access.writes, *filter(None, [access.home])], WRITE)
        view.show_tools([WORKERS, self.interpreter.path, *self.interpreter.folders])
        view.show_search_paths(variables)
        view.show(access.reads, READ)
        if access.link:
            view.links[str(access.link[0])] = str(access.link[1])
        return view

    def _allowed(self) -> dict[Path, str]:
        """The allowed paths with their modes. The writable come first, so that no link in one is followed."""
        given = sorted(self.environment.allowed_paths, key=lambda path: path.endswith(":ro"))
        return {Path(path.removesuffix(":ro")).expanduser(): READ if path.endswith(":ro") else WRITE for path in given}

    def _own_variables(self, access: Access) -> dict[str, str]:
        own = {"PYTHONUSERBASE": self.interpreter.user_base} if self.interpreter.user_base else {}
        if os.getuid() == 0:
            own["TAR_OPTIONS"] = "--no-same-owner"  # root has no right to give files away here
        if access.home:
            own |= {"HOME": str(access.home), **_jit_caches(access.home)}
        return own

    def _links_in_home(self) -> dict[str, str]:
        """So that ~/data is found under that name once it is allowed, and so is the interpreter."""
        home, shown = Path.home(), [*self._allowed(), *map(Path, self.interpreter.folders)]
        shown += home.iterdir() if home in self._allowed() else []
        return {str(path.relative_to(home)): str(path) for path in sorted(shown) if home in path.parents}


@cache
def kernel_confinement() -> Confinement:
    """The first method that works on this machine."""
    if sys.platform != "linux":
        return Confinement(problem="that takes Linux")
    problems = []
    for method in (NAMESPACES, LANDLOCK):
        if not (problem := obstacle_to(method)):
            return Confinement(method=method)
        problems.append(f"{method}: {problem}")
    return Confinement(problem="; ".join(problems))


@cache
def obstacle_to(method: str) -> str:
    """Why this kernel cannot confine by the method, found by trying it on a real program. Empty if it can."""
    plan = _plan(method, View(Path.home()), network=False, links_in_home={})
    try:
        trial = Child(["/bin/sh", "-c", ":"], Path("/"), {}, Event(), plan=plan).finish(PROBE_SECONDS)
    except InconclusiveError as error:
        return str(error).partition(": ")[2] or str(error)
    return "" if trial.status == 0 else trial.output.strip()[-100:] or "a shell does not start"


def _jit_caches(home: Path) -> dict[str, str]:
    return {name: str(home / folder) for name, folder in JIT_CACHES.items()}


def _plan(method: str, view: View, network: bool, links_in_home: dict[str, str]) -> Plan:
    arguments = {"rules": view.needed_rules(), "links": view.links, "devices": devices(), "network": network}
    return Plan(method, arguments, links_in_home)
