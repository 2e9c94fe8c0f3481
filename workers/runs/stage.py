"""Where a batch's reproducers run: the build, the environment's variables and confinement, and the limits."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from workers import harness
from workers.builds.recipe import Build, Order
from workers.cache import key
from workers.confinement.launcher import Access, Launcher
from workers.errors import InconclusiveError
from workers.limits import Limits
from workers.logs import Log, last_line
from workers.processes import Child
from workers.protocol import Environment, Job
from workers.runs.ctest import SHOW_FAILURES
from workers.slots import Slot
from workers.variables import for_a_run, settings_for_run

HARNESS = Path(harness.__file__).resolve().parent
STARTUP = HARNESS / "startup"
START_SECONDS = 300  # for a sandbox, an interpreter or a backend to come up; not part of any case's time


@dataclass(frozen=True)
class Stage:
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

    def start_command(self, line: str, job: Job, record: Path) -> Child:
        """Each Python that it starts is watched, and appends its messages to `record`."""
        variables = self.variables(job) | {"ALLCLOSE_RECORD": str(record)}
        for name, folder in (("PYTHONPATH", STARTUP), ("PATH", STARTUP / "bin")):
            variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
        return self._start(["/bin/sh", "-c", line], variables)

    def start_harness(self, *arguments: str, reproducers: Sequence[Path], job: Job | None = None) -> Child:
        argv = [str(self.build.interpreter.path), str(HARNESS / "launch.py"), *arguments]
        return self._start(argv, self.variables(job), reproducers, talks=True)

    def check_sandbox(self) -> None:
        """A sandbox that cannot start exits like a failing command."""
        if self.launcher.line:
            with self._start(["/bin/sh", "-c", "echo started"], self.variables()) as child:
                child.receive(time.monotonic() + START_SECONDS)
            if child.status != 0 or "started" not in child.log.text():
                raise InconclusiveError(f"The sandbox did not start: {last_line(child.log.text())}", child.log.text())

    def new_log(self, job: Job) -> Log:
        return Log(job.expect, self.launcher.mask.text)

    def refusal(self, lines: list[str]) -> str:
        return self.launcher.refusal(lines, self.variables(), self._access([self.reproducers]), is_reproducer=True)

    def variables(self, job: Job | None = None) -> dict[str, str]:
        own = {"ALLCLOSE_DEVICE": self.environment.device, **self.slot.pin(self.environment)}
        own |= job_variables(job) if job else {}
        if self.launcher.line:
            own |= {"ALLCLOSE_HARNESS": str(HARNESS), "ALLCLOSE_REPRODUCERS": str(self.reproducers)}
        variables = SHOW_FAILURES | for_a_run(self.build.variables, self.network) | own
        variables |= settings_for_run(self.environment, variables, self.network)
        for name in ("ALLCLOSE_RTOL", "ALLCLOSE_ATOL"):  # the tolerance belongs to the case, not to `--set`
            variables.pop(name, None)
        return variables | own

    def _start(
        self, argv: list[str], variables: dict[str, str], reproducers: Sequence[Path] = (), talks: bool = False
    ) -> Child:
        access = self._access(reproducers)
        return self.launcher.start(argv, self.build.checkout, variables, access, self.limits, talks, is_reproducer=True)

    def _access(self, reproducers: Sequence[Path]) -> Access:
        build = self.build
        return Access([*build.shared, *reproducers], [build.checkout, build.prefix], self.home, self.network)


@contextmanager
def set_stage(
    order: Order, build: Build, reproducers: Path, limits: Limits, slot: Slot, network: bool
) -> Iterator[Stage]:
    """Its home keeps JIT caches warm for one build. Code from reports has another, so as to leave nothing in it."""
    name = key(build.identity, order.launcher.environment.name, str(network))
    with order.cache.use(f"home-{name}", order.cancelled) as entry:
        (home := entry.folder / "home").mkdir(exist_ok=True)
        try:
            yield Stage(build, order.launcher, reproducers, limits, slot, home, network)
        finally:
            entry.seal()


def job_variables(job: Job) -> dict[str, str]:
    given = {"ALLCLOSE_SEED": job.seed, "ALLCLOSE_RTOL": job.rtol, "ALLCLOSE_ATOL": job.atol}
    return {name: str(value) for name, value in given.items() if value is not None}
