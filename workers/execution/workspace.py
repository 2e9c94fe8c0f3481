"""Where a batch's reproducers run: the build, the environment's variables and confinement, and the limits."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

from workers import harness
from workers.builds.recipe import Added, Build, BuildRequest
from workers.confinement.launcher import Access, Launcher
from workers.confinement.logs import Log, last_line
from workers.confinement.processes import Child
from workers.machine.cache import key, remove
from workers.machine.limits import Limits
from workers.machine.slots import Slot
from workers.protocol import Environment, Job
from workers.shared.errors import InconclusiveError
from workers.shared.variables import SHOW_FAILURES, for_a_run, settings_for_run

HARNESS = Path(harness.__file__).resolve().parent
STARTUP = HARNESS / "startup"
SANDBOX_CHECK = '[ "$ALLCLOSE_BUILD_TREE" -ef "$ALLCLOSE_CHECKOUT" ] && echo has the tree; echo started'
NO_TREE = (
    "The sandbox hides $ALLCLOSE_BUILD_TREE, where an incremental build looks for its files. Show the checkout there, "
    'as with --bind "$ALLCLOSE_CHECKOUT" "$ALLCLOSE_BUILD_TREE".'
)
START_SECONDS = 300  # for a sandbox, an interpreter or a backend to come up; not part of any case's time


@dataclass(frozen=True)
class Workspace:
    build: Build
    launcher: Launcher
    reproducers: Path
    limits: Limits
    slot: Slot
    home: Path
    network: bool

    @property
    def environment(self) -> Environment:
        return self.launcher.environment

    @property
    def cancelled(self) -> Event:
        return self.launcher.cancelled

    def start_command(self, line: str, job: Job, more: dict[str, str], has_channel: bool = False) -> Child:
        """Each Python that it starts is watched, and appends its messages to the file ALLCLOSE_RECORD."""
        variables = self.variables(job) | more
        if not self.launcher.sandbox_command:
            variables["ALLCLOSE_PYTEST_BYTECODE"] = str(self.home / ".cache/pytest-bytecode")
        for name, folder in (("PYTHONPATH", STARTUP), ("PATH", STARTUP / "bin")):
            variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
        return self._start(["/bin/sh", "-c", line], variables, has_channel=has_channel)

    def start_harness(
        self,
        *arguments: str,
        reproducers: Sequence[Path],
        job: Job | None = None,
        more: dict[str, str] | None = None,
        writes: Sequence[Path] = (),
    ) -> Child:
        argv = [str(self.build.interpreter.path), str(HARNESS / "launch.py"), *arguments]
        return self._start(argv, self.variables(job) | (more or {}), reproducers, writes, has_channel=True)

    def check_sandbox(self) -> None:
        """A sandbox that cannot start exits like a failing command."""
        if self.launcher.sandbox_command:
            with self._start(["/bin/sh", "-c", SANDBOX_CHECK], self.variables()) as child:
                child.receive(time.monotonic() + START_SECONDS)
            if child.status != 0 or "started" not in child.log.text():
                raise InconclusiveError(f"The sandbox did not start: {last_line(child.log.text())}", child.log.text())
            if self.build.tree and "has the tree" not in child.log.text():
                raise InconclusiveError(NO_TREE)

    def new_log(self, job: Job) -> Log:
        return Log(job.expect, self.launcher.mask.text)

    def refusal(self, lines: list[str]) -> str:
        return self.launcher.refusal(lines, self.variables(), self._access([self.reproducers]), is_reproducer=True)

    def variables(self, job: Job | None = None) -> dict[str, str]:
        own = {"ALLCLOSE_DEVICE": self.environment.device, **self.slot.pin(self.environment)}
        own |= job_variables(job) if job else {}
        if self.launcher.sandbox_command:
            own |= {"ALLCLOSE_HARNESS": str(HARNESS), "ALLCLOSE_REPRODUCERS": str(self.reproducers)}
            own |= {"ALLCLOSE_BUILD_TREE": str(self.build.tree)} if self.build.tree else {}
        variables = SHOW_FAILURES | for_a_run(self.build.variables, self.network) | own
        if added := self.build.added:
            path, python = variables["PATH"].split(os.pathsep), str(self.build.interpreter.path.parent)
            path.insert(path.index(python) + 1, str(added.site / "bin"))
            variables["PATH"] = os.pathsep.join(path)
        variables |= settings_for_run(self.environment, variables, self.network)
        if added:
            variables |= self._added_variables(added, variables.get("PYTHONPATH", ""))
        for name in ("ALLCLOSE_RTOL", "ALLCLOSE_ATOL"):  # the tolerance belongs to the case, not to `--set`
            variables.pop(name, None)
        return variables | own

    def identity(self, job: Job) -> str:
        """The same for runs that start alike but for their seeds. A folder that was made again is another folder."""
        access = self._access([self.reproducers])
        folders = [
            f"{path} {path.stat().st_ino}" for path in (*access.reads, *access.writes, self.home) if path.exists()
        ]
        variables = repr(self.variables(job) | {"ALLCLOSE_SEED": ""})
        return key(
            self.build.identity, str(self.build.interpreter), self.environment.model_dump_json(), variables, *folders
        )

    def _added_variables(self, added: Added, python_path: str) -> dict[str, str]:
        path = [str(STARTUP), python_path, str(added.site) if added.bytecode_home else ""]
        variables = {"ALLCLOSE_ADDED": str(added.site), "PYTHONPATH": os.pathsep.join(filter(None, path))}
        return variables | ({"PYTHONPYCACHEPREFIX": str(self._bytecode)} if self._bytecode else {})

    @property
    def _bytecode(self) -> Path | None:
        """Not the release's own, which runs without these packages would load. Like homes, they go by the network."""
        if not (self.build.added and (home := self.build.added.bytecode_home)):
            return None
        (folder := home / ("bytecode-network" if self.network else "bytecode")).mkdir(exist_ok=True)
        return folder

    def _start(
        self,
        argv: list[str],
        variables: dict[str, str],
        reproducers: Sequence[Path] = (),
        writes: Sequence[Path] = (),
        has_channel: bool = False,
    ) -> Child:
        access = self._access(reproducers)
        access = replace(access, writes=[*access.writes, *writes])
        return self.launcher.start(
            argv, self.build.checkout, variables, access, self.limits, has_channel, is_reproducer=True
        )

    def _access(self, reproducers: Sequence[Path]) -> Access:
        build = self.build
        reads = [*build.shared, *reproducers, *([build.added.site] if build.added else [])]
        if bytecode := self._bytecode:
            return Access([*reads, build.prefix], [build.checkout, bytecode], self.home, self.network)
        link = (build.tree, build.checkout) if build.tree else None
        return Access(reads, [build.checkout, build.prefix], self.home, self.network, link)


@contextmanager
def open_workspace(
    request: BuildRequest, build: Build, reproducers: Path, limits: Limits, slot: Slot, network: bool
) -> Iterator[Workspace]:
    """Its home keeps one build's JIT caches from batch to batch.

    Jobs without `network` are not a maintainer's own. They get a separate home, so they can plant nothing in the other.
    So does each set of added packages.
    """
    added = [str(build.added.site)] if build.added else []
    name = key(build.identity, request.launcher.environment.name, str(network), *added)
    if build.added and request.launcher.sandbox_command:
        build = replace(build, added=replace(build.added, site=_linked_into(reproducers, build.added.site)))
    with request.cache.use(f"home-{name}", request.cancelled) as entry:
        (home := entry.folder / "home").mkdir(exist_ok=True)
        try:
            yield Workspace(build, request.launcher, reproducers, limits, slot, home, network)
        finally:
            entry.seal()


def _linked_into(reproducers: Path, site: Path) -> Path:
    """An environment's own sandbox shows only the folders that it knows of, and that of the reproducers is one."""
    if not (target := reproducers / site.parent.name).exists():
        draft = Path(mkdtemp(dir=reproducers))
        shutil.copytree(site, draft / "site", symlinks=True, copy_function=os.link)
        with suppress(OSError):  # another slot was quicker
            (draft / "site").rename(target)
        remove(draft)
    return target


def job_variables(job: Job) -> dict[str, str]:
    given = {"ALLCLOSE_SEED": job.seed, "ALLCLOSE_RTOL": job.rtol, "ALLCLOSE_ATOL": job.atol}
    return {name: str(value) for name, value in given.items() if value is not None}
